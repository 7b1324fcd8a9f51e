"""The search for a no-answer threshold. A question gets no answer where its null odds exceed the threshold."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

FOLDS = 5
# How far a threshold lies beyond the last null odds, where no neighbour bounds it.
_OUTER_MARGIN = 1.0
# Sums of F1 scores that differ by less than this are equal but for rounding.
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Gap:
    """Two neighbouring null odds. Every threshold with `low <= threshold < high` gives the same answers."""

    low: float
    high: float

    @property
    def official(self) -> float:
        """The threshold that the official script reports, except that its 0 for "never answer" must really do that."""
        if np.isfinite(self.low):
            return self.low
        return 0.0 if self.high > 0 else self.middle

    @property
    def middle(self) -> float:
        """The threshold that rounding of the null odds is least likely to cross."""
        if np.isinf(self.low):
            if np.isinf(self.high):
                return 0.0
            # The margin alone would vanish beside the huge odds that masked logits give.
            return min(self.high - _OUTER_MARGIN, float(np.nextafter(self.high, -np.inf)))
        if np.isinf(self.high):
            return self.low + _OUTER_MARGIN
        middle = self.low / 2 + self.high / 2
        return middle if middle < self.high else self.low


def best_gap(gains: np.ndarray, null_odds: np.ndarray) -> Gap:
    """The lowest gap with the best total score. `gains` (questions,) is what answering scores over abstaining."""
    # No finite threshold changes the answer to a question whose odds are infinite.
    movable = np.isfinite(null_odds)
    # A threshold cannot part equal odds, so they count as one step.
    steps, step_of_question = np.unique(null_odds[movable], return_inverse=True)
    totals = np.concatenate([[0.0], np.bincount(step_of_question, gains[movable]).cumsum()])
    best = int(np.argmax(totals >= totals.max() - _TOLERANCE))
    edges = np.concatenate([[-np.inf], steps, [np.inf]])
    return Gap(float(edges[best]), float(edges[best + 1]))


def assign_folds(groups: Sequence[Hashable]) -> np.ndarray:
    """Each question's fold. Groups are dealt out whole, in order of appearance, unless there is only one."""
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    units = [numbers[group] for group in groups] if len(numbers) > 1 else range(len(groups))
    return np.array(units) % FOLDS
