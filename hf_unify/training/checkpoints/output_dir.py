"""What a run may replace in `output_dir`, and changing it so that a kill leaves no half of anything."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

from ...evaluation.training_rows import TRAINING_ROWS
from ...modeling.errors import UsageError, first_line
from ...modeling.hub.card_file import CARD
from .own_files import (
    CONFIG,
    STAGING,
    discard,
    empty_staging,
    holds_model,
    model_files,
    move_in,
    own_files,
    refuse_foreign,
    remove_own,
    require_replaceable,
)

# What a resume needs beyond Trainer's own files, and the size of each of those.
RESUME_STATE = "resume_state.json"
_MODEL_FILES = (CONFIG, "model.safetensors", "tokenizer.json", "tokenizer_config.json", TRAINING_ROWS)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def checkpoints_in(output_dir: str | Path) -> list[Path]:
    """Oldest first."""
    found = [path for path in Path(output_dir).glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(found, key=step_of)


def require_nothing_foreign(folder: Path) -> None:
    """Refuses a folder in which the run's model or checkpoints could meet files of the same names."""
    require_replaceable(folder, _MODEL_FILES)
    foreign = [path for path in checkpoints_in(folder) if not (holds_model(path) or (path / RESUME_STATE).exists())]
    refuse_foreign(folder, [path.name for path in foreign if not path.is_dir() or any(path.iterdir())])


def discard_checkpoints(folder: Path, checkpoints: list[Path]) -> None:
    """What someone else has put in a checkpoint moves to a folder beside it."""
    for checkpoint in checkpoints:
        own = {RESUME_STATE, *model_files(checkpoint)}
        with suppress(OSError, ValueError):
            own |= json.loads((checkpoint / RESUME_STATE).read_bytes())["sizes"].keys()
        if others := [path for path in checkpoint.iterdir() if path.name not in own]:
            kept = Path(mkdtemp(prefix=f"kept_from_{checkpoint.name}_", dir=folder))
            for path in others:
                path.rename(kept / path.name)
    discard(folder, checkpoints)


def require_free(output_dir: str) -> None:
    if checkpoints_in(output_dir) or holds_model(Path(output_dir)):
        raise UsageError(
            f"{output_dir} already holds a model. Choose another output_dir, go on with --resume_from_checkpoint true, "
            "or replace it with --overwrite_output_dir."
        )


def remove_model(folder: Path) -> None:
    remove_own(folder, model_files(folder))


def remove_results(folder: Path) -> None:
    remove_own(folder, own_files(folder).keys() - {*model_files(folder)})


def not_written(what: str, folder: Path, reason: str) -> UsageError:
    """Clears away what was written of it. torch's own words for a full disk do not mention one."""
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    shutil.rmtree(folder / STAGING, ignore_errors=True)
    return UsageError(
        f"Could not write {what} in {folder}, whose disk has {free / 1e6:,.0f} MB free ({reason}). Earlier checkpoints "
        "are untouched. If the disk or your quota is full, make room, and go on with --resume_from_checkpoint true."
    )


def carry_card(folder: Path, staging: Path) -> None:
    """Saving keeps what a user wrote in the card that it finds."""
    if (folder / CARD).is_file():
        shutil.copyfile(folder / CARD, staging / CARD)


@contextmanager
def replacing_model(folder: Path) -> Iterator[Path]:
    """A folder to write a model into. It takes the place of the one in `folder` once all of it is there."""
    try:
        staging = empty_staging(folder)
        carry_card(folder, staging)
        yield staging
    # torch, safetensors and tokenizers each have an error of their own for a failed write, the last a bare Exception.
    except Exception as error:
        raise not_written("the model", folder, first_line(error)) from error
    move_in(staging, outdated=model_files(folder))
