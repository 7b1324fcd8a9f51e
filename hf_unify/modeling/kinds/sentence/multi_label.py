"""Any number of labels out of K, with a sigmoid for each."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from ...encoder.packing import MASKED
from ...errors import UsageError
from ...task import Task
from ..base import CellCounts, Record
from ..cells import Cell, label_key, split_labels
from .calibration import MIN_ROWS, expected_calibration_error, fit_sigmoid, scaled, supported_threshold
from .labelled import LabelledKind


class ThresholdedKind(LabelledKind):
    """A kind that says yes wherever a sigmoid passes the task's threshold."""

    keys: tuple[str, ...] = (*LabelledKind.keys, "positive_weight", "threshold", "logit_shift")

    def settle(self, training: CellCounts) -> Task:
        if self.task.threshold is not None and not 0 <= self.task.threshold <= 1:
            raise UsageError(f"threshold is a probability, from 0 to 1, but is {self.task.threshold}.")
        return super().settle(training)

    def sigmoid_losses(self, logits: torch.Tensor, answers: torch.Tensor) -> torch.Tensor:
        positive_weight = logits.new_full((), self.task.positive_weight or 1.0)
        return F.binary_cross_entropy_with_logits(
            logits, answers.to(logits.dtype), pos_weight=positive_weight, reduction="none"
        )

    def uniform_losses(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        return self.sigmoid_losses(logits, (logits > MASKED / 2) / 2).mean(1)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return scaled(self.task, logits).sigmoid().numpy()

    def says_yes(self, logits: np.ndarray) -> np.ndarray:
        threshold = 0.5 if self.task.threshold is None else self.task.threshold
        return np.concatenate([self.probabilities(logits[part]) > threshold for part in self.in_parts(len(logits))])

    def calibrate(self, logits: np.ndarray, references: np.ndarray) -> dict[str, float]:
        truths = references.reshape(logits.shape).astype(bool)
        if min(truths.sum(), (~truths).sum()) < MIN_ROWS:
            return {}
        unscaled = self.task.temperature is None and self.task.logit_shift is None
        fitted = fit_sigmoid(logits, truths) if unscaled else {}
        if self.task.threshold is None:
            calibrated = type(self)(replace(self.task, **fitted))  # type: ignore[arg-type]
            # Where 0.5 has gone to, so that the answers change only if the threshold's own evidence says so.
            unfitted = calibrated.probabilities(np.zeros(1)).item() if fitted else 0.5
            threshold = supported_threshold(calibrated.probabilities(logits), truths, self.main_metric, unfitted)
            fitted |= {} if threshold == 0.5 else {"threshold": threshold}
        return fitted

    def calibration_error(self, logits: np.ndarray, references: np.ndarray) -> float:
        return expected_calibration_error(
            (self.probabilities(logits[part]), references[part]) for part in self.in_parts(len(logits))
        )


class MultiLabel(ThresholdedKind):
    row_metrics = ("micro_f1", "macro_f1", "precision", "recall", "accuracy")
    keys = (*ThresholdedKind.keys, "label_separator")
    problem_type = "multi_label_classification"

    def as_in_stock_scripts(self) -> Task:
        task = super().as_in_stock_scripts()
        return replace(task, metric="micro_f1") if task.metric == "f1" else task

    def labels_in(self, cells: CellCounts) -> list[str]:
        parts: Counter[Cell] = Counter()
        for cell, count in cells.items():
            for part in split_labels(cell, self.task.label_separator):
                parts[part] += count
        return super().labels_in(parts)

    def read_label(self, cell: Cell) -> list[int]:
        # A listed label may itself hold a comma.
        whole = isinstance(cell, str) and label_key(cell) in self._index_by_key
        return sorted(
            {self.label_index(part) for part in ([cell] if whole else split_labels(cell, self.task.label_separator))}
        )

    def references(self, targets: Sequence[Any]) -> np.ndarray:
        marks = np.zeros((len(targets), self.width), dtype=np.int8)
        marks[np.repeat(np.arange(len(targets)), [len(row) for row in targets]), list(chain.from_iterable(targets))] = 1
        return marks

    def default_question(self) -> str:
        return "Is it about {label}?"

    def loss(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        losses, weights = self.sigmoid_losses(logits, targets), self.class_weight_tensor(logits)
        return (losses if weights is None else losses * torch.where(targets > 0, weights, 1.0)).mean()

    def probe_loss(self, logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor | None) -> torch.Tensor:
        return super().probe_loss(logits, targets, weights) * self.width

    def window_weights(self, logits: torch.Tensor) -> torch.Tensor:
        """A label that one window has, the text has."""
        return logits

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        return self.says_yes(logits).view(np.int8)

    def records(self, logits: np.ndarray) -> list[Record]:
        return [
            {
                "prediction": [label for label, yes in zip(self.labels, marks, strict=True) if yes],
                "score": max(row),
                "scores": dict(zip(self.labels, row, strict=True)),
            }
            for marks, row in zip(self.says_yes(logits).tolist(), self.probabilities(logits).tolist(), strict=True)
        ]

    def majority(self, references: np.ndarray) -> np.ndarray:
        shares = references.mean(0)
        return ((shares > 0.5) | (shares == shares.max())).astype(np.int8)
