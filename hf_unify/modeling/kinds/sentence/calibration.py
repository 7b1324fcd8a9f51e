"""Fitting temperatures and thresholds to validation logits, as far as their number supports."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch.nn import functional as F

from ...task import Task

# With fewer rows than this on either side, a fitted value is mostly noise.
MIN_ROWS = 10
_BINS = 15
# The likelihood-ratio statistics that chance exceeds in one fit of twenty: for one fitted value, and for two.
_CHANCE_GAIN = {1: 3.84, 2: 5.99}
# With this many rows of the rarer answer, a threshold trusts their labels as much as their probabilities.
_TRUSTED_ROWS = 100
# How far above chance the rows must speak for moving a threshold.
_STANDARD_ERRORS = 1.64


def scaled(task: Task, logits: np.ndarray) -> torch.Tensor:
    return torch.tensor(logits, dtype=torch.float64) / (task.temperature or 1.0) + (task.logit_shift or 0.0)


def minimise(loss: Callable[..., torch.Tensor], *starts: torch.Tensor, steps: int = 50) -> list[torch.Tensor]:
    """The arguments at which a smooth `loss` is lowest."""
    values = [start.clone().requires_grad_() for start in starts]
    optimizer = torch.optim.LBFGS(values, max_iter=steps, history_size=5, line_search_fn="strong_wolfe")

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        value = loss(*values)
        value.backward()
        return value

    with torch.enable_grad():
        optimizer.step(step)
    return [value.detach() for value in values]


def _supported_fit(total_loss: Callable[[torch.Tensor], torch.Tensor], size: int) -> torch.Tensor | None:
    """The best values, drawn towards 0 by the part of their gain that chance explains. None where it explains all."""
    unfitted = torch.zeros(size, dtype=torch.float64)
    [best] = minimise(total_loss, unfitted)
    gain = 2 * (total_loss(unfitted) - total_loss(best)).item()
    return best * (1 - _CHANCE_GAIN[size] / gain) if gain > _CHANCE_GAIN[size] else None


def _temperature(log_value: torch.Tensor) -> torch.Tensor:
    return log_value.clamp(-3, 3).exp()


def fit_softmax(logits: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    """Temperature scaling (Guo et al. 2017). Smoothing keeps a faultless split from driving it to zero."""
    scores, targets = torch.tensor(logits, dtype=torch.float64), torch.tensor(classes)
    smoothing = 1 / (len(targets) + 2)
    found = _supported_fit(
        lambda x: F.cross_entropy(scores / _temperature(x), targets, label_smoothing=smoothing, reduction="sum"), 1
    )
    return {} if found is None else {"temperature": _temperature(found).item()}


def fit_sigmoid(logits: np.ndarray, truths: np.ndarray) -> dict[str, float]:
    """Platt scaling. The shift undoes the skew of weighted positives, which a temperature alone cannot."""
    scores, positives = torch.tensor(logits, dtype=torch.float64), int(truths.sum())
    targets = torch.tensor(np.where(truths, 1 - 1 / (positives + 2), 1 / (truths.size - positives + 2)))
    found = _supported_fit(
        lambda x: F.binary_cross_entropy_with_logits(scores / _temperature(x[0]) + x[1], targets, reduction="sum"), 2
    )
    return {} if found is None else {"temperature": _temperature(found[0]).item(), "logit_shift": found[1].item()}


def supported_threshold(probabilities: np.ndarray, truths: np.ndarray, metric: str, unfitted: float) -> float:
    """The best cut if it clearly beats `unfitted`, the one that leaves the answers as they are, and else that one."""
    # Where the scores are not clearly related to the truths, any cut that looks better is luck.
    scores, said = probabilities - probabilities.mean(), truths - truths.mean()
    if (scores * said).sum() <= _STANDARD_ERRORS * np.sqrt(np.square(scores * said).sum()):
        return unfitted
    rarer = min(truths.sum(), (~truths).sum())
    trust = rarer / (rarer + _TRUSTED_ROWS)
    # The labels of a few rows put the best cut anywhere. Their probabilities say where it is expected.
    cut = best_threshold(probabilities, trust * truths + (1 - trust) * probabilities, metric)
    changed = (probabilities > cut) != (probabilities > unfitted)
    # A row is worth a yes where its chance of being one is above the cut. Do the rows between the cuts bear that out?
    evidence = (truths[changed] - cut).sum() * (1 if cut < unfitted else -1)
    return cut if evidence > _STANDARD_ERRORS * np.sqrt(changed.sum() * cut * (1 - cut)) else unfitted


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


def expected_calibration_error(parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    """The mean gap between probability and frequency, over bins of equal width. A part is probabilities and truths."""
    gaps, count = np.zeros(_BINS), 0
    for probabilities, truths in parts:
        bin_of = (probabilities.ravel() * _BINS).astype(int).clip(max=_BINS - 1)
        gaps += np.bincount(bin_of, probabilities.ravel() - truths.ravel(), _BINS)
        count += probabilities.size
    return float(np.abs(gaps).sum() / count)
