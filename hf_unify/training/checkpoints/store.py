"""The checkpoints and the model in `output_dir`. Each gets its name only once it is whole."""

import json
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from ...evaluation.training_rows import TRAINING_ROWS, TrainingRows
from ...modeling.base_model import UnifyModel
from ...modeling.errors import UsageError, first_line
from ...modeling.hub.card_file import write_card
from ..setup.preparation import Preparation
from ..training_args import KEPT_CHECKPOINTS, UnifyTrainingArguments
from .output_dir import (
    carry_card,
    checkpoints_in,
    discard_checkpoints,
    not_written,
    replacing_model,
    require_free,
    step_of,
)
from .own_files import STAGING, empty_staging, locked, require_replaceable, writing_into
from .resuming import is_complete, is_inside, mark_complete, resume_point
from .run_identity import Identity, require_same_run, run_identity

logger = logging.getLogger(__name__)


def output_lock(args: UnifyTrainingArguments) -> AbstractContextManager[None]:
    return locked(Path(args.output_dir)) if args.should_save else nullcontext()


class CheckpointStore:
    """Every rank calls each method, and the first writes."""

    def __init__(self, model: UnifyModel, prepared: Preparation, args: UnifyTrainingArguments) -> None:
        self.model, self.prepared, self.args = model, prepared, args
        # The step of the checkpoint that this run last wrote or resumed from.
        self.saved_step: int | None = None
        self.owns_folder = False

    @property
    def folder(self) -> Path:
        return Path(self.args.output_dir)

    @cached_property
    def identity(self) -> Identity:
        return run_identity(self.args, self.prepared, self.model)

    def resume_point(self, wanted: str | bool | None, has_trained: bool = False) -> Path | None:
        """Makes every check on the folder and the checkpoint, and changes nothing."""
        checkpoint = None if has_trained and not wanted else resume_point(self.args, wanted)
        identity = self.identity
        if len(set(gather_object([checkpoint and checkpoint.name]))) > 1:
            raise UsageError(
                "The processes see different checkpoints. Put output_dir on a disk that all of them share."
            )
        if checkpoint is not None:
            require_same_run(checkpoint, identity)
        return checkpoint

    def claim(self, wanted: str | bool | None, has_trained: bool) -> Path | None:
        """Gives the checkpoint to resume from."""
        checkpoint = self.resume_point(wanted, has_trained)
        for damaged in (path for path in checkpoints_in(self.folder) if wanted and not is_complete(path)):
            logger.warning("%s is not complete, and is not used.", damaged)
        if checkpoint is not None:
            logger.info("Resuming from %s.", checkpoint)
        elif wanted:
            logger.info("%s holds no checkpoint yet, so training starts from the beginning.", self.folder)
        self.args.distributed_state.wait_for_everyone()
        if self.args.should_save and not (checkpoint and is_inside(checkpoint, self.args.output_dir)):
            # Remove an earlier run's checkpoints, or a resume would load them.
            discard_checkpoints(self.folder, checkpoints_in(self.folder))
        self.owns_folder = True
        return checkpoint

    def save_model(self, folder: Path, rows: TrainingRows, state_dict: Any) -> None:
        def write(into: Path) -> None:
            self.model.config.training_rows_checksum = rows.checksum
            self.model.save_pretrained(into, state_dict=state_dict)
            rows.save(into / TRAINING_ROWS)

        if not self.args.should_save:
            return
        if folder.name == STAGING:
            write(folder)
            return
        if folder == self.folder and not (self.owns_folder or self.args.overwrite_output_dir):
            require_free(str(folder))
        self.owns_folder |= folder == self.folder
        with locked(folder), replacing_model(folder) as staging:
            write(staging)

    def save_files(self, write: Callable[[Path], object]) -> None:
        """`write` fills a folder, whose files then take their places."""
        if self.args.should_save:
            with locked(self.folder), writing_into(self.folder) as staging:
                write(staging)

    def save_config(self) -> None:
        """Renews the config and the card beside the weights."""

        def write(staging: Path) -> None:
            carry_card(self.folder, staging)
            self.model.config.save_pretrained(staging)
            write_card(staging, self.model.config.to_dict())

        self.save_files(write)

    def save_metrics(self, name: str, metrics: dict[str, float], adds: bool = False) -> None:
        def write(staging: Path) -> None:
            require_replaceable(self.folder, [name])
            earlier = json.loads(path.read_bytes()) if adds and (path := self.folder / name).exists() else {}
            (staging / name).write_text(json.dumps(earlier | metrics, indent=4, sort_keys=True))

        self.save_files(write)

    def save_checkpoint(self, state: TrainerState, write: Callable[[Path], object], hard_negatives: list[Any]) -> Path:
        """`write` puts a rank's part of the model and the optimizer in a folder. `hard_negatives` are each rank's."""
        checkpoint, best = (self.folder / f"checkpoint-{step}" for step in (state.global_step, state.best_global_step))
        staging = self.folder / STAGING
        if best == checkpoint or is_complete(best):
            state.best_model_checkpoint = str(best)

        def commit() -> None:
            state.save_to_json(staging / TRAINER_STATE_NAME)
            mark_complete(staging, {"identity": self.identity, "hard_negatives": hard_negatives})
            discard_checkpoints(self.folder, [checkpoint] if checkpoint.exists() else [])
            staging.rename(checkpoint)

        _write_together(checkpoint, lambda: empty_staging(self.folder), self.args.should_save)
        _write_together(checkpoint, lambda: write(staging))
        _write_together(checkpoint, commit, self.args.should_save)
        self.saved_step = state.global_step
        if self.args.should_save and self.args.save_total_limit:
            self._remove_older(checkpoint, state.best_model_checkpoint, self.args.save_total_limit)
        return checkpoint

    def remove_spare_checkpoints(self, state: TrainerState) -> None:
        """Once a run has ended, its last checkpoint and its best are all that a resume needs."""
        is_unasked = {"save_strategy", "save_steps"} <= self.args.left_open and self.args.recipe == "auto"
        if is_unasked and self.args.save_total_limit == KEPT_CHECKPOINTS and self.args.should_save and self.saved_step:
            self._remove_older(self.folder / f"checkpoint-{self.saved_step}", state.best_model_checkpoint, 1)

    def keep_only(self, checkpoint: Path) -> None:
        discard_checkpoints(self.folder, [path for path in checkpoints_in(self.folder) if path.name != checkpoint.name])

    def _remove_older(self, newest: Path, best_name: str | None, limit: int) -> None:
        # Later ones are there only after a resume from an earlier one, and are replaced as the run reaches them.
        older = [path for path in checkpoints_in(self.folder) if step_of(path) < step_of(newest)]
        best = [path for path in older if str(path) == best_name]
        others = [path for path in reversed(older) if path not in best and is_complete(path)]
        kept = best + others[: max(0, limit - 1 - len(best))]
        discard_checkpoints(self.folder, [path for path in older if path not in kept and limit > 0])

    def find_best(self, resumed: Path, state: TrainerState) -> None:
        """The saved path is of no use once the folder has been moved, or the run is started from another directory."""
        if state.best_global_step is None:
            return
        best = resumed.with_name(f"checkpoint-{state.best_global_step}")
        best = resumed if state.best_global_step == state.global_step else best
        if is_complete(best):
            state.best_model_checkpoint = str(best)
        elif state.best_model_checkpoint is None and self.args.load_best_model_at_end:
            logger.warning("The best checkpoint so far, %s, is gone. The best from here on is kept.", best.name)
            state.best_metric = state.best_global_step = None


def _write_together(checkpoint: Path, write: Callable[[], object], takes_part: bool = True) -> None:
    """Waits for all ranks, and stops them all if one could not write."""
    failure = None
    try:
        if takes_part:
            write()
    except Exception as error:
        failure = error
    if reasons := gather_object([] if failure is None else [first_line(failure)]):
        raise not_written(checkpoint.name, checkpoint.parent, reasons[0]) from failure
