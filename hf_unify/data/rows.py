"""All rows of one file or split, read once and then memory-mapped from the cache."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..modeling.errors import UsageError
from .cache import cache_path, cached_table, fingerprint, replacing
from .readers.files import file_hash
from .readers.hub import has_saved_splits, named_splits
from .readers.stream import BATCH_SIZE, as_path, describe, numbered_tables, paths_of
from .source import SPLITS, Data, Source
from .tally import LINE, Tally


@dataclass
class Rows:
    table: pa.Table
    lines: pa.ChunkedArray
    # What messages call these rows, and the same without local folders, for notes that are saved.
    place: str
    name: str
    fingerprint: str
    tally: Tally
    is_file: bool = False
    # Of training rows with a `weight_column`. A blank cell gives NaN.
    weights: np.ndarray | None = None
    # Where rows were left out: all the file's rows, and marks on those that are here.
    part_of: tuple[Rows, np.ndarray] | None = None

    @property
    def whole(self) -> Rows:
        return self.part_of[0] if self.part_of else self

    def __len__(self) -> int:
        return len(self.lines)

    def line(self, row: int) -> int:
        return self.lines[int(row)].as_py()

    def place_of(self, row: int) -> str:
        return f"{self.place}, {self.tally.where(self.line(row))}"

    def batches(self, columns: list[str]) -> Iterator[tuple[int, pa.Table]]:
        """Each batch with the index of its first row."""
        start = 0
        for batch in self.table.select(list(dict.fromkeys(columns))).to_batches(BATCH_SIZE):
            if len(batch):
                yield start, pa.Table.from_batches([batch])
                start += len(batch)

    def class_names(self, column: str) -> list[str] | None:
        """The names of a `ClassLabel` column, or of a list of them."""
        from datasets import Features

        feature = Features.from_arrow_schema(self.table.select([column]).schema)[column]
        return getattr(getattr(feature, "feature", feature), "names", None)


def load_rows(data: Data, source: Source, place: str | None = None, name: str | None = None) -> Rows:
    paths = paths_of(data)
    options = (source.column_names, source.encoding, source.delimiter, source.quoting, source.sheet)
    key = fingerprint(
        content_hash(data, source), [path.name if paths[1:] else path.suffixes for path in paths], options
    )
    tally_path = cache_path(source, key).with_suffix(".json")

    def read() -> Iterator[pa.Table]:
        tally = Tally()
        yield from numbered_tables(data, source, tally)
        with replacing(tally_path) as temporary:
            temporary.write_text(json.dumps(asdict(tally)))

    table = cached_table(source, key, read)
    try:
        tally = Tally(**json.loads(tally_path.read_text()))
    except OSError, ValueError:  # Someone cleared or damaged part of the cache.
        for _ in read():
            pass
        tally = Tally(**json.loads(tally_path.read_text()))
    place = place or describe(data)
    if not len(table):
        raise UsageError(f"{place} has no rows below its header. Add some, or set column_names if it has no header.")
    name = name or ", ".join(tally.files[:3]) + "..." * (len(tally.files) > 3) or (paths[0].name if paths else place)
    return Rows(table.drop_columns(LINE), table[LINE], place, name, key, tally, bool(paths))


def content_hash(data: Data, source: Source) -> str:
    if (paths := paths_of(data)) and not any(path.is_dir() for path in paths):
        return " ".join(map(file_hash, paths))
    digest = hashlib.sha256()
    for table in numbered_tables(data, source, Tally()):
        digest.update(table.schema.serialize())
        for batch in table.combine_chunks().to_batches():
            digest.update(batch.serialize())
    return digest.hexdigest()


def load_splits(source: Source) -> dict[str, Rows]:
    """The rows of each split that a source has. A file takes the place of the data set's split."""
    files = {split: data for split in SPLITS if (data := source.file(split)) is not None and split not in source.unread}
    name = source.dataset_name
    if "train" in files and (folder := as_path(files["train"])) and has_saved_splits(folder):
        name = str(files.pop("train"))
    splits = {split: load_rows(data, source) for split, data in files.items()}
    for split, (split_name, dataset) in named_splits(str(name), source).items() if name else ():
        if split not in (*splits, *source.unread):
            short_name = Path(str(name)).name if Path(str(name)).exists() else name
            splits[split] = load_rows(dataset, source, f"{name}[{split_name}]", f"{short_name}[{split_name}]")
    return {split: splits[split] for split in SPLITS if split in splits}
