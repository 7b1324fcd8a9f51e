"""Metrics of class ids (rows,) and of 0/1 matrices (rows, labels)."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef, precision_score, roc_auc_score

from ..modeling.errors import UsageError
from .base import ArrayMetric


def _quietly(scorer: Callable[..., float], predictions: np.ndarray, references: np.ndarray, **options: Any) -> float:
    with warnings.catch_warnings():
        # A small split may well have a single class, or nearly as many classes as rows.
        warnings.filterwarnings("ignore", "A single label was found|The number of unique classes")
        return scorer(references, predictions, **options)


class LabelMetric(ArrayMetric):
    # Whether a vector, too, may hold only 0 and 1.
    binary = False

    def read(self, role: str, values: Any) -> np.ndarray:
        array = super().read(role, values)
        if self.binary or array.ndim == 2:
            expected, wrong = "0 and 1", (array != 0) & (array != 1)
        else:
            expected, wrong = "class ids", array != array.round()
        if wrong.any():
            raise UsageError(f"{self.name} takes {expected}, but the {role} hold {array[wrong][0]:g}.")
        return array.astype(np.int64)


class Accuracy(LabelMetric):
    description = "The share of rows that are right. With several labels a row, the whole set must match."
    takes_matrices = True

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        return _quietly(accuracy_score, predictions, references)


class F1(LabelMetric):
    description = "The F1 of class 1, out of the classes 0 and 1."
    binary = True
    average = "binary"

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        return _quietly(f1_score, predictions, references, average=self.average, zero_division=0.0)


class Precision(LabelMetric):
    description = "The share of the predicted 1s that are right. A matrix's decisions are pooled."
    binary = takes_matrices = True

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        return _quietly(precision_score, predictions.ravel(), references.ravel(), zero_division=0.0)


class Recall(Precision):
    description = "The share of the true 1s that are found. A matrix's decisions are pooled."

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        return super().score(references, predictions)


class RocAuc(LabelMetric):
    description = "The chance that a row of class 1 has a higher predicted score than a row of class 0."
    binary = True

    def read(self, role: str, values: Any) -> np.ndarray:
        return ArrayMetric.read(self, role, values) if role == "predictions" else super().read(role, values)

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        return roc_auc_score(references, predictions) if np.ptp(references) else 0.0


class MacroF1(F1):
    description = "The mean F1 of the classes that occur in either input, or of all the columns of a matrix."
    takes_matrices = True
    binary = False
    average = "macro"


class MicroF1(MacroF1):
    description = "The F1 of all the labels' decisions, pooled."
    average = "micro"


class MatthewsCorrelation(LabelMetric):
    description = "Matthews' correlation coefficient, for two classes or more."

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        return _quietly(matthews_corrcoef, predictions, references)


class OffByOne(LabelMetric):
    description = "The share of the errors that are one class off, for ordered labels."

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        errors = np.abs(predictions - references)[predictions != references]
        return (errors == 1).mean() if errors.size else 0.0
