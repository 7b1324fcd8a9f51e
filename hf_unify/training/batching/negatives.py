"""Which labels a training batch asks about, when a task has too many to ask them all."""

import numpy as np
import torch
from datasets import Dataset

from ...modeling.base_model import UnifyModel
from ...modeling.kinds.table import kind_of

_HARD_NEGATIVES = 4


class NegativeSampler:
    """Asks about a batch's own labels, those that the model last confused them with, and some at random."""

    def __init__(self, label_count: int, budget: int) -> None:
        self.budget = budget
        self._hard_negatives = np.full((label_count, _HARD_NEGATIVES), -1)
        self._unread: tuple[np.ndarray, torch.Tensor, torch.cuda.Event | None] | None = None

    @property
    def hard_negatives(self) -> np.ndarray:
        """For each label, the wrong labels that scored highest on its latest row; -1 where none is known yet."""
        if self._unread is not None:
            (marks, logits, arrival), self._unread = self._unread, None
            if arrival is not None:
                arrival.synchronize()
            rows, labels = np.nonzero(marks)
            strongest = np.argsort(-np.where(marks, -np.inf, logits.numpy()), axis=1, kind="stable")[
                :, :_HARD_NEGATIVES
            ]
            self._hard_negatives[labels, : strongest.shape[1]] = strongest[rows]
        return self._hard_negatives

    def marks(self, labels: np.ndarray) -> np.ndarray:
        """Class numbers (rows,), or a multi-label task's targets, as (rows, labels)."""
        return labels > 0 if labels.ndim == 2 else labels[:, None] == np.arange(len(self._hard_negatives))

    def choose(self, marks: np.ndarray, seed: int) -> list[int]:
        """`marks` (rows, labels) is true at each row's own labels, which are always asked."""
        random = np.random.default_rng(seed)
        own = np.flatnonzero(marks.any(0))
        # A quarter stays random, or a label that is no hard negative yet would never become one.
        room = max(self.budget - len(own), self.budget // 4)
        hard_negatives = [
            label for label in dict.fromkeys(self.hard_negatives[random.permutation(own)].T.ravel()) if label >= 0
        ]
        hard = np.setdiff1d(np.array(hard_negatives, dtype=int), own, assume_unique=True)[: room * 3 // 4]
        rest = np.setdiff1d(np.arange(len(self.hard_negatives)), np.concatenate([own, hard]))
        return sorted(np.concatenate([own, hard, random.permutation(rest)[: room - len(hard)]]).tolist())

    def observe(self, marks: np.ndarray, logits: torch.Tensor) -> None:
        """The logits are read at the task's next batch, while a GPU still has this one's backward pass to run."""
        on_host = logits.detach().float().to("cpu", non_blocking=logits.is_cuda)
        self._unread = (
            marks,
            on_host,
            torch.cuda.current_stream(logits.device).record_event() if logits.is_cuda else None,
        )


def negative_samplers(model: UnifyModel, rows: dict[str, Dataset], budget: int) -> dict[str, NegativeSampler]:
    """One for each trained task that has too many labels. On cached features, all questions cost next to nothing."""
    tasks = [model.tasks[name] for name, own in rows.items() if "features" not in own.column_names]
    counts = {
        task.name: len(task.labels)
        for task in tasks
        if kind_of(task).has_label_outputs and not kind_of(task).reads_tokens
    }
    return {
        name: NegativeSampler(count, budget) for name, count in counts.items() if model.shares_text and count > budget
    }
