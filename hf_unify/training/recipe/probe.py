"""A linear probe: the best linear head for features that stay as they are, solved in one go."""

from dataclasses import dataclass

import numpy as np
import torch

from ...modeling.kinds.sentence.base import SentenceKind
from ...modeling.kinds.sentence.calibration import minimise

# As scikit-learn's C, for features of length 1.
_INVERSE_PENALTY = 30.0
# The bias is the weight of a constant feature. The penalty keeps it finite for a label without rows.
_CONSTANT = 0.5
_NAME_WEIGHTS = (0.0, 8.0, 20.0, 40.0)
_STEPS = 30


@dataclass
class Probe:
    """`weight` (labels, width) and `bias` (labels,) take the features as they were given."""

    weight: torch.Tensor
    bias: torch.Tensor
    # (labels,), to be taken from the offsets.
    mean_offsets: torch.Tensor
    # How strongly the labels' names count.
    name_weight: float
    # Each row's logits from a probe that was solved without the row's fold.
    out_of_fold: torch.Tensor


def solve_probe(
    kind: SentenceKind,
    features: torch.Tensor,
    targets: torch.Tensor,
    folds: np.ndarray,
    names: torch.Tensor | None = None,
    offsets: torch.Tensor | None = None,
    row_weights: torch.Tensor | None = None,
) -> Probe:
    """`features` is (rows, width), and `folds` has each row's fold, or -1.

    The penalty draws the weights towards a multiple of `names`, the features (labels, width) of the labels' names.
    Cross-validation chooses the multiple. `offsets` (rows, labels) is added to the logits.
    """
    centre, length = features.mean(0), features.norm(dim=1).mean().clamp(min=1e-12)
    inputs = torch.nn.functional.pad((features - centre) / length, (0, 1), value=_CONSTANT)
    # Some questions are near every text. The penalty would keep the bias from undoing that.
    mean_offsets = inputs.new_zeros(kind.width) if offsets is None else offsets.mean(0)
    direction = inputs.new_zeros(kind.width, inputs.shape[1])
    if names is not None:
        # One logit for two labels tells the second from the first.
        direction[:, :-1] = (names - names.mean(0) if len(names) == kind.width else names[1:] - names[:1]) / length
    name_weights = torch.tensor(_NAME_WEIGHTS if names is not None else _NAME_WEIGHTS[:1])
    priors = name_weights[:, None, None] * direction

    # All are solved together: for each fold and then for no fold, a probe for each name weight.
    held = torch.from_numpy(np.unique(folds[folds >= 0])[:, None] == folds)
    trains = torch.cat([~held, held.new_ones(1, len(folds))])
    parts, rows = trains.nonzero(as_tuple=True)

    def logits(changes: torch.Tensor) -> torch.Tensor:
        """(folds + 1, rows, name weights, labels)."""
        products = torch.einsum("rw,fnlw->frnl", inputs, priors + changes)
        return products if offsets is None else products + (offsets - mean_offsets)[:, None]

    def loss_on(chosen: torch.Tensor, their_logits: torch.Tensor) -> torch.Tensor:
        return kind.probe_loss(their_logits, targets[chosen], None if row_weights is None else row_weights[chosen])

    def loss(changes: torch.Tensor) -> torch.Tensor:
        fit = loss_on(rows.repeat_interleave(len(priors)), logits(changes)[parts, rows].flatten(0, 1))
        return fit + changes.square().sum() / (2 * _INVERSE_PENALTY)

    [changes] = minimise(loss, priors.new_zeros(len(trains), *priors.shape), steps=_STEPS)
    solved, out_of_fold = logits(changes), inputs.new_zeros(len(inputs), kind.width)
    losses = torch.zeros(len(held), len(priors))
    for fold, marks in enumerate(held):
        losses[fold] = torch.stack([loss_on(marks, one) for one in solved[fold, marks].unbind(1)])
    for fold, marks in enumerate(held):
        # A fold has no say in the name weight that it is scored with.
        out_of_fold[marks] = solved[fold, marks, (losses.sum(0) - losses[fold]).argmin()]
    best = int(losses.sum(0).argmin())
    weights = priors[best] + changes[-1, best]
    weight = weights[:, :-1] / length
    return Probe(
        weight, weights[:, -1] * _CONSTANT - weight @ centre, mean_offsets, float(name_weights[best]), out_of_fold
    )
