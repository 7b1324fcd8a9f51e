"""For each fold, a model that has not been trained on it: a linear probe, and counts of phrases."""

import numpy as np
import torch

from ..modeling.kinds.sentence.calibration import minimise
from ..training.recipe.probe import solve_probe
from .judges import Judge
from .phrases import PhraseCounts
from .units import Units


class FoldModels:
    """Trained on `sample`. `folds` has each example's fold."""

    def __init__(self, judge: Judge, sample: Units, folds: np.ndarray) -> None:
        self.judge, self.folds = judge, folds
        targets, marks = torch.tensor(sample.targets, dtype=judge.target_dtype), judge.marks(sample.targets)
        self.probes, self.counts = {}, {}
        self.is_taught = np.ones((folds.max() + 1, judge.width), dtype=bool)
        # One at a time, which takes a sixth of the memory that solving them together would.
        for fold in np.unique(folds).tolist():
            others = np.flatnonzero(folds[sample.examples] != fold)
            no_folds = np.full(len(others), -1)
            self.probes[fold] = solve_probe(judge, sample.features[others], targets[others], no_folds)  # type: ignore[arg-type]
            if marks is not None:
                self.counts[fold] = PhraseCounts(sample.phrases[others], marks[others])
                self.is_taught[fold] = marks[others].any(0)
        self.blend = torch.tensor([1.0, 0.0])
        parts, usual = self._parts(sample), self.blend
        if marks is not None:
            [blend] = minimise(
                lambda blend: judge.probe_loss(parts @ blend, targets) + (blend - usual).square().sum(), usual, steps=15
            )
            # Where nothing can be learnt, the other folds' labels tell against a fold's own.
            self.blend = blend.clamp(min=0)
        judge.measure(parts @ self.blend, sample.targets)

    def _parts(self, units: Units) -> torch.Tensor:
        """(units, labels, 2): the probe's logits, and the phrases' evidence."""
        parts = torch.zeros(len(units.examples), self.judge.width, 2)
        for fold, probe in self.probes.items():
            own = np.flatnonzero(self.folds[units.examples] == fold)
            parts[own, :, 0] = units.features[own] @ probe.weight.T + probe.bias
            if self.counts:
                parts[own, :, 1] = self.counts[fold].evidence(units.phrases[own])
        return parts

    def logits(self, units: Units) -> torch.Tensor:
        """Each unit's, from its own fold's model."""
        return self._parts(units) @ self.blend
