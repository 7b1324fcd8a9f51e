"""For each kind, the teacher's outputs as targets for the student's tokens, and the loss on those.

Tags and spans go by characters, so the two models need not share a tokenizer.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from ..evaluation.outcomes import Outcome
from ..modeling.encoder.packing import MASKED
from ..modeling.errors import UsageError
from ..modeling.kinds.base import Kind
from ..modeling.kinds.multiple_choice import MultipleChoice
from ..modeling.kinds.sentence.binary import Binary
from ..modeling.kinds.sentence.classification import Classification
from ..modeling.kinds.sentence.multi_label import MultiLabel
from ..modeling.kinds.sentence.regression import Regression
from ..modeling.kinds.span.kind import Span
from ..modeling.kinds.table import kind_of, sentence_kind_of
from ..modeling.kinds.tagging.kind import END, LOGITS, START, Tagging
from ..modeling.kinds.tagging.windows import IGNORED
from ..modeling.task import Task
from ..modeling.text.featurizer import Featurizer, TokenRows
from ..tasks.span.outcome import SpanOutcome

# A sure teacher's probabilities say hardly more than labels do, unless they are softened.
TEMPERATURE = 2.0
# Of each question's spans, the best of the teacher's.
TAUGHT_SPANS = 20


def _softened(logits: Any) -> torch.Tensor:
    return (torch.as_tensor(logits, dtype=torch.float32) / TEMPERATURE).softmax(-1)


def _softmax_loss(logits: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    """The divergence along the last axis, among the logits that are not masked: a batch may ask about some labels."""
    shares = F.normalize(shares * (logits > MASKED), p=1, dim=-1)
    return TEMPERATURE**2 * F.kl_div((logits / TEMPERATURE).log_softmax(-1), shares, reduction="none").sum(-1)


def _sigmoid_loss(logits: torch.Tensor, taught: torch.Tensor) -> torch.Tensor:
    """Yes and no are a softmax of two."""
    both, taught = (torch.stack([one, torch.zeros_like(one)], -1) for one in (logits, taught))
    return (_softmax_loss(both, _softened(taught)) * (logits > MASKED)).mean()


class Lesson(ABC):
    """`teacher` holds the teacher's outputs for some examples."""

    def __init__(self, teacher: Outcome) -> None:
        self.teacher, self.task = teacher, teacher.task

    @abstractmethod
    def answers(self) -> list[Any]:
        """The teacher's answer for each example, in the form of a label."""

    def training_answers(self) -> list[Any]:
        return self.answers()

    def soft_targets(self, tokens: TokenRows, featurizer: Featurizer) -> Iterator[torch.Tensor]:
        """For each of the student's token rows, a tensor in the shape of its logits, without padding."""
        return map(torch.from_numpy, self.teacher.outputs)

    @abstractmethod
    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """`targets` are a batch's soft targets, padded with zeros."""


class SentenceLesson(Lesson):
    def answers(self) -> list[Any]:
        return list(sentence_kind_of(self.task).predictions(self.teacher.outputs).tolist())


class ClassLesson(SentenceLesson):
    def training_answers(self) -> list[Any]:
        """The head has no output for "none of these"."""
        return list(self.teacher.outputs.argmax(1).tolist())

    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        loss = _softmax_loss(logits, _softened(targets)).mean()
        # There each logit also answers a yes-or-no question, and a softmax would leave its level open.
        asks_apart = getattr(self.teacher.model.config, "question_layout", None) == "separate"
        return loss + _sigmoid_loss(logits, targets) if asks_apart else loss


class BinaryLesson(SentenceLesson):
    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return _sigmoid_loss(logits, targets)


class MultiLabelLesson(BinaryLesson):
    def answers(self) -> list[Any]:
        return [np.flatnonzero(marks).tolist() for marks in super().answers()]


class RegressionLesson(SentenceLesson):
    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """On a scale of 0 to 5, whatever the task's, so that it neither drowns the other tasks nor is drowned."""
        kind, (low, high) = Regression(self.task), self.task.ends
        given, taught = (5 * kind.values(one) / (high - low) for one in (logits, targets))
        return F.smooth_l1_loss(given, taught, beta=0.25)


class ChoiceLesson(Lesson):
    def answers(self) -> list[Any]:
        return [int(logits.argmax()) for logits in self.teacher.outputs]

    def soft_targets(self, tokens: TokenRows, featurizer: Featurizer) -> Iterator[torch.Tensor]:
        rows = zip(self.teacher.outputs, tokens["pair_lengths"], strict=True)
        return (_softened(logits[: len(candidates)]) for logits, candidates in rows)

    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return _softmax_loss(logits, targets).mean()


class TagLesson(Lesson):
    def answers(self) -> list[Any]:
        return [
            [{key: entity[key] for key in ("start", "end", "label")} for entity in record["prediction"]]
            for record in self.teacher.records()
        ]

    def soft_targets(self, tokens: TokenRows, featurizer: Featurizer) -> Iterator[torch.Tensor]:
        """A word that both models have gets the teacher's probabilities. The rest get the tags of its entities."""
        columns = (tokens[name] for name in ("example", "places", "starts", "ends", "target"))
        last, by_characters = -1, {}
        for example, places, starts, ends, tags in zip(*columns, strict=True):
            if example != last:
                last, words = example, np.concatenate(self.teacher.windows[example])
                shares = _softened(words[:, LOGITS])
                by_characters = {(start, end): at for at, (start, end) in enumerate(words[:, [START, END]].tolist())}
            hard = torch.tensor(tags)
            targets = F.one_hot(hard.clamp(min=0), len(self.task.labels)).float() * (hard != IGNORED)[:, None]
            for place, *characters in zip(places, starts, ends, strict=True):
                if (word := by_characters.get((characters[0], characters[1]))) is not None:
                    targets[place] = shares[word]
            yield targets

    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return (_softmax_loss(logits, targets).sum(1) / targets.sum((1, 2)).clamp(min=1)).mean()


class SpanLesson(Lesson):
    teacher: SpanOutcome

    def answers(self) -> list[Any]:
        best = (answer.ranked(self.teacher.threshold)[0] for answer in self.teacher.answers)
        return [[{"text": span.text, "start": span.start}] if span.text else [] for span in best]

    def soft_targets(self, tokens: TokenRows, featurizer: Featurizer) -> Iterator[torch.Tensor]:
        """Each of the teacher's best spans gives its probability to its ends, or to [CLS] in a window without it."""
        columns = (tokens[name] for name in ("example", "text_ids", "starts", "ends", "length"))
        for example, question, starts, ends, length in zip(*columns, strict=True):
            answer, lead = self.teacher.answers[example], featurizer.second_start(question)
            null_logit = MASKED if self.task.abstains is False else answer.null_logit
            shares = _softened([*(span.logit for span in answer.spans), null_logit]).tolist()
            targets = np.zeros((length, 2), dtype=np.float32)
            for span, share in zip(answer.spans, shares, strict=False):
                if starts and starts[0] <= span.start and span.end <= ends[-1]:
                    first, last = np.searchsorted(ends, span.start, "right"), np.searchsorted(starts, span.end) - 1
                    targets[[lead + first, lead + max(first, last)], [0, 1]] += share
            targets[0] = (1 - targets.sum(0)).clip(min=0)
            yield torch.from_numpy(targets)

    def loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return _softmax_loss(logits.mT, targets.mT).mean()


_LESSONS: dict[type[Kind], type[Lesson]] = {
    Classification: ClassLesson,
    Binary: BinaryLesson,
    MultiLabel: MultiLabelLesson,
    Regression: RegressionLesson,
    MultipleChoice: ChoiceLesson,
    Tagging: TagLesson,
    Span: SpanLesson,
}


def lesson_class(task: Task) -> type[Lesson]:
    if (found := _LESSONS.get(type(kind_of(task)))) is None:
        raise UsageError(f"Task {task.name!r} cannot be distilled, as compression/lessons.py lacks {task.kind!r}.")
    return found
