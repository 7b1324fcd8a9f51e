"""Every override of a private method of Trainer, each with its reason. Check them all for a new transformers."""

import logging
import math
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import DistributedType, gather_object
from transformers import EarlyStoppingCallback, Trainer, TrainerControl, TrainerState
from transformers.trainer_callback import ExportableState

from ..fast.clipping import clip_in_step, clips_in_step, gradient_norm
from ..modeling.base_model import UnifyModel
from ..modeling.encoder.precision import to_device
from .batching.negatives import NegativeSampler
from .batching.sampler import TaskBatchSampler
from .checkpoints.resuming import resume_state
from .checkpoints.store import CheckpointStore
from .evaluator import Evaluator
from .interrupts import Interrupts, exit_for
from .lora import Adapters
from .losses import LossLog
from .setup.preparation import Preparation
from .training_args import UnifyTrainingArguments
from .uploads import Uploader

logger = logging.getLogger(__name__)

# Where each rank holds every gradient whole.
_UNSHARDED = (DistributedType.NO, DistributedType.MULTI_CPU, DistributedType.MULTI_GPU)
# Each look makes the host wait for the device.
_STEPS_BETWEEN_LOOKS_ON_A_GPU = 10


class TrainerOverrides(Trainer):
    """`UnifyTrainer` sets the attributes below."""

    args: UnifyTrainingArguments
    state: TrainerState
    control: TrainerControl
    # The model itself, where `model` may be wrapped.
    unify_model: UnifyModel
    prepared: Preparation
    evaluator: Evaluator
    store: CheckpointStore
    uploader: Uploader
    interrupts: Interrupts
    losses: LossLog
    negatives: dict[str, NegativeSampler]
    batch_sampler: TaskBatchSampler
    adapters: Adapters | None = None
    # The mean weight of the tasks in the coming update.
    update_weight = 1.0
    _seen_step = 0

    def _prepare_input(self, data: Any) -> Any:
        """Trainer's copy to a GPU waits for the step before."""
        return super()._prepare_input(to_device(data, self.args.device) if isinstance(data, torch.Tensor) else data)

    def _run_epoch(self, **kwargs: Any) -> None:
        """Trainer's `set_epoch` misses a batch sampler in a mid-epoch resume on several ranks.

        It also takes a step before it asks whether to stop, even when it resumes a run that had ended.
        """
        self.batch_sampler.epoch, self._seen_step = kwargs["epoch"], self.state.global_step
        ran_out_of_patience = any(
            callback.early_stopping_patience_counter >= callback.early_stopping_patience
            for callback in self.callback_handler.callbacks
            if isinstance(callback, EarlyStoppingCallback)
        )
        has_ended = ran_out_of_patience or self.state.global_step >= self.state.max_steps
        if has_ended and self.store.saved_step == self.state.global_step:
            self.control.should_training_stop = True
        else:
            super()._run_epoch(**kwargs)

    @property
    def _has_plain_weights(self) -> bool:
        return self.accelerator.distributed_type in _UNSHARDED

    @property
    def _has_plain_gradients(self) -> bool:
        return self._has_plain_weights and self.accelerator.scaler is None

    def _clip_grad_norm(self, model: Any) -> Any:
        """Most steps are clipped, and one limit for all would cut a weighted task's gradient to the others' size."""
        limit = self.args.max_grad_norm * (self.update_weight or 1.0)
        if self._has_plain_gradients and clips_in_step(self.optimizer.optimizer):
            return clip_in_step(self.optimizer.optimizer, limit)
        return self.accelerator.clip_grad_norm_(model.parameters(), limit)

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> Any:
        """Trainer's own takes twice as long on a CPU."""
        if grad_norm is None and self._has_plain_gradients:
            return gradient_norm(self.optimizer)
        return super()._get_grad_norm(model, grad_norm)

    def _maybe_log_save_evaluate(
        self, tr_loss: Any, grad_norm: Any, model: Any, trial: Any, *args: Any, **kwargs: Any
    ) -> None:
        """Stops all ranks together, on a signal or when training diverges. No callback sees the gradient's norm.

        Trainer calls this after each step, and once more after each epoch.
        """
        control, step = self.control, self.state.global_step
        ends_epoch = float(self.state.epoch).is_integer() or control.should_training_stop or control.should_epoch_stop
        follows_step, self._seen_step = step != self._seen_step, step
        if ends_epoch and follows_step:
            # Left to the second call: a resume from a checkpoint written now would skip this epoch's evaluation.
            return
        is_due = ends_epoch or control.should_log or control.should_evaluate or control.should_save
        if not is_due and self.args.device.type != "cpu" and step % _STEPS_BETWEEN_LOOKS_ON_A_GPU:
            return
        # With fp16 an overflow is routine, and the scaler skips that step.
        self.losses.require_finite(step, None if self.args.precision == "fp16" else grad_norm)
        if is_due:
            _share_trained_heads(self.unify_model)
        super()._maybe_log_save_evaluate(tr_loss, grad_norm, model, trial, *args, **kwargs)
        if received := self.interrupts.on_any_rank():
            if not self.prepared.is_trial:
                if self.store.saved_step != step or self.args.save_only_model:
                    _share_trained_heads(self.unify_model)
                    self._save_checkpoint(model, trial, resumable=True)
                logger.warning("Stopped and saved at step %d. Go on with --resume_from_checkpoint true.", step)
            raise exit_for(received)

    def _evaluate(self, trial: Any, ignore_keys_for_eval: Any, skip_scheduler: bool = False) -> Any:
        """On a resume, `eval_on_start` would count against early stopping's patience."""
        repeats_start = skip_scheduler and self.state.global_step > 0
        return {} if repeats_start else super()._evaluate(trial, ignore_keys_for_eval, skip_scheduler)

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        """Trainer gives a tie to the earliest step, and fails where a head has no score yet."""
        wanted, state = f"eval_{(self.args.metric_for_best_model or '').removeprefix('eval_')}", self.state
        if wanted in metrics and metrics[wanted] == state.best_metric:
            logged = (entry for entry in state.log_history if entry["step"] == state.best_global_step)
            if metrics["eval_loss"] < min((entry.get("eval_loss", math.inf) for entry in logged), default=math.inf):
                state.best_metric = None
        return wanted in metrics and bool(super()._determine_best_metric(metrics, trial))

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        """Trainer would replace files one by one, and pickle its arguments, which hold tokens and local paths."""
        self.evaluator.record_scores(self.state, self.is_in_train)
        self.store.save_model(Path(output_dir or self.args.output_dir), self.evaluator.training_rows, state_dict)
        if self.is_in_train:
            # Training may end by loading the weights of another checkpoint.
            self.unify_model.config.scores = []

    def _save_checkpoint(self, model: Any, trial: Any, resumable: bool = False) -> None:
        """Trainer writes a checkpoint under its final name, and would resume from half of one.

        `resumable` overrides `save_only_model`.
        """
        self.store_flos()
        stateful = [one for one in (*self.callback_handler.callbacks, self.control) if isinstance(one, ExportableState)]
        self.state.stateful_callbacks = TrainerState(stateful_callbacks=stateful).stateful_callbacks

        def write(staging: Path) -> None:
            self.save_model(str(staging), _internal_call=True)
            if resumable or not self.args.save_only_model:
                self._save_optimizer_and_scheduler(str(staging))
                self._save_scaler(str(staging))
                self._save_rng_state(str(staging))
            if self.adapters is not None and self.args.should_save:
                self.adapters.save(staging)

        hard_negatives = gather_object(
            [{name: sampler.hard_negatives.tolist() for name, sampler in self.negatives.items()}]
        )
        checkpoint = self.store.save_checkpoint(self.state, write, hard_negatives)
        if self.args.push_to_hub and self.uploader.takes_checkpoint:
            self.callback_handler.on_push_begin(self.args, self.state, self.control)
            self.uploader.upload_checkpoint(checkpoint, self.state.global_step)

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        """With a limit of one, Trainer would delete all but the best checkpoint, along with a user's files in them."""
        limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            output = super()._finalize_training(*args, **kwargs)
        finally:
            self.args.save_total_limit = limit
        if limit == 1 and self.state.best_model_checkpoint and self.args.should_save:
            self.store.keep_only(Path(self.state.best_model_checkpoint))
        return output

    def _finish_current_push(self) -> None:
        """Trainer knows nothing of our uploads."""
        self.uploader.finish()

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        """Trainer would load LoRA's merged weights, and forget which heads the checkpoint had reached."""
        if self.adapters is None:
            super()._load_from_checkpoint(resume_from_checkpoint, model)
        else:
            self.adapters.load(Path(resume_from_checkpoint))
        config = self.unify_model.config
        config.untrained_heads = type(config).from_pretrained(resume_from_checkpoint).untrained_heads

    def _load_best_model(self) -> None:
        """For the same reasons."""
        self._load_from_checkpoint(self.state.best_model_checkpoint)

    def _load_scaler(self, checkpoint: str | None) -> None:
        """A run in fp16 may be resumed in another precision, which has no scaler."""
        if self.accelerator.scaler is not None:
            super()._load_scaler(checkpoint)

    def _init_training_state(
        self, max_steps: int, updates_an_epoch: int, epochs: int, resume_from_checkpoint: str | None, trial: Any
    ) -> Any:
        """A resume needs more than Trainer restores. It also keeps the old intervals, whatever the arguments say."""
        position = super()._init_training_state(max_steps, updates_an_epoch, epochs, resume_from_checkpoint, trial)
        self.store.saved_step = self.state.global_step if resume_from_checkpoint else None
        if resume_from_checkpoint:
            checkpoint = Path(resume_from_checkpoint)
            for name, hard_negatives in resume_state(checkpoint)["hard_negatives"][self.args.process_index].items():
                self.negatives[name].hard_negatives[:] = hard_negatives
            self.store.find_best(checkpoint, self.state)
            self.state.compute_steps(self.args, max_steps)
        return position


def _share_trained_heads(model: UnifyModel) -> None:
    """A head is trained once any rank has had a batch for it."""
    by_rank = gather_object([model.config.untrained_heads])
    model.config.untrained_heads = [key for key in by_rank[0] if all(key in keys for keys in by_rank)]
