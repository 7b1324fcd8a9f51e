"""A batch's loss with row weights, label smoothing, or a function of the user's own."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

import torch

from ...modeling.base_model import TaskOutput, UnifyModel
from ...modeling.errors import UsageError
from ...modeling.kinds.table import kind_of
from ...modeling.task import ResolvedTask


class TaskLosses:
    """`functions` go by task, and are called as Trainer calls its `compute_loss_func`."""

    def __init__(
        self, model: UnifyModel, trained: list[str], smoothing: float, functions: dict[str, Callable[..., Any]]
    ) -> None:
        self.model, self.functions = model, functions
        smoothed = [name for name in trained if name not in functions and kind_of(model.tasks[name]).takes_smoothing]
        if smoothing and trained and not smoothed:
            raise UsageError(
                "label_smoothing_factor has no effect on a regression, or on a loss of your own. Remove it."
            )
        self.smoothing = dict.fromkeys(smoothed, smoothing)

    def __call__(
        self, task: ResolvedTask, outputs: Any, targets: torch.Tensor, weights: torch.Tensor | None
    ) -> torch.Tensor:
        """`outputs` are the model's, with the kind's plain loss. `weights` is (rows,)."""
        smoothing = self.smoothing.get(task.name)
        if weights is None and not smoothing and task.name not in self.functions:
            return outputs.loss
        kind, by_question = kind_of(task), self.model.scores_by_question(task)
        logits = outputs.logits if "logits" in outputs else torch.stack([outputs.start_logits, outputs.end_logits], 2)
        logits = logits.float()
        if task.name in self.functions:
            losses = self._own_losses(task, kind.as_stock_logits(logits), targets, by_row=weights is not None)
        else:
            losses = kind.row_losses(logits, targets, by_question)
        if smoothing:
            losses = losses.lerp(kind.uniform_losses(logits, targets, by_question), smoothing)
        return (losses if weights is None else losses * weights).mean()

    def _own_losses(
        self, task: ResolvedTask, logits: torch.Tensor, targets: torch.Tensor, by_row: bool
    ) -> torch.Tensor:
        function, options = self.functions[task.name], {}
        parameters = signature(function).parameters.values()
        if any(one.name == "num_items_in_batch" or one.kind is Parameter.VAR_KEYWORD for one in parameters):
            # Of this batch alone, since the trainer itself averages over an update's batches.
            is_tagged = kind_of(task).reads_tokens and kind_of(task).has_label_outputs
            options["num_items_in_batch"] = (targets >= 0).sum().clamp(min=1) if is_tagged else len(targets)
        losses = function(TaskOutput(logits=logits), targets, **options)
        if not isinstance(losses, torch.Tensor) or (logits.requires_grad and not losses.requires_grad):
            raise UsageError(f"The loss of task {task.name!r} must be a tensor that is computed from outputs.logits.")
        if not by_row:
            return losses
        if losses.shape[:1] != (len(logits),):
            raise UsageError(
                f"With weight_column, the loss of task {task.name!r} must have a value for each of the batch's "
                f'{len(logits)} rows, but has the shape {tuple(losses.shape)}. Use reduction="none".'
            )
        return losses.reshape(len(logits), -1).mean(1)
