"""Metrics of class ids (rows,) and of 0/1 matrices (rows, labels)."""

from typing import Any

import numpy as np
from scipy import stats

from ..modeling.errors import UsageError
from .base import ArrayMetric


def _counts(predictions: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each label, the rows that rightly got it, that got it, and that have it.

    scikit-learn would build a table of all pairs of labels, which for thousands of them takes gigabytes.
    """
    if predictions.ndim == 2:
        hits, given, wanted = (
            marks.sum(0, dtype=np.int32) for marks in (predictions & references, predictions, references)
        )
    else:
        labels, (said, true) = np.unique([predictions, references], return_inverse=True)
        hits, given, wanted = (np.bincount(ids, minlength=len(labels)) for ids in (said[said == true], said, true))
    return hits.astype(float), given.astype(float), wanted.astype(float)


def _share(part: Any, whole: Any) -> Any:
    return part / np.maximum(whole, 1)


class LabelMetric(ArrayMetric):
    # Whether a vector, too, may hold only 0 and 1.
    binary = False

    def read(self, role: str, values: Any) -> np.ndarray:
        array = super().read(role, values)
        if array.ndim == 2 and array.dtype.kind in "bi" and (not array.size or 0 <= array.min() <= array.max() <= 1):
            return array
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
        return (predictions == references).reshape(len(references), -1).all(1).mean()


class F1(LabelMetric):
    description = "The F1 of class 1, out of the classes 0 and 1."
    binary = True

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        return _share(
            2 * np.count_nonzero(predictions & references), np.count_nonzero(predictions) + np.count_nonzero(references)
        )


class Precision(LabelMetric):
    description = "The share of the predicted 1s that are right. A matrix's decisions are pooled."
    binary = takes_matrices = True

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        return _share(np.count_nonzero(predictions & references), np.count_nonzero(predictions))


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
        positives = references.sum()
        wins = stats.rankdata(predictions)[references == 1].sum() - positives * (positives + 1) / 2
        return _share(wins, positives * (len(references) - positives))


class MacroF1(F1):
    description = "The mean F1 of the classes that occur in either input, or of all the columns of a matrix."
    takes_matrices = True
    binary = False

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        hits, given, wanted = _counts(predictions, references)
        return _share(2 * hits, given + wanted).mean()


class MicroF1(MacroF1):
    description = "The F1 of all the labels' decisions, pooled."

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        return F1.score(self, predictions, references) if references.ndim == 2 else (predictions == references).mean()


class MatthewsCorrelation(LabelMetric):
    description = "Matthews' correlation coefficient, for two classes or more."

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        (hits, given, wanted), rows = _counts(predictions, references), float(len(references))
        return _share(
            rows * hits.sum() - given @ wanted, np.sqrt((rows**2 - given @ given) * (rows**2 - wanted @ wanted))
        )


class OffByOne(LabelMetric):
    description = "The share of the errors that are one class off, for ordered labels."

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        errors = np.abs(predictions - references)[predictions != references]
        return (errors == 1).mean() if errors.size else 0.0
