"""What a run may replace in `output_dir`, and changing it so that a kill leaves no half of anything."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..modeling.card_file import CARD
from ..modeling.errors import UsageError, first_line
from .training_rows import TRAINING_ROWS

# Where files are written before they get their names, and where they go before they are deleted.
STAGING, _TRASH = ".partial-new", ".partial-old"
# Nothing loads without it, so it is the last file of a model to come and the first to go.
_CONFIG = "config.json"
_WEIGHTS = ("model*.safetensors", "model.safetensors.index.json", "pytorch_model*.bin", "pytorch_model.bin.index.json")
_RESULTS = (
    *(f"{stage}_results.json" for stage in ("train", "eval", "predict", "all")),
    *(f"{stage}_{name}.json" for stage in ("eval", "predict") for name in ("predictions", "nbest_predictions")),
    *("eval_null_odds.json", "predict_null_odds.json", "predict_results_*.txt", "trainer_state.json", "report.html"),
)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def checkpoints_in(output_dir: str | Path) -> list[Path]:
    """Oldest first."""
    found = [path for path in Path(output_dir).glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(found, key=step_of)


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in folder.glob(pattern)]


def holds_model(folder: Path) -> bool:
    """Weights that a kill left without their config are not one."""
    was_cut_off = (folder / STAGING).exists() or (folder / _TRASH).exists()
    return (folder / _CONFIG).exists() or (not was_cut_off and bool(_matching(folder, ("*.safetensors", *_WEIGHTS))))


def require_free(output_dir: str) -> None:
    if checkpoints_in(output_dir) or holds_model(Path(output_dir)):
        raise UsageError(
            f"{output_dir} already holds a model. Choose another output_dir, go on with --resume_from_checkpoint true, "
            "or replace it with --overwrite_output_dir."
        )


def discard(folder: Path, paths: Iterable[Path]) -> None:
    """Takes `paths` out of `folder` by renaming, since deleting a checkpoint takes long enough to be cut off."""
    trash = folder / _TRASH
    shutil.rmtree(trash, ignore_errors=True)
    for path in paths:
        trash.mkdir(exist_ok=True)
        path.rename(trash / path.name)
    shutil.rmtree(trash, ignore_errors=True)


def remove_model(folder: Path) -> None:
    discard(folder, _matching(folder, (_CONFIG, *_WEIGHTS, TRAINING_ROWS)))


def remove_results(folder: Path) -> None:
    """Only an earlier run's: its report names its tasks, and a predict_*.jsonl by another name may be the user's."""
    tasks: list[str] = []
    with suppress(OSError, ValueError):
        tasks = list(json.loads((folder / "data_report.json").read_text(encoding="utf-8")))
    discard(folder, _matching(folder, (*_RESULTS, *(f"predict_{name}.jsonl" for name in tasks))))


def empty_staging(folder: Path) -> Path:
    shutil.rmtree(folder / STAGING, ignore_errors=True)
    (folder / STAGING).mkdir(parents=True)
    return folder / STAGING


def not_written(what: str, folder: Path, reason: str) -> UsageError:
    """Clears away what was written of it. torch's own words for a full disk do not mention one."""
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    shutil.rmtree(folder / STAGING, ignore_errors=True)
    return UsageError(
        f"Could not write {what} in {folder}, whose disk has {free / 1e6:,.0f} MB free ({reason}). Earlier checkpoints "
        "are untouched. If the disk or your quota is full, make room, and go on with --resume_from_checkpoint true."
    )


@contextmanager
def replacing_model(folder: Path) -> Iterator[Path]:
    """A folder to write a model into. It takes the place of the one in `folder` once all of it is there."""
    try:
        staging = empty_staging(folder)
        if (folder / CARD).is_file():
            # Saving keeps what a user wrote in the card that it finds.
            shutil.copyfile(folder / CARD, staging / CARD)
        yield staging
    # torch, safetensors and tokenizers each have an error of their own for a failed write, the last a bare Exception.
    except Exception as error:
        raise not_written("the model", folder, first_line(error)) from error
    remove_model(folder)
    for path in sorted(staging.iterdir(), key=lambda path: path.name == _CONFIG):
        os.replace(path, folder / path.name)
    staging.rmdir()
