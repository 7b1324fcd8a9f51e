"""Reads any kind of data as a stream of Arrow tables."""

import glob
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...modeling.errors import UsageError, listing
from ..names import distinct_names, name_key
from ..source import Data, Source
from ..tally import LINE, LINES_A_FILE, Tally
from ..values import CONTAINERS
from .conll import is_conll, read_conll
from .delimited import read_delimited
from .files import MAX_CELL_LENGTH, cell_too_long, extension, open_bytes, require_path
from .hub import is_saved, only_split
from .json_files import read_json
from .labelled_texts import FASTTEXT_MARK, read_class_folders, read_fasttext
from .records import column_of
from .spreadsheet import read_workbook

Reader = Callable[[Path, Source, Tally, int], Iterator[pa.Table]]

BATCH_SIZE = 4096
_STARTS_AS_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"')
_STARTS_AS_FASTTEXT = re.compile(rb"(\xef\xbb\xbf)?\s*([^\n]* )?" + FASTTEXT_MARK.encode() + rb"[^\s,;]+\s")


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


def paths_of(data: Data) -> list[Path]:
    """The files that a path, a pattern or a list of those names. Empty for data that is in memory."""
    paths = []
    for path in map(as_path, data if isinstance(data, list | tuple) else [data]):
        if path is None:
            return []
        found = [] if path.exists() else sorted(glob.glob(str(path), recursive=True))
        paths += [Path(name) for name in found if os.path.isfile(name)] or [path]
    return list(dict.fromkeys(paths))


def describe(data: Data) -> str:
    """What messages call `data`."""
    if isinstance(data, list | tuple) and paths_of(data):
        return ", ".join(map(str, data[:3])) + "..." * (len(data) > 3)
    return str(as_path(data) or f"the {type(data).__name__}")


def _read_several(paths: list[Path], source: Source, tally: Tally, batch_size: int) -> Iterator[pa.Table]:
    """The first file settles the columns and their types."""
    tally.files, schema = [path.name for path in paths], None
    for number, path in enumerate(paths):
        part = Tally()
        for table in numbered_tables(path, source, part, batch_size):
            if schema is None:
                schema, tally.unit = table.schema, part.unit
            own = {name_key(name): name for name in table.column_names}
            if own.keys() != set(map(name_key, schema.names)):
                raise UsageError(
                    f"{path} has the columns {listing(table.column_names[:-1])}, but {paths[0]} has "
                    f"{listing(schema.names[:-1])}. Give all the files the same columns."
                )
            columns = [table[name if name in table.column_names else own[name_key(name)]] for name in schema.names]
            try:
                yield pa.table([*columns[:-1], pc.add(columns[-1], number * LINES_A_FILE)], schema=schema)
            except pa.ArrowException as error:
                raise UsageError(f"A column of {path} has another type than in {paths[0]}: {error}") from None
        tally.include(part, number)


def numbered_tables(data: Data, source: Source, tally: Tally, batch_size: int = BATCH_SIZE) -> Iterator[pa.Table]:
    """One table or more, all of one schema, with each row's number in the column `LINE`."""
    paths = paths_of(data)
    if len(paths) == 1:
        require_path(paths[0])
        tables = _reader_of(paths[0], source)(paths[0], source, tally, batch_size)
    else:
        tables = _read_several(paths, source, tally, batch_size) if paths else _read_object(data, batch_size)
    for table in tables:
        for column in table.columns:
            if column.type in (pa.string(), pa.large_string()) and column.nbytes > MAX_CELL_LENGTH:
                row = pc.index(pc.greater(pc.utf8_length(column), MAX_CELL_LENGTH), True).as_py()
                if row >= 0:
                    raise cell_too_long(f"{describe(data)}, {tally.where(table[LINE][row].as_py())}")
        yield table


def _reader_of(path: Path, source: Source) -> Reader:
    if path.is_dir():
        return _read_folder if is_saved(path) else read_class_folders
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
    if _STARTS_AS_FASTTEXT.match(start):
        return read_fasttext
    return read_conll if source.delimiter is None and is_conll(path, source) else read_delimited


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
    columns = [
        _column(name, series) for name, (_, series) in zip(distinct_names(data.columns), data.items(), strict=True)
    ]
    table = pa.table([array for _, array in columns], schema=pa.schema([field for field, _ in columns]))
    return _numbered(table.schema, (table.slice(start, batch_size) for start in range(0, len(table), batch_size)))


def _column(name: str, series: Any) -> tuple[pa.Field, pa.Array]:
    try:
        array = pa.array(series, from_pandas=True)
        return pa.field(name, array.type), array
    except pa.ArrowException, OverflowError, UnicodeEncodeError:  # Cells of several types, or half an emoji.
        cells: list[Any] = [None if gap else cell for cell, gap in zip(series, series.isna(), strict=True)]
    cells = [cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells]
    containers = [isinstance(cell, list | tuple | dict) for cell in cells]
    texts = [
        json.dumps(cell, default=str) if is_container else None if cell is None else str(cell)
        for cell, is_container in zip(cells, containers, strict=True)
    ]
    return pa.field(name, pa.string(), metadata=CONTAINERS if any(containers) else None), column_of(texts, pa.string())


def _with_inner_fields(table: pa.Table) -> pa.Table:
    """The fields of each struct are columns too, under dotted names."""
    structs = [
        field.name
        for field in table.schema
        if pa.types.is_struct(field.type) and "answer_start" not in field.type.names
    ]
    if not structs:
        return table
    inner = _with_inner_fields(table.select(structs).flatten())
    for name in (name for name in inner.column_names if name not in table.column_names):
        table = table.append_column(name, inner[name])
    return table


def _numbered(schema: pa.Schema, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Typed tables with tidy names, plain types and row numbers. The metadata stays, for its `ClassLabel` names."""
    whole = _with_inner_fields(schema.empty_table()).schema
    fields = [
        field.with_name(name).with_type(_plain_type(field.type))
        for name, field in zip(distinct_names(whole.names), whole, strict=True)
    ]
    plain = pa.schema([*fields, (LINE, pa.int64())], metadata=schema.metadata)
    yield plain.empty_table()
    row = 1
    for table in tables:
        columns = _with_inner_fields(table.select(schema.names)).columns
        yield pa.table([*columns, pa.arange(row, row + len(table))], schema=plain)
        row += len(table)


def _plain_type(type_: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(type_):
        return _plain_type(type_.value_type)
    return pa.string() if type_ in (pa.large_string(), pa.string_view()) else type_
