"""Yes or no, from one logit. `labels` is [no, yes]."""

from dataclasses import replace

import numpy as np
import torch

from ...errors import UsageError, listing
from ...task import Task
from ..base import CellCounts, Record
from ..cells import Cell, are_yes_and_no, commonest_spellings, label_key, parse_truth
from .base import SentenceKind
from .multi_label import ThresholdedKind
from .single_label import OF_ONE_CLASS, SingleLabelKind


class Binary(ThresholdedKind, SingleLabelKind):
    row_metrics = ("accuracy", *OF_ONE_CLASS, "macro_f1", "matthews_correlation")
    target_dtype = torch.long
    width = 1
    has_label_outputs = False
    keys = (*ThresholdedKind.keys, "positive_label", "query_column")

    def idle_keys(self, is_asked: bool) -> dict[str, str]:
        reason = "a yes-or-no task is one question. Word that under question"
        return super().idle_keys(is_asked) | ({"label_descriptions": reason} if is_asked else {})

    def as_in_stock_scripts(self) -> Task:
        return replace(super().as_in_stock_scripts(), kind="classification")

    def settle(self, training: CellCounts) -> Task:
        task = super().settle(training)
        labels = task.labels or []
        if len(labels) != 2:
            raise UsageError(
                f"A binary task has two labels, but this one has {listing(labels)}. "
                "Correct the rows, or set kind: classification."
            )
        if not self.task.labels:
            ordered = labels if task.positive_label == labels[1] else labels[::-1]
            return Binary(replace(self.task, labels=ordered)).settle(training)
        if self.task.positive_label is not None and task.positive_label != labels[1]:
            raise UsageError(
                f"A binary task's labels are [no, yes], so its positive label is {labels[1]!r}. "
                "Remove positive_label, or set kind: classification."
            )
        if Binary(task)._named_yes is None and any("{label}" in phrasing for phrasing in task.phrasings):
            raise UsageError("A yes-or-no question has no label to fill in. Word it without {label}, or give labels.")
        return replace(task, positive_label=labels[1])

    def labels_in(self, cells: CellCounts) -> list[str]:
        if are_yes_and_no(cells):
            by_truth = commonest_spellings(cells, parse_truth)
            return [by_truth[False], by_truth[True]]
        return super().labels_in(cells)

    def metric_inputs(self, metric: str, logits: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return logits[:, 0] if metric == "roc_auc" else self.predictions(logits), references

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
        # Soft targets have a probability for each of the two labels.
        targets = targets[:, 1] if targets.shape[1:] == (2,) else targets
        losses, weights = self.sigmoid_losses(logits[:, 0], targets), self.class_weight_tensor(logits)
        return (losses if weights is None else losses * weights[(targets > 0.5).long()]).mean()

    def as_stock_logits(self, logits: torch.Tensor) -> torch.Tensor:
        """One for each label, so that a softmax and an argmax work as for any classifier."""
        return torch.cat([torch.zeros_like(logits), logits], dim=1)

    def window_weights(self, logits: torch.Tensor) -> torch.Tensor:
        return logits.abs()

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
