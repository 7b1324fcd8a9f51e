"""Fitting temperatures and thresholds to validation logits."""

from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional as F

from .task import Task

# With fewer rows than this on either side, a fitted value is mostly noise.
MIN_ROWS = 10
_BINS = 15


def scaled(task: Task, logits: np.ndarray) -> torch.Tensor:
    return torch.tensor(logits, dtype=torch.float64) / (task.temperature or 1.0) + (task.logit_shift or 0.0)


def _minimise(loss: Callable[[torch.Tensor], torch.Tensor], size: int) -> list[float]:
    values = torch.zeros(size, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([values], max_iter=50, line_search_fn="strong_wolfe")

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        value = loss(values)
        value.backward()
        return value

    with torch.enable_grad():
        optimizer.step(step)
    return values.tolist()


def _temperature(log_value: torch.Tensor) -> torch.Tensor:
    return log_value.clamp(-3, 3).exp()


def fit_softmax(logits: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    """Temperature scaling (Guo et al. 2017). Smoothing keeps a faultless split from driving it to zero."""
    scores, targets = torch.tensor(logits, dtype=torch.float64), torch.tensor(classes)
    smoothing = 1 / (len(targets) + 2)
    [found] = _minimise(lambda x: F.cross_entropy(scores / _temperature(x), targets, label_smoothing=smoothing), 1)
    return {"temperature": _temperature(torch.tensor(found)).item()}


def fit_sigmoid(logits: np.ndarray, truths: np.ndarray) -> dict[str, float]:
    """Platt scaling. The shift undoes the skew of weighted positives, which a temperature alone cannot."""
    scores, positives = torch.tensor(logits, dtype=torch.float64), int(truths.sum())
    targets = torch.tensor(np.where(truths, 1 - 1 / (positives + 2), 1 / (truths.size - positives + 2)))
    found, shift = _minimise(
        lambda x: F.binary_cross_entropy_with_logits(scores / _temperature(x[0]) + x[1], targets), 2
    )
    return {"temperature": _temperature(torch.tensor(found)).item(), "logit_shift": shift}


def best_threshold(probabilities: np.ndarray, truths: np.ndarray, metric: str) -> float:
    """The cut with the best accuracy, Matthews or F1, midway between two scores; of equal cuts, the nearest to 0.5."""
    order = np.argsort(-probabilities, axis=None, kind="stable")
    ranked = probabilities.ravel()[order]
    hits = np.concatenate([[0.0], np.cumsum(truths.ravel()[order])])
    chosen, positives, total = np.arange(len(hits), dtype=float), hits[-1], len(ranked)
    if metric == "accuracy":
        gain = 2 * hits - chosen
    elif metric.startswith("matthews"):
        gain = (hits * total - chosen * positives) / np.sqrt(chosen * (total - chosen)).clip(min=1)
    else:
        gain = hits / (chosen + positives)
        if metric == "macro_f1" and probabilities.size == len(probabilities):
            gain = gain + (total - chosen - positives + hits) / (2 * total - chosen - positives)
    edges = np.concatenate([[1.0], ranked, [0.0]])
    cuts = (edges[:-1] + edges[1:]) / 2
    gain = np.where(edges[:-1] > edges[1:], gain, -np.inf)  # No cut falls between equal scores.
    best = cuts[gain == gain.max()]
    return float(best[np.abs(best - 0.5).argmin()])


def expected_calibration_error(probabilities: np.ndarray, truths: np.ndarray) -> float:
    """The mean gap between stated probability and observed frequency, over bins of equal width."""
    bin_of = (probabilities.ravel() * _BINS).astype(int).clip(max=_BINS - 1)
    return float(np.abs(np.bincount(bin_of, probabilities.ravel() - truths.ravel())).sum() / probabilities.size)
