"""Arrow files in the `datasets` cache, named after what they were made from."""

import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ..modeling.errors import UsageError
from .source import Source

if TYPE_CHECKING:
    from datasets import Dataset

# Raise this whenever the same file and options would give other rows than before.
_VERSION = 3
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
# Windows cannot replace a file that is mapped, so `overwrite_cache` writes each only once in a process.
_written: set[Path] = set()


def fingerprint(*parts: object) -> str:
    digest = sha256(str(_VERSION).encode())
    for part in parts:
        data = part.tobytes() if isinstance(part, np.ndarray) else json.dumps(part, default=str).encode()
        digest.update(sha256(data).digest())
    return digest.hexdigest()[:32]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name that becomes `path` on success, so that no reader ever sees half a file."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def cache_path(source: Source, key: str) -> Path:
    from datasets import config

    return Path(source.cache_dir or config.HF_DATASETS_CACHE).expanduser() / "hf_unify" / f"{key}.arrow"


def _is_whole(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        file.seek(-len(_END_OF_STREAM), os.SEEK_END)
        return file.read() == _END_OF_STREAM
    return False


def cached_file(source: Source, key: str, make: Callable[[], Iterable[pa.Table]]) -> Path:
    """The file for `key`, written from `make` if it is not there. Two processes at once write the same bytes."""
    path = cache_path(source, key)
    if (source.overwrite_cache and path not in _written) or not _is_whole(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            tables = iter(make())
            first = next(tables)
            # Given only a name, the writer would leave its file open, and Windows would refuse the rename.
            with (
                replacing(path) as temporary,
                pa.OSFile(str(temporary), "wb") as file,
                pa.ipc.new_stream(file, first.schema) as writer,
            ):
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table)
            _written.add(path)
        except OSError as error:
            raise UsageError(f"The cache {path.parent} cannot be written: {error}. Set cache_dir.") from None
    return path


def cached_table(source: Source, key: str, make: Callable[[], Iterable[pa.Table]]) -> pa.Table:
    return pa.ipc.open_stream(pa.memory_map(str(cached_file(source, key, make)))).read_all()


def cached_dataset(source: Source, key: str, make: Callable[[], Iterable[pa.Table]]) -> Dataset:
    # `datasets` takes a second to import, and prediction does without it.
    from datasets import Dataset
    from datasets.table import MemoryMappedTable

    return Dataset(MemoryMappedTable.from_file(str(cached_file(source, key, make))), fingerprint=key)
