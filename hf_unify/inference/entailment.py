"""Asking an NLI model: the text is the premise, and each label's question is a hypothesis.

The probabilities are those of transformers' zero-shot-classification pipeline.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from ..modeling.answering import Answerer, further_sequences
from ..modeling.errors import UsageError
from ..modeling.inputs import split_inputs
from ..modeling.kinds.base import Record
from ..modeling.kinds.sentence.long_texts import text_windows, weighted_mean
from ..modeling.kinds.table import sentence_kind_of
from ..modeling.task import ResolvedTask, Task
from ..modeling.text.featurizer import runs_of
from .asking import Asker, as_one_text
from .statements import as_statement

# Pairs of a window and a hypothesis that are built at a time.
_PAIRS_AT_ONCE = 8192


def entailment_outputs(labels: Sequence[str]) -> tuple[int, int] | None:
    """The places of entailment and of its opposite, if these are an NLI model's labels."""
    entailing, contradicting = (
        [at for at, label in enumerate(labels) if label.lower().startswith(stem)] for stem in ("entail", "contra")
    )
    if len(labels) not in (2, 3) or len(entailing) != 1:
        return None
    # Without a label for contradiction, the stock pipeline's guess.
    return entailing[0], contradicting[0] if contradicting else 0 if entailing[0] else len(labels) - 1


def is_nli(task: Task) -> bool:
    """Only a stock checkpoint's task, which names no columns, is known to read the premise first."""
    is_stock = task.kind == "classification" and not task.text_columns
    return is_stock and entailment_outputs(task.labels or []) is not None


class EntailmentAsker(Asker):
    can_ask = True

    def __init__(self, answerer: Answerer, nli_task: ResolvedTask) -> None:
        super().__init__(answerer)
        outputs = entailment_outputs(nli_task.labels)
        assert outputs is not None
        self.nli_task, (self.entailment, self.contradiction) = nli_task, outputs

    def require_answerable(self, task: Task) -> None:
        if task.kind == "multiple_choice":
            raise UsageError("An NLI model takes no candidates with each input. Pass them as labels.")

    def passes(self, task: Task) -> int:
        return sentence_kind_of(task).width

    def records(self, task: Task, inputs: Iterable[Any]) -> list[Record]:
        kind, (texts, pairs) = sentence_kind_of(task), split_inputs(task, inputs)
        if pairs is not None and not kind.has_label_outputs:
            raise UsageError(
                "An NLI model cannot answer a question about two texts. To see whether the first implies the second, "
                "pass the pairs to predict. If they are parts of one text, join them."
            )
        texts, hypotheses, records = as_one_text(texts, pairs), self._hypotheses(task), []
        for part in runs_of(list(map(further_sequences, texts)), max(1, _PAIRS_AT_ONCE // len(hypotheses))):
            records += kind.records(self._logits(task, texts[part], hypotheses))
        return records

    def _hypotheses(self, task: Task) -> list[list[int]]:
        kind, phrasing = sentence_kind_of(task), task.phrasings[0]
        # A question gets far too few yeses, which does no harm only where labels compete.
        questions = kind.questions(phrasing if task.kind == "classification" else as_statement(phrasing))
        hypotheses = self.model.featurizer.token_ids([text for text, _ in questions])
        if (longest := max(map(len, hypotheses))) > (most := self.nli_task.max_seq_length // 2):
            raise UsageError(
                f"The question has {longest:,} tokens with its label, and the limit is {most}, which leaves half of "
                "the model's input for the text. Shorten the question, or the label's description."
            )
        return hypotheses

    def _logits(self, task: Task, texts: Sequence[str], hypotheses: list[list[int]]) -> np.ndarray:
        """(texts, hypotheses)."""
        featurizer = self.model.featurizer
        room = featurizer.room(self.nli_task.max_seq_length, False, hypotheses)
        by_text = [text_windows([ids], room, 0, only_end=False)[0] for ids in featurizer.token_ids(texts)]
        premises = [window for windows in by_text for window in windows]
        special = featurizer.special_count(2)
        rows: dict[str, list[Any]] = {
            "text_ids": [premise for premise in premises for _ in hypotheses],
            "pair_ids": hypotheses * len(premises),
            "length": [special + len(premise) + len(hypothesis) for premise in premises for hypothesis in hypotheses],
        }
        found = torch.from_numpy(self.answerer.outputs(self.nli_task, rows)).view(len(premises), len(hypotheses), -1)
        # Labels that compete do so by entailment alone. Any other is weighed against its own contradiction.
        logits = found[..., self.entailment] - (0 if task.kind == "classification" else found[..., self.contradiction])
        # What one window entails, the text does. A score is of the whole text.
        log_weights = torch.zeros_like(logits) if task.kind == "regression" else logits
        return weighted_mean(logits, log_weights, list(map(len, by_text))).numpy()
