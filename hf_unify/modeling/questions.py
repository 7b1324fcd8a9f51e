"""A task's questions as tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from .encoder.encoding import Tokens
from .errors import UsageError
from .kinds.table import kind_of, sentence_kind_of
from .task import Task
from .text.featurizer import Featurizer


class Question(NamedTuple):
    """`focus` is the range of `ids` that tells this question from the task's others: its label."""

    ids: list[int]
    focus: tuple[int, int]


@dataclass
class QuestionsOf(Task):
    """Stands for the questions of several tasks, in a row, so that one pass encodes them all."""

    tasks: Sequence[Task] = ()


def with_question(task: Task) -> Task:
    if task.phrasings or kind_of(task).reads_tokens:
        return task
    return replace(task, question=sentence_kind_of(task).default_question())


def asked_task(
    question: str,
    labels: Sequence[str] | Mapping[str, str] | None = None,
    kind: str | None = None,
    ends: Sequence[float] | None = None,
) -> Task:
    """The task of a question asked on the spot: a choice among `labels`, a score between `ends`, or yes or no."""
    kind = kind or ("classification" if labels is not None else "regression" if ends else "binary")
    if isinstance(labels, str) or not question.strip() or kind_of(Task("asked", kind)).reads_tokens:
        raise UsageError("ask takes a question and, for a choice, a list of labels. It gives no spans.")
    task = Task(
        "asked",
        kind,
        question=question,
        labels=list(labels) if labels is not None else ["no", "yes"] if kind == "binary" else None,
        label_descriptions={name: text for name, text in labels.items() if text}
        if isinstance(labels, Mapping)
        else None,
        range=list(ends or (0, 1)),
    )
    # One label is enough to ask whether it applies.
    return task if kind == "multi_label" and len(task.labels or []) == 1 else kind_of(task).settle({})


def question_texts(task: Task, phrasing: int = 0) -> tuple[tuple[str, tuple[int, int]], ...]:
    """Each question, with the range of characters that tells it from the others."""
    if isinstance(task, QuestionsOf):
        return tuple(chain.from_iterable(question_texts(member, phrasing) for member in task.tasks))
    return tuple(sentence_kind_of(task).questions(task.phrasings[phrasing]))


def tokenize_questions(featurizer: Featurizer, task: Task, phrasing: int) -> list[Question]:
    texts, ranges = zip(*question_texts(task, phrasing), strict=True)
    questions = []
    for encoding, (begin, end) in zip(featurizer.encodings(texts, offsets=True), ranges, strict=True):
        inside = [at for at, (first, last) in enumerate(encoding.offsets) if last > begin and first < end]
        questions.append(Question(featurizer.ids_of(encoding), (inside[0], inside[-1] + 1) if inside else (0, 0)))
    return questions


def pad_questions(featurizer: Featurizer, questions: list[Question], max_length: int) -> tuple[Tokens, torch.Tensor]:
    """Each question as a sequence of its own, and the mask of its focus."""
    tokens = featurizer.pad([featurizer.join(None, question.ids, None, max_length) for question in questions])
    begins, ends = np.array([question.focus for question in questions]).T[..., None] + len(featurizer.opening)
    steps = np.arange(tokens.input_ids.shape[1])
    return tokens, torch.from_numpy((steps >= begins) & (steps < ends)) * tokens.attention_mask


def stack_rows(upper: torch.Tensor, lower: torch.Tensor, filler: int = 0) -> torch.Tensor:
    length = max(upper.shape[1], lower.shape[1])
    return torch.cat([F.pad(rows, (0, length - rows.shape[1]), value=filler) for rows in (upper, lower.to(upper))])


def stack_tokens(texts: Tokens, questions: Tokens, pad_id: int) -> Tokens:
    """One batch of both, so that the encoder's weights are read, cast and given gradients once."""
    text_types, question_types = (
        torch.zeros_like(tokens.input_ids) if tokens.token_type_ids is None else tokens.token_type_ids
        for tokens in (texts, questions)
    )
    return Tokens(
        stack_rows(texts.input_ids, questions.input_ids, pad_id),
        stack_rows(texts.attention_mask, questions.attention_mask),
        stack_rows(text_types, question_types),
        stack_rows(torch.from_numpy(texts.mask_on_host()), torch.from_numpy(questions.mask_on_host())).numpy(),
    )
