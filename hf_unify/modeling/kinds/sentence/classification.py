"""One label out of K."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch.nn import functional as F

from ...errors import UsageError
from ...task import Task
from ..base import CellCounts, Record, uniform_targets
from ..cells import Cell, label_key, parse_number
from .calibration import MIN_ROWS, expected_calibration_error, fit_softmax, scaled
from .single_label import OF_ONE_CLASS, SingleLabelKind

# More numbered labels than this are ids, not the steps of a scale.
_MAX_SCALE_STEPS = 11


class Classification(SingleLabelKind):
    target_dtype = torch.long
    other_metrics = (*SingleLabelKind.other_metrics, "answer_precision", "coverage")
    keys = (
        *SingleLabelKind.keys,
        "positive_label",
        "ordered",
        "positive_weight",
        "query_column",
        "unknown_label",
        "min_precision",
    )

    @property
    def row_metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        of_one_class = OF_ONE_CLASS if self.width == 2 or self.task.positive_label is not None else ()
        of_scale = ("off_by_one",) if self.task.ordered else ()
        return ("accuracy", *of_one_class, "macro_f1", "micro_f1", "matthews_correlation", *of_scale)

    def idle_keys(self, is_asked: bool) -> dict[str, str]:
        reason = "a softmax has no yes to weigh. class_weight weighs its labels"
        return super().idle_keys(is_asked) | ({} if is_asked else {"positive_weight": reason})

    @property
    def abstains(self) -> bool:
        return self.task.unknown_label is not None or self.task.min_precision is not None

    @cached_property
    def none_of_these(self) -> int:
        """The class number of a null answer: the unknown label's if that is trained, and else one past the last."""
        trained = None if self.task.unknown_label is None else self.find_label(self.task.unknown_label)
        return self.width if trained is None else trained

    def is_unknown(self, cell: Cell) -> bool:
        return self.task.unknown_label is not None and label_key(cell) == label_key(self.task.unknown_label)

    def read_label(self, cell: Cell) -> int:
        return self.none_of_these if self.is_unknown(cell) else super().read_label(cell)

    def settle(self, training: CellCounts) -> Task:
        if self.labels and self.none_of_these == self.width and any(map(self.is_unknown, training)):
            added, values = [str(self.task.unknown_label)], self.task.label_values
            listed = replace(self.task, labels=self.labels + added, label_values=values and values + added)
            return Classification(listed).settle(training)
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

    def uniform_losses(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        return self.row_losses(logits, uniform_targets(logits), by_question)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return scaled(self.task, logits).softmax(1).numpy()

    def window_weights(self, logits: torch.Tensor) -> torch.Tensor:
        """The window that tells the labels apart best has the most say."""
        best = logits.topk(2).values
        return best[:, :1] - best[:, 1:]

    def sureness_inputs(self, logits: np.ndarray) -> np.ndarray:
        """(rows, 2): the best label's log odds, and its logit, which stays low for a text that is like no label's."""
        best, others = (
            logits.max(1),
            torch.tensor(logits).scatter(1, torch.tensor(logits.argmax(1))[:, None], -torch.inf),
        )
        return np.stack([best - others.logsumexp(1).numpy(), best], axis=1)

    def sureness(self, logits: np.ndarray, weights: Sequence[float]) -> np.ndarray:
        """`weights` has one for each of the `sureness_inputs`, and then a bias for each label."""
        return self.sureness_inputs(logits) @ np.array(weights[:2]) + np.array(weights[2:])[logits.argmax(1)]

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        if (weights := self.task.sureness_weights) is None:
            return logits.argmax(1)
        sureness = np.concatenate([self.sureness(logits[part], weights) for part in self.in_parts(len(logits))])
        return np.where(sureness < 0, self.none_of_these, logits.argmax(1))

    def records(self, logits: np.ndarray) -> list[Record]:
        return [
            {
                "prediction": None if said == self.none_of_these else self.labels[said],
                "score": max(row),
                "scores": dict(zip(self.labels, row, strict=True)),
            }
            for said, row in zip(self.predictions(logits).tolist(), self.probabilities(logits).tolist(), strict=True)
        ]

    def relevance(self, logits: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.positive is not None:
            return self.metric_inputs("roc_auc", logits, references)
        if not self.task.ordered:
            raise UsageError(f"Task {self.task.name!r}: to rank by its labels, set positive_label, or ordered: true.")
        return self.probabilities(logits) @ np.arange(self.width), references

    def trained_rows(self, references: np.ndarray) -> np.ndarray | slice:
        return references < self.width if self.abstains else slice(None)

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
        return expected_calibration_error([(surest, logits.argmax(1) == references)])
