"""One label out of K."""

from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional as F

from ...task import Task
from ..base import CellCounts, Record
from ..cells import parse_number
from .calibration import MIN_ROWS, expected_calibration_error, fit_softmax, scaled
from .single_label import OF_ONE_CLASS, SingleLabelKind

# More numbered labels than this are ids, not the steps of a scale.
_MAX_SCALE_STEPS = 11


class Classification(SingleLabelKind):
    target_dtype = torch.long
    keys = (*SingleLabelKind.keys, "positive_label", "ordered", "positive_weight")

    @property
    def metric_names(self) -> tuple[str, ...]:  # type: ignore[override]
        of_one_class = OF_ONE_CLASS if self.width == 2 or self.task.positive_label is not None else ()
        of_scale = ("off_by_one",) if self.task.ordered else ()
        return ("accuracy", *of_one_class, "macro_f1", "micro_f1", "matthews_correlation", *of_scale)

    def idle_keys(self, is_asked: bool) -> dict[str, str]:
        reason = "a softmax has no yes to weigh. class_weight weighs its labels"
        return super().idle_keys(is_asked) | ({} if is_asked else {"positive_weight": reason})

    def settle(self, training: CellCounts) -> Task:
        task = super().settle(training)
        if task.ordered is not None:
            return task
        steps = [parse_number(value) for value in task.label_values or task.labels or []]
        is_scale = 2 < len(steps) <= _MAX_SCALE_STEPS and None not in steps and (np.diff(np.array(steps)) > 0).all()
        return replace(task, ordered=bool(is_scale))

    def loss(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        """`targets` are class numbers (rows,), or probabilities (rows, labels)."""
        is_soft = targets.ndim == 2
        if by_question:
            positive_weight = logits.new_full((), self.task.positive_weight or self.width - 1)
            answers = (targets if is_soft else F.one_hot(targets, logits.shape[1])).to(logits.dtype)
            losses = F.binary_cross_entropy_with_logits(logits, answers, pos_weight=positive_weight, reduction="none")
            losses = losses.mean(1)
        else:
            losses = F.cross_entropy(logits, targets, reduction="none")
        weights = self.class_weight_tensor(logits)
        # A plain mean, unlike torch's weighted one, makes the update independent of how rows are batched.
        return (losses if weights is None else losses * (targets @ weights if is_soft else weights[targets])).mean()

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return scaled(self.task, logits).softmax(1).numpy()

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(1)

    def records(self, logits: np.ndarray) -> list[Record]:
        return [
            {"prediction": self.labels[best], "score": row[best], "scores": dict(zip(self.labels, row, strict=True))}
            for best, row in zip(self.predictions(logits).tolist(), self.probabilities(logits).tolist(), strict=True)
        ]

    def metric_inputs(self, metric: str, logits: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if metric not in OF_ONE_CLASS:
            return self.predictions(logits), references
        if metric != "roc_auc":
            return self.predictions(logits) == self.positive, references == self.positive
        # Log odds, as a sure model's probabilities round to 1 and tie.
        others = np.logaddexp.reduce(logits[:, np.arange(self.width) != self.positive], axis=1)
        return logits[:, self.positive] - others, references == self.positive

    def calibrate(self, logits: np.ndarray, references: np.ndarray) -> dict[str, float]:
        return fit_softmax(logits, references) if self.task.temperature is None and len(logits) >= MIN_ROWS else {}

    def calibration_error(self, logits: np.ndarray, references: np.ndarray) -> float:
        surest = np.concatenate([self.probabilities(logits[part]).max(1) for part in self.in_parts(len(logits))])
        return expected_calibration_error([(surest, self.predictions(logits) == references)])
