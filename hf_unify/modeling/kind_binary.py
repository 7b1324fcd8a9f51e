"""Yes or no, from one logit. `labels` is [no, yes]."""

import re

import numpy as np
import torch

from .cells import Cell, are_yes_and_no, commonest_spellings, label_key, parse_truth
from .errors import UsageError, listing
from .kind import CellCounts, Record, SentenceKind
from .kind_multi_label import ThresholdedKind
from .task import Task

_NEGATION = re.compile(r"(not?|non|un)[\W_]*")


class Binary(ThresholdedKind):
    metric_names = ("accuracy", "f1", "macro_f1", "matthews_correlation")
    target_dtype = torch.long
    width = 1
    asks_each_label = False

    def settle(self, training: CellCounts, validation: CellCounts) -> Task:
        task = super().settle(training, validation)
        if len(task.labels or []) != 2:
            raise UsageError(
                f"A binary task has two labels, but this one has {listing(task.labels or [])}. "
                "Correct the rows, or set kind: classification."
            )
        if Binary(task)._named_yes is None and any("{label}" in phrasing for phrasing in task.phrasings):
            raise UsageError("A yes-or-no question has no label to fill in. Word it without {label}, or give labels.")
        return task

    def labels_in(self, cells: CellCounts) -> list[str]:
        if are_yes_and_no(cells):
            by_truth = commonest_spellings(cells, parse_truth)
            return [by_truth[False], by_truth[True]]
        labels = super().labels_in(cells)
        keys = [label_key(label) for label in labels]
        negated = len(keys) == 2 and _NEGATION.fullmatch(keys[1].removesuffix(keys[0]))
        return labels[::-1] if negated else labels

    def read_label(self, cell: Cell) -> int:
        truths = [parse_truth(value) for value in self.task.label_values or self.labels]
        truth = parse_truth(cell)
        # -1 often marks a missing label, so it counts only where it is one of the two.
        if set(truths) == {False, True} and truth is not None and label_key(cell) != "-1":
            return truths.index(truth)
        return self.label_index(cell)

    @property
    def _named_yes(self) -> str | None:
        """The positive label, unless it only says yes."""
        return self.labels[1] if len(self.labels) == 2 and parse_truth(self.labels[1]) is None else None

    def default_question(self) -> str:
        return f"Is it {(self._named_yes or self.task.name).removeprefix('is_').replace('_', ' ')}?"

    def questions(self, phrasing: str) -> list[tuple[str, tuple[int, int]]]:
        return SentenceKind.questions(self, phrasing.replace("{label}", (self._named_yes or "").replace("_", " ")))

    def loss(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        losses, weights = self.sigmoid_losses(logits[:, 0], targets), self.class_weight_tensor(logits)
        return (losses if weights is None else losses * weights[targets.long()]).mean()

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        return self.says_yes(logits)[:, 0].astype(np.int64)

    def records(self, logits: np.ndarray) -> list[Record]:
        no, yes = self.labels
        return [
            {"prediction": yes if said else no, "score": p if said else 1 - p, "scores": {no: 1 - p, yes: p}}
            for said, p in zip(
                self.predictions(logits).tolist(), self.probabilities(logits)[:, 0].tolist(), strict=True
            )
        ]

    def majority(self, references: np.ndarray) -> np.ndarray:
        return np.asarray(int(references.mean() > 0.5))
