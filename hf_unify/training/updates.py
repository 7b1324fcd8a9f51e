"""The optimizer, and the clipping before its step."""

from typing import Any

import torch
from accelerate.utils import DistributedType
from transformers import Trainer, get_scheduler

from ..fast.clipping import clip_in_step, clips_in_step, gradient_norm
from .training_args import refusing_settings

# Where each rank holds every gradient whole.
_UNSHARDED = (DistributedType.NO, DistributedType.MULTI_CPU, DistributedType.MULTI_GPU)


class UpdateTrainer(Trainer):
    # The mean weight of the tasks in the coming update.
    update_weight = 1.0

    def _check_optimizer(self) -> None:
        """What Trainer would find out only after an earlier run's files are cleared."""
        with refusing_settings():
            if self.optimizer_cls_and_kwargs is None:
                self.get_optimizer_cls_and_kwargs(self.args, self.unify_model)
            stand_in = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=self.args.learning_rate or 1.0)
            get_scheduler(self.args.lr_scheduler_type, stand_in, 1, 10**9, self.args.lr_scheduler_kwargs)

    def create_optimizer(self, model: Any = None) -> Any:
        """Trainer's optimizer, with the heads in groups of their own."""
        if self.optimizer is None:
            optimizer = super().create_optimizer(model)
            heads = {id(parameter) for parameter in self.unify_model.heads.parameters()}
            for group in list(optimizer.param_groups):
                own = [parameter for parameter in group["params"] if id(parameter) in heads]
                group["params"] = [parameter for parameter in group["params"] if id(parameter) not in heads]
                optimizer.add_param_group(group | {"params": own, "lr": self.args.head_learning_rate})
        return self.optimizer

    def _has_plain_gradients(self) -> bool:
        return self.accelerator.distributed_type in _UNSHARDED and self.accelerator.scaler is None

    def _clip_grad_norm(self, model: Any) -> Any:
        # Most steps are clipped, and one limit for all would cut a weighted task's gradient back to the others' size.
        limit = self.args.max_grad_norm * (self.update_weight or 1.0)
        if self._has_plain_gradients() and clips_in_step(self.optimizer.optimizer):
            return clip_in_step(self.optimizer.optimizer, limit)
        return self.accelerator.clip_grad_norm_(model.parameters(), limit)

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> Any:
        if grad_norm is None and self._has_plain_gradients():
            return gradient_norm(self.optimizer)
        return super()._get_grad_norm(model, grad_norm)
