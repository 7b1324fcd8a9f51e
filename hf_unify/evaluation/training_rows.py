"""Which rows a model's weights were trained on, so that a later run never scores it on them.

The list holds a hash of each row's texts. Whoever has a text can test it against that, so the list is never pushed. It
stays beside the local checkpoint, and in the cache, where a checkpoint that comes back from the Hub finds it.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from datasets import Dataset

from ..data.cache import cache_path, replacing
from ..data.holdout import text_hashes
from ..data.prepared import PreparedTask
from ..data.source import Source
from .outcomes import Outcome

TRAINING_ROWS = "training_rows.npz"


def example_hashes(examples: Dataset) -> np.ndarray:
    columns = [name for name in ("text", "text_pair") if name in examples.column_names]
    return text_hashes([examples.with_format("arrow")[:].select(columns)])


def _cached(checksum: str, cache_dir: str | None) -> Path:
    return cache_path(Source(cache_dir=cache_dir), f"training_rows_{checksum}").with_suffix(".npz")


@dataclass
class TrainingRows:
    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    # False where some earlier training left no list.
    is_complete: bool = True
    # Those that were held out of a training file. A later run holds them out again.
    held_out: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))

    @classmethod
    def of_checkpoint(cls, folder: str, saved: dict[str, Any], cache_dir: str | None = None) -> Self:
        """`saved` is the checkpoint's config, whose checksum tells its own list from one that another model left."""
        checksum = saved.get("training_rows_checksum")
        for path in (Path(folder) / TRAINING_ROWS, _cached(str(checksum), cache_dir)) if checksum else ():
            with suppress(OSError, ValueError, EOFError, BadZipFile), np.load(path) as file:
                if (found := cls(file["hashes"], bool(file["is_complete"]))).checksum == checksum:
                    return replace(found, held_out=file.get("held_out", found.held_out))
        return cls(is_complete=False)

    @property
    def checksum(self) -> str:
        return sha256(self.hashes.tobytes() + bytes([self.is_complete])).hexdigest()[:16]

    def including(self, trained: Collection[PreparedTask]) -> Self:
        def joined(earlier: np.ndarray, splits: Iterable[Dataset]) -> np.ndarray:
            return np.unique(np.concatenate([earlier, *map(example_hashes, splits)]))

        held = (
            data.splits[split]
            for data in trained
            for split, origin in data.origins.items()
            if origin.is_held_out and split in data.splits
        )
        hashes = joined(self.hashes, (data.splits["train"] for data in trained))
        return type(self)(hashes, self.is_complete, joined(self.held_out, held))

    def judged(self, outcome: Outcome, leaves_out: bool = True) -> Outcome:
        """With the rows that are on this list out of the score, or marked where none would be left."""
        rows = replace(outcome.rows, is_known=self.is_complete, leaves_those_out=leaves_out)
        if len(self.hashes):
            rows = replace(rows, trained_on=np.isin(example_hashes(outcome.examples), self.hashes))
        judged = replace(outcome, rows=rows)
        return judged if judged.labelled else replace(outcome, rows=replace(rows, leaves_those_out=False))

    def save(self, path: Path) -> None:
        with replacing(path) as temporary, temporary.open("wb") as file:
            np.savez(file, hashes=self.hashes, is_complete=self.is_complete, held_out=self.held_out)

    def remember(self, cache_dir: str | None) -> None:
        """Without this copy, later scores are only marked, so no run fails for it."""
        path = _cached(self.checksum, cache_dir)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            self.save(path)
