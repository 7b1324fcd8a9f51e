"""Which labels a training batch asks about, when a task has too many to ask them all."""

import numpy as np
import torch

_RIVALS = 4


class NegativeSampler:
    """Asks about a batch's own labels, those that the model last confused them with, and some at random."""

    def __init__(self, label_count: int, budget: int) -> None:
        self.budget = budget
        # For each label, the wrong labels that scored highest on its latest row; -1 where none is known yet.
        self.rivals = np.full((label_count, _RIVALS), -1)

    def choose(self, marks: np.ndarray, seed: int) -> list[int]:
        """`marks` (rows, labels) is true at each row's own labels, which are always asked."""
        random = np.random.default_rng(seed)
        own = np.flatnonzero(marks.any(0))
        # A quarter stays random, or a label that is nobody's rival yet would never become one.
        room = max(self.budget - len(own), self.budget // 4)
        rivals = [label for label in dict.fromkeys(self.rivals[random.permutation(own)].T.ravel()) if label >= 0]
        hard = np.setdiff1d(np.array(rivals, dtype=int), own, assume_unique=True)[: room * 3 // 4]
        rest = np.setdiff1d(np.arange(len(self.rivals)), np.concatenate([own, hard]))
        return sorted(np.concatenate([own, hard, random.permutation(rest)[: room - len(hard)]]).tolist())

    def observe(self, marks: np.ndarray, logits: torch.Tensor) -> None:
        wrong = np.where(marks, -np.inf, logits.detach().float().cpu().numpy())
        rows, labels = np.nonzero(marks)
        strongest = np.argsort(-wrong, axis=1, kind="stable")[:, :_RIVALS]
        self.rivals[labels, : strongest.shape[1]] = strongest[rows]
