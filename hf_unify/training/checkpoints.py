"""Writing checkpoints whole, and resuming from them exactly."""

import json
import logging
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from transformers import EarlyStoppingCallback, Trainer, TrainerState
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_callback import ExportableState

from ..modeling.card_file import CARD, write_card
from ..modeling.errors import UsageError, first_line
from .output_dir import checkpoints_in, not_written, replacing_model, require_free, step_of
from .own_files import STAGING, discard, empty_staging, locked, require_replaceable, writing_into
from .resuming import is_complete, is_inside, resume_point, resume_state, seal
from .run_identity import Identity, require_same_run, run_identity
from .training_rows import TRAINING_ROWS

logger = logging.getLogger(__name__)


class CheckpointTrainer(Trainer):
    """Trainer writes a checkpoint under its final name, and would resume from half of one."""

    # The step of the checkpoint that this run last wrote or resumed from.
    saved_step: int | None = None
    owns_output_dir = False

    @cached_property
    def identity(self) -> Identity:
        return run_identity(self.args, self.prepared, self.unify_model)

    def output_lock(self) -> AbstractContextManager[None]:
        return locked(Path(self.args.output_dir)) if self.args.should_save else nullcontext()

    def checked_resume_point(self, wanted: str | bool | None) -> Path | None:
        """Makes every check on `output_dir` and the checkpoint, and changes nothing."""
        trains_again = not wanted and self.state.global_step
        checkpoint = None if trains_again else resume_point(self.args, wanted)
        identity = self.identity
        if len(set(gather_object([checkpoint and checkpoint.name]))) > 1:
            raise UsageError(
                "The processes see different checkpoints. Put output_dir on a disk that all of them share."
            )
        if checkpoint is not None:
            require_same_run(checkpoint, identity)
        return checkpoint

    def _claim_output_dir(self, wanted: str | bool | None) -> str | None:
        """Gives the checkpoint to resume from. Another run's go, or a resume would take them for this run's."""
        checkpoint, folder = self.checked_resume_point(wanted), Path(self.args.output_dir)
        goes_on_here = checkpoint is not None and is_inside(checkpoint, self.args.output_dir)
        for damaged in (path for path in checkpoints_in(folder) if wanted and not is_complete(path)):
            logger.warning("%s is not complete, and is not used.", damaged)
        if checkpoint is not None:
            logger.info("Resuming from %s.", checkpoint)
        elif wanted:
            logger.info("%s holds no checkpoint yet, so training starts from the beginning.", folder)
        self.accelerator.wait_for_everyone()
        if self.args.should_save and not goes_on_here:
            discard(folder, checkpoints_in(folder))
        self.owns_output_dir = True
        return None if checkpoint is None else str(checkpoint)

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        """Without Trainer's pickled arguments, which hold tokens and local paths."""
        folder = Path(output_dir or self.args.output_dir)
        if self.args.should_save and folder.name == STAGING:
            self._save_with_rows(folder, state_dict)
        elif self.args.should_save:
            if output_dir in (None, self.args.output_dir) and not (
                self.owns_output_dir or self.args.overwrite_output_dir
            ):
                require_free(str(folder))
            self.owns_output_dir |= output_dir in (None, self.args.output_dir)
            with locked(folder), replacing_model(folder) as staging:
                self._save_with_rows(staging, state_dict)

    def save_config(self) -> None:
        """Renews the config and the card beside the weights in `output_dir`."""
        if self.args.should_save:
            with self.output_lock(), writing_into(Path(self.args.output_dir)) as staging:
                if (card := staging.parent / CARD).is_file():
                    shutil.copyfile(card, staging / CARD)
                self.unify_model.config.save_pretrained(staging)
                write_card(staging, self.unify_model.config.to_dict())

    def save_metrics(self, split: str, metrics: dict[str, float], combined: bool = True) -> None:
        folder, files = Path(self.args.output_dir), {f"{split}_results.json": metrics}
        if self.args.should_save:
            if combined:
                require_replaceable(folder, ["all_results.json"])
                path = folder / "all_results.json"
                files[path.name] = (json.loads(path.read_bytes()) if path.exists() else {}) | metrics
            with self.output_lock(), writing_into(folder) as staging:
                for name, values in files.items():
                    (staging / name).write_text(json.dumps(values, indent=4, sort_keys=True))

    def save_state(self) -> None:
        if self.args.should_save:
            with self.output_lock(), writing_into(Path(self.args.output_dir)) as staging:
                self.state.save_to_json(staging / TRAINER_STATE_NAME)

    def _load_scaler(self, checkpoint: str | None) -> None:
        # A run in fp16 may be resumed in another precision, which has no scaler.
        if self.accelerator.scaler is not None:
            super()._load_scaler(checkpoint)

    def _save_with_rows(self, folder: Path, state_dict: Any) -> None:
        rows = self.training_rows
        self.unify_model.config.training_rows_checksum = rows.checksum
        self.unify_model.save_pretrained(folder, state_dict=state_dict)
        rows.save(folder / TRAINING_ROWS)

    def _save_checkpoint(self, model: Any, trial: Any, resumable: bool = False) -> None:
        """`resumable` overrides `save_only_model`."""
        state, folder = self.state, Path(self._get_output_dir(trial))
        checkpoint, best = (folder / f"checkpoint-{step}" for step in (state.global_step, state.best_global_step))
        if best == checkpoint or is_complete(best):
            state.best_model_checkpoint = str(best)
        self.store_flos()
        exportable = [
            part for part in (*self.callback_handler.callbacks, self.control) if isinstance(part, ExportableState)
        ]
        state.stateful_callbacks = TrainerState(stateful_callbacks=exportable).stateful_callbacks
        rivals = gather_object([{name: sampler.rivals.tolist() for name, sampler in self.negatives.items()}])

        def commit() -> None:
            state.save_to_json(folder / STAGING / TRAINER_STATE_NAME)
            seal(folder / STAGING, {"identity": self.identity, "rivals": rivals})
            discard(folder, [checkpoint] if checkpoint.exists() else [])
            (folder / STAGING).rename(checkpoint)

        self._write_together(checkpoint, lambda: empty_staging(folder), self.args.should_save)
        self._write_together(checkpoint, lambda: self._write_files(folder / STAGING, resumable))
        self._write_together(checkpoint, commit, self.args.should_save)
        self.saved_step = state.global_step
        if self.args.should_save:
            self._remove_old_checkpoints(checkpoint)
        if self.args.push_to_hub:
            self._push_from_checkpoint(str(checkpoint))

    def _write_together(self, checkpoint: Path, write: Callable[[], object], takes_part: bool = True) -> None:
        """Waits for all ranks, and stops them all if one could not write."""
        failure = None
        try:
            if takes_part:
                write()
        except Exception as error:
            failure = error
        if reasons := gather_object([] if failure is None else [first_line(failure)]):
            raise not_written(checkpoint.name, checkpoint.parent, reasons[0]) from failure

    def _write_files(self, staging: Path, resumable: bool) -> None:
        self.save_model(str(staging), _internal_call=True)
        if resumable or not self.args.save_only_model:
            self._save_optimizer_and_scheduler(str(staging))
            self._save_scaler(str(staging))
            self._save_rng_state(str(staging))

    def _remove_old_checkpoints(self, newest: Path) -> None:
        limit = self.args.save_total_limit or 0
        # Later ones are there only after a resume from an earlier one, and are replaced as the run reaches them.
        older = [path for path in checkpoints_in(newest.parent) if step_of(path) < step_of(newest)]
        best = [path for path in older if str(path) == self.state.best_model_checkpoint]
        others = [path for path in reversed(older) if path not in best and is_complete(path)]
        kept = best + others[: max(0, limit - 1 - len(best))]
        if limit > 0:
            discard(newest.parent, [path for path in older if path not in kept])

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        self._load_weights(resume_from_checkpoint, model)
        config = self.unify_model.config
        config.untrained_heads = type(config).from_pretrained(resume_from_checkpoint).untrained_heads

    def _load_weights(self, checkpoint: str, model: Any) -> None:
        super()._load_from_checkpoint(checkpoint, model)

    def _load_best_model(self) -> None:
        self._load_from_checkpoint(self.state.best_model_checkpoint)

    def _init_training_state(
        self, max_steps: int, updates_an_epoch: int, epochs: int, resume_from_checkpoint: str | None, trial: Any
    ) -> Any:
        position = super()._init_training_state(max_steps, updates_an_epoch, epochs, resume_from_checkpoint, trial)
        self.saved_step = self.state.global_step if resume_from_checkpoint else None
        if resume_from_checkpoint:
            checkpoint = Path(resume_from_checkpoint)
            for name, rivals in resume_state(checkpoint)["rivals"][self.args.process_index].items():
                self.negatives[name].rivals[:] = rivals
            self._find_best_checkpoint(checkpoint)
            # Trainer keeps the checkpoint's intervals, whatever the arguments now say.
            self.state.compute_steps(self.args, max_steps)
        return position

    def _find_best_checkpoint(self, resumed: Path) -> None:
        """The saved path is of no use once the folder has been moved, or the run is started from another directory."""
        state = self.state
        if state.best_global_step is None:
            return
        best = resumed.with_name(f"checkpoint-{state.best_global_step}")
        best = resumed if state.best_global_step == state.global_step else best
        if is_complete(best):
            state.best_model_checkpoint = str(best)
        elif state.best_model_checkpoint is None and self.args.load_best_model_at_end:
            logger.warning("The best checkpoint so far, %s, is gone. The best from here on is kept.", best.name)
            state.best_metric = state.best_global_step = None

    def _evaluate(self, trial: Any, ignore_keys_for_eval: Any, skip_scheduler: bool = False) -> Any:
        # On a resume, `eval_on_start` would count against early stopping's patience.
        repeats_start = skip_scheduler and self.state.global_step > 0
        return {} if repeats_start else super()._evaluate(trial, ignore_keys_for_eval, skip_scheduler)

    def _run_epoch(self, **kwargs: Any) -> None:
        """Trainer takes a step before it asks whether to stop, also when it resumes a run that had ended."""
        ran_out_of_patience = any(
            callback.early_stopping_patience_counter >= callback.early_stopping_patience
            for callback in self.callback_handler.callbacks
            if isinstance(callback, EarlyStoppingCallback)
        )
        has_ended = ran_out_of_patience or self.state.global_step >= self.state.max_steps
        if has_ended and self.saved_step == self.state.global_step:
            self.control.should_training_stop = True
        else:
            super()._run_epoch(**kwargs)
