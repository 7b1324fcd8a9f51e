"""Which checkpoint a run goes on from."""

import json
from pathlib import Path
from typing import Any

from transformers.trainer import OPTIMIZER_NAME, TRAINER_STATE_NAME

from ...modeling.errors import UsageError
from ..training_args import UnifyTrainingArguments
from .output_dir import RESUME_STATE, checkpoints_in, require_free, require_nothing_foreign
from .own_files import holds_model, require_folder


def mark_complete(checkpoint: Path, state: dict[str, Any]) -> None:
    """The sizes show up a checkpoint that was later copied or deleted in part."""
    sizes = {path.name: path.stat().st_size for path in checkpoint.iterdir() if path.is_file() and path.suffix != ".md"}
    (checkpoint / RESUME_STATE).write_text(json.dumps(state | {"sizes": sizes}), encoding="utf-8")


def resume_state(checkpoint: Path) -> dict[str, Any]:
    return dict(json.loads((checkpoint / RESUME_STATE).read_text(encoding="utf-8")))


def is_complete(checkpoint: Path) -> bool:
    try:
        return all(
            (checkpoint / name).stat().st_size == size for name, size in resume_state(checkpoint)["sizes"].items()
        )
    except OSError, ValueError:
        return False


def is_inside(checkpoint: Path, output_dir: str) -> bool:
    return checkpoint.resolve() in [path.resolve() for path in checkpoints_in(output_dir)]


def resume_point(args: UnifyTrainingArguments, wanted: str | Path | bool | None) -> Path | None:
    """The checkpoint to go on from, or None for a fresh start. Refuses to replace another run's work unasked."""
    folder, word = Path(args.output_dir), str(wanted or False).lower()
    require_folder(folder)
    require_nothing_foreign(folder)
    checkpoint = None if word == "false" else _latest(args) if word == "true" else _named(Path(str(wanted)))
    if checkpoint is not None and not (checkpoint / OPTIMIZER_NAME).exists():
        raise UsageError(
            f"{checkpoint} was saved with save_only_model, so it cannot be resumed. "
            "To train on from its weights, give it as model_name_or_path."
        )
    if checkpoint is None or not is_inside(checkpoint, args.output_dir):
        if word != "true" and not args.overwrite_output_dir:
            require_free(args.output_dir)
        if is_inside(Path(args.model_name_or_path), args.output_dir):
            raise UsageError(
                f"This run starts from {args.model_name_or_path}, and would delete it with the other checkpoints in "
                f"{folder}. Choose another output_dir."
            )
    return checkpoint


def _latest(args: UnifyTrainingArguments) -> Path | None:
    found = checkpoints_in(args.output_dir)
    latest = next(filter(is_complete, reversed(found)), None)
    holds_work = holds_model(Path(args.output_dir)) or any((path / TRAINER_STATE_NAME).exists() for path in found)
    if latest is None and holds_work and not args.overwrite_output_dir:
        raise UsageError(
            f"{args.output_dir} holds a model, but no complete checkpoint to resume from. Choose another output_dir, "
            "or start again with --overwrite_output_dir."
        )
    return latest


def _named(checkpoint: Path) -> Path:
    if is_complete(checkpoint):
        return checkpoint
    fault = "is not a complete checkpoint of an hf_unify run" if checkpoint.exists() else "does not exist"
    nearby = list(filter(is_complete, checkpoints_in(checkpoint) or checkpoints_in(checkpoint.parent)))
    example = f"such as {nearby[-1]}" if nearby else "named checkpoint-STEP"
    raise UsageError(
        f"resume_from_checkpoint: {checkpoint} {fault}. Give a folder {example}, or true for the last in output_dir."
    )
