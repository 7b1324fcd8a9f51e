"""Texts that carry their labels in no column: fastText's lines, and a folder with a sub-folder for each class."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from ...modeling.errors import UsageError, listing
from ..source import SPLITS, Source
from ..tally import Tally
from .files import MAX_CELL_LENGTH, extension, lines_of, open_text
from .records import Numbered, record_tables

FASTTEXT_MARK = "__label__"
_FASTTEXT_LABEL = re.compile(rf"(?<!\S){FASTTEXT_MARK}(\S+)(?:\s+,(?=\s))?\s*")


def read_fasttext(path: Path, source: Source, tally: Tally, batch_size: int) -> Iterator[pa.Table]:
    def records(counts: Tally) -> Iterator[Numbered]:
        with open_text(path, source.encoding) as file:
            for number, line in enumerate(lines_of(file, path), 1):
                counts.add("empty_rows", number, not line.strip())
                if line.strip():
                    labels = _FASTTEXT_LABEL.findall(line)
                    label = labels[0] if len(labels) == 1 else labels or None
                    yield number, {"text": _FASTTEXT_LABEL.sub("", line).strip(), "label": label}

    tally.unit, tally.options = "line", ["encoding"]
    return record_tables(records, str(path), tally, batch_size)


def _visible(paths: Iterator[Path]) -> list[Path]:
    return sorted(path for path in paths if not path.name.startswith((".", "__")) and path.name != "Thumbs.db")


def read_class_folders(folder: Path, source: Source, tally: Tally, batch_size: int) -> Iterator[pa.Table]:
    classes = [path for path in _visible(folder.iterdir()) if path.is_dir()]
    if splits := [path.name for path in classes if path.name.lower() in SPLITS]:
        raise UsageError(f"{folder} holds the splits {listing(splits)}. Name one, as in {folder / splits[0]}.")
    files = [(one.name, path) for one in classes for path in _visible(one.rglob("*")) if path.is_file()]
    if not files or any(
        extension(path) in (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx") for _, path in files
    ):
        raise UsageError(
            f"{folder} is a folder, but neither one from save_to_disk nor one with a sub-folder of texts for each "
            f"class. Name a file in it, or several as in '{folder / '*.csv'}', or use dataset_name."
        )
    if loose := [path.name for path in _visible(folder.iterdir()) if path.is_file()]:
        tally.remarks.append(f"files outside the classes' folders are not read: {listing(loose, 3)}")

    def records(_: Tally) -> Iterator[Numbered]:
        for number, (label, path) in enumerate(files, 1):
            with open_text(path, source.encoding) as file:
                text = file.read(MAX_CELL_LENGTH + 1)
            yield number, {"id": path.relative_to(folder).as_posix(), "text": text.strip(), "label": label}

    tally.unit, tally.options = "file", ["encoding"]
    return record_tables(records, str(folder), tally, batch_size)
