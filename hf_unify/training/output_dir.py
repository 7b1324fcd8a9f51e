"""Guarding what is already in `output_dir`."""

import re
import shutil
from pathlib import Path

from ..modeling.errors import UsageError


def checkpoints_in(output_dir: str) -> list[Path]:
    """Oldest first."""
    found = [path for path in Path(output_dir).glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(found, key=lambda path: int(path.name.removeprefix("checkpoint-")))


def require_free(output_dir: str) -> None:
    folder = Path(output_dir)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"output_dir {output_dir} is a file. Name a folder.")
    if checkpoints_in(output_dir) or any(
        any(folder.glob(name)) for name in ("config.json", "*.safetensors", "pytorch_model*.bin")
    ):
        raise UsageError(
            f"{output_dir} already holds a model. Choose another output_dir, go on with --resume_from_checkpoint true, "
            "or replace it with --overwrite_output_dir."
        )


def remove_checkpoints(output_dir: str) -> None:
    """An earlier run's checkpoints would be taken for this run's on a resume."""
    for checkpoint in checkpoints_in(output_dir):
        shutil.rmtree(checkpoint)
