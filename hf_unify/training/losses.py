"""Training losses by task, and the stop when one is not finite."""

import math
from collections import defaultdict

import torch
from accelerate.utils import gather_object

from ..modeling.errors import UsageError


class Diverged(UsageError):
    """Ends a run, but only one trial of a search."""


def _diverged(what: str, step: int, *tasks: str) -> Diverged:
    return Diverged(
        f"The {what} is not finite at step {step}, on task {' or '.join(map(repr, dict.fromkeys(tasks)))}. "
        "The last checkpoint stands. Train again with a lower learning_rate, or with bf16: false."
    )


class LossLog:
    """Keeps losses as tensors until someone looks, so that a step on a GPU waits for nothing."""

    def __init__(self) -> None:
        self.unread: list[tuple[int, str, torch.Tensor, bool]] = []
        self.by_task: dict[str, list[float]] = defaultdict(list)
        # The tasks of the batches in the latest step that was read.
        self.last_tasks: list[str] = []

    def add(self, step: int, task: str, loss: torch.Tensor, counts: bool = True) -> None:
        self.unread.append((step, task, loss.detach(), counts))

    def require_finite(self, step: int, grad_norm: torch.Tensor | float | None) -> None:
        """Every rank must call this at the same point. All have the same gradient."""
        if faults := gather_object(self._read()):
            raise _diverged("loss", *min(faults))
        if grad_norm is not None and not math.isfinite(float(grad_norm)):
            raise _diverged("gradient", step, *gather_object(self.last_tasks))

    def _read(self) -> list[tuple[int, str]]:
        """The step and task of the first new loss that is not finite, if there is one."""
        unread, self.unread = self.unread, []
        if not unread:
            return []
        self.last_tasks = [task for step, task, _, _ in unread if step == unread[-1][0]]
        values = torch.stack([loss for _, _, loss, _ in unread]).tolist()
        for (step, task, _, counts), value in zip(unread, values, strict=True):
            if not math.isfinite(value):
                return [(step, task)]
            if counts:
                self.by_task[task].append(value)
        return []

    def take(self) -> dict[str, list[float]]:
        """The losses that were read since the last call."""
        taken, self.by_task = dict(self.by_task), defaultdict(list)
        return taken
