"""Training losses by task, and the stop when one is not finite."""

import math
from collections import defaultdict

import torch

from ..modeling.errors import UsageError


def diverged(what: str, step: int, task: str) -> UsageError:
    return UsageError(
        f"The {what} is not finite at step {step}, on task {task!r}. The last checkpoint stands. "
        "Lower learning_rate, or train with bf16: false."
    )


class LossLog:
    """Keeps losses as tensors until someone looks, so that a step on a GPU waits for nothing."""

    def __init__(self) -> None:
        self.unread: list[tuple[int, str, torch.Tensor]] = []
        self.by_task: dict[str, list[float]] = defaultdict(list)
        self.last_task = ""

    def add(self, step: int, task: str, loss: torch.Tensor) -> None:
        self.unread.append((step, task, loss.detach()))
        self.last_task = task
        if loss.device.type == "cpu":
            self.check()

    def check(self) -> None:
        unread, self.unread = self.unread, []
        values = torch.stack([loss for _, _, loss in unread]).tolist() if unread else []
        for (step, task, _), value in zip(unread, values, strict=True):
            if not math.isfinite(value):
                raise diverged("loss", step, task)
            self.by_task[task].append(value)

    def take(self) -> dict[str, list[float]]:
        self.check()
        taken, self.by_task = dict(self.by_task), defaultdict(list)
        return taken
