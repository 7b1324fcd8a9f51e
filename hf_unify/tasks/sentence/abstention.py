"""Fitting where a classifier answers "none of these"."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from ...modeling.kinds.sentence.calibration import minimise
from ...modeling.kinds.sentence.classification import Classification

_FOLDS = 5
# As scikit-learn's C, for each label's own bias.
_INVERSE_PENALTY = 1.0
# How far below the rows' precision the one is that they are taken to support.
_STANDARD_ERRORS = 0.5


class Abstention(NamedTuple):
    weights: list[float]
    # Whether the rows bear out the precision that was asked for.
    is_supported: bool
    # (coverage, precision) at each cut.
    curve: list[tuple[float, float]]


def _weights(kind: Classification, logits: np.ndarray, is_right: np.ndarray) -> np.ndarray:
    """A logistic regression of being right on the sureness inputs, and on which label is given.

    The inputs count equally: only unknown rows could show what the logit adds, and there may be none. A label's bias
    says how much that label draws texts that are not its own.
    """
    inputs = kind.sureness_inputs(logits).astype(float)
    centre, spread = inputs.mean(0), inputs.std(0).clip(min=1e-6)
    level, given = torch.tensor(((inputs - centre) / spread).mean(1)), torch.tensor(logits.argmax(1))

    def loss(log_slope: torch.Tensor, bias: torch.Tensor, biases: torch.Tensor) -> torch.Tensor:
        sureness = log_slope.exp() * level + bias + biases[given]
        fit = F.binary_cross_entropy_with_logits(sureness, torch.tensor(is_right).double(), reduction="sum")
        return fit + biases.square().sum() / (2 * _INVERSE_PENALTY) + (log_slope.square() + bias.square() / 10) / 2

    starts = (torch.zeros(size, dtype=torch.float64) for size in ((), (), (kind.width,)))
    log_slope, bias, biases = (value.numpy() for value in minimise(loss, *starts))
    slopes = np.exp(log_slope) / spread / len(spread)
    return np.concatenate([slopes, biases + bias - slopes @ centre])


def fit_abstention(kind: Classification, logits: np.ndarray, references: np.ndarray) -> Abstention | None:
    """The cut that answers the most rows at `min_precision`, or without that, the most accurate one."""
    rows, would_answer = len(logits), logits.argmax(1) != kind.none_of_these
    logits, references = logits[would_answer], references[would_answer]
    if len(logits) < _FOLDS:
        return None
    is_right, folds = logits.argmax(1) == references, np.random.default_rng(0).permutation(len(logits)) % _FOLDS
    # Each row is judged by weights that were fitted without it.
    sureness = np.zeros(len(logits))
    for held in (folds == fold for fold in range(_FOLDS)):
        sureness[held] = kind.sureness(logits[held], _weights(kind, logits[~held], is_right[~held]).tolist())
    order = np.argsort(-sureness, kind="stable")
    hits, answered = is_right[order].cumsum(), np.arange(1, len(order) + 1)
    # The next answer could be wrong.
    share = hits / (answered + 1)
    supported = share - _STANDARD_ERRORS * np.sqrt(share * (1 - share) / answered)
    if (wanted := kind.task.min_precision) is None:
        merit = hits - (references[order] == kind.none_of_these).cumsum()
    else:
        merit = np.minimum(supported, wanted)
    last = np.flatnonzero(merit == merit.max())[-1]
    weights = _weights(kind, logits, is_right)
    # With no precision to keep and no row to refuse, nothing speaks for any cut.
    is_open = wanted is None and last == len(order) - 1
    weights[2:] -= sureness.min() - 1e3 if is_open else sureness[order[last : last + 2]].mean()
    curve = list(zip((answered / rows).tolist(), (hits / answered).tolist(), strict=True))
    return Abstention(weights.tolist(), bool(supported[last] >= (wanted or 0)), curve)
