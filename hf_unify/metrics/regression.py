"""Metrics of real numbers (rows,)."""

import numpy as np
from scipy import stats

from .base import ArrayMetric


class Pearson(ArrayMetric):
    description = "Pearson's correlation coefficient."

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        if np.ptp(predictions) == 0 or np.ptp(references) == 0:
            return 0.0
        # The shift changes nothing, but keeps the precision of a collapsed model's nearly constant output.
        return stats.pearsonr(predictions - predictions[0], references - references[0]).statistic


class Spearmanr(Pearson):
    description = "Spearman's correlation coefficient: Pearson's of the ranks, with ties sharing their mean rank."

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        return super().score(stats.rankdata(predictions), stats.rankdata(references))


class Mae(ArrayMetric):
    description = "The mean absolute error, in the scores' own unit."

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        return np.abs(predictions - references).mean()


class Mse(ArrayMetric):
    description = "The mean squared error."

    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        return np.square(predictions - references).mean()
