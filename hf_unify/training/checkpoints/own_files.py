"""Which files in a folder hf_unify wrote. It replaces and deletes no others."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ...data.cache import replacing
from ...evaluation.training_rows import TRAINING_ROWS
from ...modeling.errors import UsageError, listing
from ...modeling.hub.card_file import CARD, SPARE_CARD
from ...modeling.hub.pushing import checkpoint_files

# Where files are written before they get their names, and where they go before they are deleted.
STAGING, _TRASH = ".partial-new", ".partial-old"
# Nothing loads without it, so it is the last file of a model to come and the first to go.
CONFIG = "config.json"
_RECORD, _LOCK = ".hf_unify_files.json", ".hf_unify.lock"
_HASHED_BYTES = 1 << 22


def _json(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, RecursionError):
        return found if isinstance(found := json.loads(path.read_bytes()), dict) else {}
    return {}


def _holds(path: Path, words: str) -> bool:
    return path.is_file() and words.encode() in path.read_bytes()


def holds_model(folder: Path) -> bool:
    config = _json(folder / CONFIG)
    return str(config.get("model_type")).startswith("hf_unify") and "tasks" in config


def model_files(folder: Path) -> list[str]:
    return [*checkpoint_files(folder), TRAINING_ROWS]


def result_names(tasks: Iterable[str], stock: bool) -> list[str]:
    """All that a run may write beside its model."""
    names = [f"{stage}_results.json" for stage in ("train", "eval", "predict", "all")]
    names += ["trainer_state.json", "data_report.json", "report.html", *(f"predict_{task}.jsonl" for task in tasks)]
    of_spans = ("predictions", "nbest_predictions", "null_odds")
    of_stock = [f"{stage}_{name}.json" for stage in ("eval", "predict") for name in of_spans]
    of_stock += [f"predict_results{name}.txt" for name in ("", "_None", "_mnli-mm", *(f"_{task}" for task in tasks))]
    return names + (of_stock if stock else [])


def _unrecorded_results(folder: Path) -> list[str]:
    """What a run or a sweep of format 1, which kept no record, can be shown to have written."""
    report = _json(folder / "data_report.json")
    is_run = bool(report) and all(isinstance(task, dict) and "label_counts" in task for task in report.values())
    names = [*result_names(report, stock=True), "finished.txt"] if is_run else []
    names = [name for name in names if name != "report.html" or _holds(folder / name, "This page quotes")]
    if holds_model(folder):
        # A Python caller's, from `save_metrics` and `save_state`.
        saved = [name for name in result_names([], stock=False) if name.endswith(".json")]
        names += [name for name in saved if _json(folder / name).keys() & {"eval_overall", "train_loss", "log_history"}]
    if _holds(folder / "results.md", "Means over seeds"):
        names += ["results.md", "results.csv", *(path.name for path in folder.glob("curve_*.svg"))]
    has_code = (folder / "unify_remote_entry.py").exists()
    return names + [name for name in checkpoint_files(folder) if has_code and name.startswith(("tokenizer", "unify_"))]


def _signature(path: Path) -> str:
    with path.open("rb") as file:
        return f"{path.stat().st_size} {sha256(file.read(_HASHED_BYTES)).hexdigest()[:16]}"


def own_files(folder: Path) -> dict[str, str]:
    """The signature of each. A file that someone has changed since is theirs."""
    recorded = _json(folder / _RECORD)
    shown = model_files(folder) if holds_model(folder) else []
    shown += [] if recorded else _unrecorded_results(folder)
    names = {*recorded, *shown}
    present = {path.name: _signature(path) for path in folder.glob("*") if path.name in names and path.is_file()}
    return {name: one for name, one in present.items() if name != CARD and (name in shown or one in recorded[name])}


def _record(folder: Path, coming: Iterable[Path] = ()) -> None:
    """Before files move, so that a kill leaves none that could pass for the user's."""
    recorded = {name: [signature] for name, signature in own_files(folder).items()}
    for path in coming:
        recorded.setdefault(path.name, []).append(_signature(path))
    with replacing(folder / _RECORD) as temporary:
        temporary.write_text(json.dumps(recorded, sort_keys=True))


def require_replaceable(folder: Path, names: Iterable[str]) -> None:
    # The card has a checksum of its own, and one that the user wrote is carried over.
    own = {*own_files(folder), CARD, SPARE_CARD}
    refuse_foreign(folder, [name for name in names if name not in own and os.path.lexists(folder / name)])


def refuse_foreign(folder: Path, names: list[str]) -> None:
    if names:
        raise UsageError(
            f"{folder} holds {listing(names, 6)}, which hf_unify did not write and would replace. "
            "Move that, or choose another output_dir."
        )


def discard(folder: Path, paths: Iterable[Path]) -> None:
    """Takes `paths` out of `folder` by renaming, since deleting a checkpoint takes long enough to be cut off."""
    trash = folder / _TRASH
    shutil.rmtree(trash, ignore_errors=True)
    for path in paths:
        trash.mkdir(exist_ok=True)
        path.rename(trash / path.name)
    shutil.rmtree(trash, ignore_errors=True)


def remove_own(folder: Path, names: Iterable[str]) -> None:
    own = own_files(folder)
    if doomed := sorted({name for name in names if name in own}, key=lambda name: name != CONFIG):
        _record(folder)
        discard(folder, [folder / name for name in doomed])


def empty_staging(folder: Path) -> Path:
    shutil.rmtree(folder / STAGING, ignore_errors=True)
    (folder / STAGING).mkdir(parents=True)
    return folder / STAGING


def move_in(staging: Path, outdated: Iterable[str] = ()) -> None:
    """Moves the files of `staging` up into its folder, once the `outdated` ones there are gone."""
    folder, files = staging.parent, sorted(staging.iterdir(), key=lambda path: path.name == CONFIG)
    require_replaceable(folder, [path.name for path in files])
    remove_own(folder, outdated)
    _record(folder, files)
    for path in files:
        os.replace(path, folder / path.name)
    staging.rmdir()


@contextmanager
def writing_into(folder: Path) -> Iterator[Path]:
    """A folder to write files in. They reach `folder` whole, and are known as hf_unify's from then on."""
    staging = empty_staging(folder)
    yield staging
    move_in(staging)


def require_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"output_dir {folder} is a file. Name a folder.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its process ends, however that happens. A thread may take it again."""
    require_folder(folder)
    is_new = not folder.exists()
    lock = FileLock(folder.resolve() / _LOCK, blocking=False, is_singleton=True)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(f"Another run is writing to {folder}. Wait for it, or choose another output_dir.") from None
    try:
        yield
    finally:
        lock.release()
        if is_new and {path.name for path in folder.iterdir()} <= {_LOCK}:
            with suppress(OSError):
                (folder / _LOCK).unlink(missing_ok=True)
                folder.rmdir()
