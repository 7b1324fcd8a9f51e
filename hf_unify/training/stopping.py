"""Stopping all ranks together between two steps: on a signal, or when training diverges."""

import logging
import math
from functools import cached_property
from typing import Any

from accelerate.utils import gather_object

from .checkpoints import CheckpointTrainer
from .interrupts import Interrupts, exit_for
from .losses import diverged

logger = logging.getLogger(__name__)

# Each look makes the host wait for the device.
_STEPS_BETWEEN_LOOKS_ON_A_GPU = 10


class StoppingTrainer(CheckpointTrainer):
    @cached_property
    def interrupts(self) -> Interrupts:
        return Interrupts()

    def _run_epoch(self, **kwargs: Any) -> None:
        self.seen_step = self.state.global_step
        super()._run_epoch(**kwargs)

    def _maybe_log_save_evaluate(
        self, tr_loss: Any, grad_norm: Any, model: Any, trial: Any, *args: Any, **kwargs: Any
    ) -> None:
        """Trainer calls this after each step, and once more after each epoch."""
        control, step = self.control, self.state.global_step
        ends_epoch = float(self.state.epoch).is_integer() or control.should_training_stop or control.should_epoch_stop
        follows_step, self.seen_step = step != self.seen_step, step
        if ends_epoch and follows_step:
            # Left to the second call: a resume from a checkpoint written now would skip this epoch's evaluation.
            return
        is_due = ends_epoch or control.should_log or control.should_evaluate or control.should_save
        if not is_due and self.args.device.type != "cpu" and step % _STEPS_BETWEEN_LOOKS_ON_A_GPU:
            return
        self._require_finite(grad_norm)
        if is_due:
            self._share_trained_heads()
        super()._maybe_log_save_evaluate(tr_loss, grad_norm, model, trial, *args, **kwargs)
        if received := self.interrupts.on_any_rank():
            if self.prepared.is_trial:
                raise exit_for(received)
            if self.saved_step != step or self.args.save_only_model:
                self._share_trained_heads()
                self._save_checkpoint(model, trial, resumable=True)
            logger.warning("Stopped and saved at step %d. Go on with --resume_from_checkpoint true.", step)
            raise exit_for(received)

    def _require_finite(self, grad_norm: Any) -> None:
        if faults := gather_object(self.losses.read()):
            raise diverged("loss", *min(faults))
        # With fp16 an overflow is routine, and the scaler skips that step. All ranks have the same gradient.
        if grad_norm is not None and self.args.precision != "fp16" and not math.isfinite(float(grad_norm)):
            raise diverged("gradient", self.state.global_step, *gather_object(self.losses.last_tasks))

    def _share_trained_heads(self) -> None:
        """A head is trained once any rank has had a batch for it."""
        config = self.unify_model.config
        by_rank = gather_object([config.untrained_heads])
        config.untrained_heads = [key for key in config.untrained_heads if all(key in keys for keys in by_rank)]
