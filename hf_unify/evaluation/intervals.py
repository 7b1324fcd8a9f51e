"""95% intervals for the score that a model would get on many more rows like the scored ones."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from ..metrics import load_metric

Interval = tuple[float, float]

_Z = 1.96
# A jackknife leaves out this many blocks of rows in turn.
_BLOCKS = 24


def wilson(share: float, rows: float) -> Interval:
    """Wilson's interval, which unlike a bootstrap's does not shrink to a point where all of a few rows are right."""
    if not rows:
        return 0.0, 1.0
    centre = share + _Z**2 / (2 * rows)
    reach = _Z * np.sqrt(share * (1 - share) / rows + (_Z / (2 * rows)) ** 2)
    low, high = (float(np.clip(end / (1 + _Z**2 / rows), 0, 1)) for end in (centre - reach, centre + reach))
    return min(low, share), max(high, share)


def jackknife_variance(score: Callable[[np.ndarray], float], groups: np.ndarray) -> float:
    """`score` takes a mark for each row to count. The variance is widened as Student's t asks for so few blocks."""
    blocks = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _BLOCKS
    scores = [score(blocks != block) for block in np.unique(blocks)] if np.ptp(blocks) else []
    freedom = len(scores) - 1
    return float(freedom * np.var(scores) * (stats.t.ppf(0.975, freedom) / _Z) ** 2) if scores else np.inf


def share_interval(share: float, variance: float, most_rows: float) -> Interval:
    """For a score from 0 to 1: Wilson's, for as many rows as would give a plain share this variance."""
    return wilson(
        share, min(most_rows, share * (1 - share) / variance) if variance > 0 and 0 < share < 1 else most_rows
    )


def _balanced_rows(references: np.ndarray) -> float:
    """How many rows of equally common classes would pin down a mean over the classes as well as these do."""
    counts = references.sum(0) if references.ndim == 2 else np.bincount(references.astype(int))
    counts = counts[counts > 0]
    return float(len(counts) ** 2 / (1 / counts).sum()) if len(counts) > 1 else 0.0


def _counted_rows(metric: str, predictions: np.ndarray, references: np.ndarray) -> int | None:
    """The denominator of a metric that is a share of independent rows."""
    if metric == "accuracy" or (metric == "micro_f1" and references.ndim == 1):
        return len(references)
    counted = {"precision": predictions == 1, "recall": references == 1, "off_by_one": predictions != references}
    return int(counted[metric].sum()) if metric in counted and references.ndim == 1 else None


def metric_interval(metric: str, value: float, predictions: np.ndarray, references: np.ndarray) -> Interval:
    """`value` is the metric of these predictions and references."""
    rows, scorer = len(references), load_metric(metric)

    def variance(transform: Callable[[float], float] = float) -> float:
        def score(kept: np.ndarray) -> float:
            return transform(scorer.compute(predictions=predictions[kept], references=references[kept])[metric])

        return jackknife_variance(score, np.arange(rows))

    if (counted := _counted_rows(metric, predictions, references)) is not None:
        return wilson(value, counted)
    if metric == "f1":
        # F1 / (2 - F1) is the share of hits among the rows where either side says yes.
        low, high = wilson(value / (2 - value), np.logical_or(predictions, references).sum())
        return 2 * low / (1 + low), 2 * high / (1 + high)
    if metric in ("mae", "mse"):
        factor = np.exp(min(_Z * np.sqrt(variance()) / value, 10)) if value else 1.0
        return float(value / factor), float(value * factor)
    if metric in ("pearson", "spearmanr"):
        reach = _Z * np.sqrt(max(variance(_fisher), 1 / (rows - 3))) if rows > 3 else np.inf
        return min(value, float(np.tanh(_fisher(value) - reach))), max(value, float(np.tanh(_fisher(value) + reach)))
    if metric == "matthews_correlation":
        low, high = share_interval((value + 1) / 2, variance() / 4, _balanced_rows(references))
        return 2 * low - 1, 2 * high - 1
    is_by_class = metric in ("macro_f1", "roc_auc")
    return share_interval(value, variance(), _balanced_rows(references) if is_by_class else references.sum())


def _fisher(correlation: float) -> float:
    return float(np.arctanh(np.clip(correlation, -0.999999, 0.999999)))
