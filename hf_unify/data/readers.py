"""Reads any kind of data as a stream of Arrow tables."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..modeling.errors import UsageError
from .delimited import read_delimited
from .files import MAX_CELL_LENGTH, cell_too_long, extension, open_bytes, require_path
from .hub import only_split
from .json_files import read_json
from .names import distinct_names
from .source import Data, Source
from .spreadsheet import read_workbook
from .tally import LINE, Tally

Reader = Callable[[Path, Source, Tally, int], Iterator[pa.Table]]

BATCH_SIZE = 4096
_STARTS_AS_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')


def stream_rows(
    path: Data, source: Source | None = None, batch_size: int = BATCH_SIZE, tally: Tally | None = None
) -> Iterator[pa.Table]:
    """The file's own columns, a batch at a time. A file with a header and no rows gives one empty table.

    Once the stream has ended, `tally.notes()` says what was skipped.
    """
    last = None
    for table in numbered_tables(path, source or Source(), tally or Tally(), batch_size):
        if last is not None and last.num_rows:
            yield last
        last = table.drop_columns(LINE)
    if last is not None:
        yield last


def as_path(data: Data) -> Path | None:
    return Path(data).expanduser() if isinstance(data, str | os.PathLike) else None


def describe(data: Data) -> str:
    """What messages call `data`."""
    return str(as_path(data) or f"the {type(data).__name__}")


def numbered_tables(data: Data, source: Source, tally: Tally, batch_size: int = BATCH_SIZE) -> Iterator[pa.Table]:
    """One table or more, all of one schema, with each row's number in the column `LINE`."""
    if path := as_path(data):
        require_path(path)
        tables = _reader_of(path)(path, source, tally, batch_size)
    else:
        tables = _read_object(data, batch_size)
    for table in tables:
        for column in table.columns:
            if column.type in (pa.string(), pa.large_string()) and column.nbytes > MAX_CELL_LENGTH:
                row = pc.index(pc.greater(pc.utf8_length(column), MAX_CELL_LENGTH), True).as_py()
                if row >= 0:
                    raise cell_too_long(f"{describe(data)}, {tally.unit} {table[LINE][row]}")
        yield table


def _reader_of(path: Path) -> Reader:
    if path.is_dir():
        return _read_folder
    with open_bytes(path) as file:
        start = file.read(256)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise UsageError(f"{path} is an old or password-protected Excel file. Save it as plain .xlsx, or as CSV.")
    if start.startswith(b"PK\x03\x04"):
        return read_workbook
    if start.startswith(b"PAR1\x15") or extension(path) == ".parquet":
        return _read_parquet
    if extension(path) in (".json", ".jsonl", ".ndjson") or _STARTS_AS_JSON.match(start):
        return read_json
    return read_delimited


def _read_parquet(path: Path, source: Source, tally: Tally, batch_size: int) -> Iterator[pa.Table]:
    import pyarrow.parquet as pq

    with open_bytes(path) as file:
        try:
            parquet = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
            batches = (pa.Table.from_batches([batch]) for batch in parquet.iter_batches(batch_size, use_threads=False))
            yield from _numbered(parquet.schema_arrow, batches)
        except pa.ArrowInvalid as error:
            raise UsageError(f"{path} is not a whole Parquet file: {error} Write or copy it again.") from None


def _read_folder(path: Path, source: Source, tally: Tally, batch_size: int) -> Iterator[pa.Table]:
    return _read_object(only_split(path), batch_size)


def _read_object(data: Any, batch_size: int) -> Iterator[pa.Table]:
    from datasets import Dataset
    from pandas import DataFrame

    if isinstance(data, Dataset):
        return _numbered(data.features.arrow_schema, data.with_format("arrow").iter(batch_size))
    if not isinstance(data, DataFrame):
        raise UsageError(f"Data must be a path, a Dataset or a DataFrame, but is a {type(data).__name__}.")
    if data.index.name is not None and data.index.name not in data.columns:
        data = data.reset_index()
    table = pa.table([_series_array(series) for _, series in data.items()], names=distinct_names(data.columns))
    return _numbered(table.schema, (table.slice(start, batch_size) for start in range(0, len(table), batch_size)))


def _series_array(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Cells of several types.
        return pa.array([None if gap else str(cell) for cell, gap in zip(series, series.isna(), strict=True)])


def _numbered(schema: pa.Schema, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Typed tables with tidy names, plain types and row numbers. The metadata stays, for its `ClassLabel` names."""
    fields = [
        (name, _plain_type(type_)) for name, type_ in zip(distinct_names(schema.names), schema.types, strict=True)
    ]
    plain = pa.schema([*fields, (LINE, pa.int64())], metadata=schema.metadata)
    yield plain.empty_table()
    row = 1
    for table in tables:
        yield pa.table([*table.select(schema.names).columns, pa.arange(row, row + len(table))], schema=plain)
        row += len(table)


def _plain_type(type_: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(type_):
        return _plain_type(type_.value_type)
    return pa.string() if type_ in (pa.large_string(), pa.string_view()) else type_
