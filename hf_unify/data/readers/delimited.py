"""CSV and TSV: settles the delimiter and the quoting from the file itself, whatever its extension says."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import pyarrow as pa

from ...modeling.errors import UsageError
from ..names import TEXT_NAMES, name_key
from ..source import Source
from ..tally import Tally
from .files import MAX_CELL_LENGTH, cell_too_long, extension, lines_of, not_text, open_text
from .grid import SAMPLE_ROWS, Header, Row, filled_width, find_header, grid_tables, usual

_DELIMITERS = "\t;,|"
# Stands for the delimiter of a file with one column, so that its commas stay text.
_NO_DELIMITER = "\x1f"


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    quoted: bool
    spaced: bool = False


class _BrokenRowError(Exception):
    def __init__(self, line: int, too_long: bool) -> None:
        self.line, self.too_long = line, too_long


@dataclass
class _Fit:
    """How well a dialect reads a whole file."""

    rows: int = 0
    misfits: int = 0
    spans_lines: bool = False
    broken: _BrokenRowError | None = None


def read_delimited(path: Path, source: Source, tally: Tally, batch_size: int) -> Iterator[pa.Table]:
    tally.unit, tally.options = "line", ["column_names", "encoding", "delimiter", "quoting"]
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    with open_text(path, source.encoding) as file:
        lines = list(islice(lines_of(file, path), SAMPLE_ROWS))
    if lines and lines[0].count("\0") > len(lines[0]) // 4:
        raise not_text(str(path), source.encoding)
    is_txt = extension(path) == ".txt"
    delimiter = source.delimiter or _find_delimiter(lines, source.column_names, is_txt)
    if is_txt and delimiter == _NO_DELIMITER and name_key(_first_line(lines)) not in TEXT_NAMES:  # A text a line.
        source = replace(source, column_names=source.column_names or ["text"], quoting=source.quoting or "none")
    header = find_header(_sample(lines, delimiter, source.quoting), source.column_names)
    # A tab is rarely part of a text, so cells beyond the columns that the user named are columns too.
    ragged = delimiter == "\t" and not header.line
    try:
        heading = lines[header.line - 1] if header.line else ""
        spaced = delimiter != "\t" and heading.count(f"{delimiter} ") == heading.count(delimiter) > 0
        dialect = _Dialect(delimiter, source.quoting != "none", spaced)
        if source.quoting is None:
            dialect = _settle_quoting(path, source, dialect, header, ragged)
            if not dialect.quoted:
                tally.remarks.append("quotes are read as part of the text (quoting: none)")
        with open_text(path, source.encoding) as file:
            yield from grid_tables(_rows(lines_of(file, path), dialect), header, str(path), tally, batch_size, ragged)
    except _BrokenRowError as error:
        if error.too_long:
            raise cell_too_long(f"{path}, line {error.line}") from None
        raise UsageError(
            f"{path}, line {error.line} opens a quote that does not close at the end of a cell. Close it and write "
            'quotes inside the text twice (""), or set quoting: none if quotes are ordinary text in this file.'
        ) from None


def _rows(lines: Iterable[str], dialect: _Dialect) -> Iterator[Row]:
    reader = csv.reader(
        lines,
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.spaced,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _BrokenRowError(line, "field limit" in str(error)) from None


def _sample(lines: list[str], delimiter: str, quoting: str | None = None) -> list[Row]:
    """The first rows, read with CSV quoting unless that breaks down where plain splitting gives even rows."""
    quoted: list[Row] = []
    plain: list[Row] = []
    with suppress(_BrokenRowError):
        plain.extend(_rows(lines, _Dialect(delimiter, False)))
    try:
        quoted.extend(_rows(lines, _Dialect(delimiter, quoting != "none", spaced=delimiter not in "\t ")))
    except _BrokenRowError:
        return max(quoted, plain, key=lambda rows: _evenness(rows) * len(rows)) or plain
    return quoted


def _evenness(rows: list[Row]) -> float:
    """The share of rows that have the usual number of cells, or 0 if that is one."""
    widths = [len(cells) for _, cells in rows if filled_width(cells)]
    width = usual(count for count in widths if count > 1)
    return widths.count(width) / len(widths) if width else 0.0


def _first_line(lines: list[str]) -> str:
    return next((line.strip().strip('"') for line in lines if line.strip()), "")


def _find_delimiter(lines: list[str], column_names: list[str] | None, is_txt: bool) -> str:
    first = _first_line(lines)
    if name_key(first) in TEXT_NAMES or (column_names and len(column_names) == 1 and "\t" not in first):
        return _NO_DELIMITER

    def merit(delimiter: str) -> tuple[bool, float]:
        sample = _sample(lines, delimiter)
        header = find_header(sample, column_names)
        names_text = bool(header.line) and len(header.names) > 1 and bool(TEXT_NAMES & {*map(name_key, header.names)})
        split = [len(cells) > 1 for _, cells in sample if filled_width(cells)]
        # Rows of uneven width still make a table if all of them hold a tab.
        return names_text, 1.0 if delimiter == "\t" and split and all(split) else _evenness(sample)

    merits = {delimiter: merit(delimiter) for delimiter in _DELIMITERS}
    best = max(merits, key=merits.__getitem__)
    names_text, evenness = merits[best]
    # Plain sentences often have one comma each, so without a telling header most rows must agree.
    enough = 0.0 if column_names else 0.95 if is_txt and best != "\t" else 0.5 if best in first else 0.6
    return best if names_text or evenness > enough else _NO_DELIMITER


def _settle_quoting(path: Path, source: Source, quoted: _Dialect, header: Header, ragged: bool) -> _Dialect:
    """Tries the whole file, since one stray quote anywhere would merge the rows after it."""

    def fit(dialect: _Dialect) -> _Fit:
        result, width, last = _Fit(), len(header.names), 0
        with open_text(path, source.encoding) as file:
            try:
                # The added line shows where the last row ends.
                for line, cells in _rows(_with_last_line(lines_of(file, path)), dialect):
                    result.spans_lines |= line > last + 1
                    last = line
                    if line > header.line and (filled := filled_width(cells)):
                        result.rows += 1
                        result.misfits += len(cells) < (min(width, 2) if ragged else width) or (
                            filled > width and not ragged
                        )
            except _BrokenRowError as error:
                result.broken = error
        return result

    as_csv, tabs = fit(quoted), quoted.delimiter == "\t"
    if not as_csv.broken and not as_csv.misfits and not (tabs and as_csv.spans_lines):
        return quoted
    others = [replace(quoted, quoted=False)] if tabs else [replace(quoted, spaced=True), replace(quoted, quoted=False)]
    # A row that is short either way does not speak for merging others.
    tolerated = as_csv.misfits if tabs and not as_csv.broken else 0
    for dialect in others:
        other = fit(dialect)
        # Unquoted reading must mend something, not just split a quoted delimiter into a missing cell.
        mends = dialect.quoted or as_csv.broken or other.rows > as_csv.rows
        if mends and not other.broken and other.misfits <= tolerated:
            return dialect
    if as_csv.broken:
        raise as_csv.broken
    return quoted


def _with_last_line(lines: Iterable[str]) -> Iterator[str]:
    yield from lines
    yield "\n"
