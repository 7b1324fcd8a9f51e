"""From rows of cells, as in a CSV file or a sheet, to tables: finds the header and accounts for every other row."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import batched, chain

import pyarrow as pa

from ...modeling.errors import UsageError
from ..names import LABEL_NAMES, TEXT_NAMES, distinct_names, is_id_name, name_key
from ..tally import LINE, Tally

# A row's number and its cells.
Row = tuple[int, list[str]]

# The metadata of a table whose names are the cells of a row, which could as well be its first row of data.
NAMED_BY_A_ROW = {b"names": b"from a row"}
SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 20


@dataclass
class Header:
    names: list[str]
    # The header's row and cells; 0 and none where the names come from elsewhere.
    line: int
    cells: list[str]


def filled_width(cells: list[str]) -> int:
    """The number of cells up to the last that is not blank."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def usual(widths: Iterable[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def find_header(sample: list[Row], column_names: list[str] | None) -> Header:
    rows = [(line, cells) for line, cells in sample if filled_width(cells)]
    if not rows or (column_names and not _spells_names(rows[0][1], column_names)):
        return Header(distinct_names(column_names or []), 0, [])
    top = [(line, cells, {name_key(cell) for cell in cells}) for line, cells in rows[:_MAX_TITLE_ROWS]]
    width = usual(filled_width(cells) for _, cells in rows)
    # A title is narrower than the table. Well-known names settle the cases in which it is not.
    line, cells = next(
        chain(
            ((line, cells) for line, cells, keys in top if keys & TEXT_NAMES and keys & LABEL_NAMES),
            (
                (line, cells)
                for line, cells, keys in top
                if filled_width(cells) >= width or (len(cells) >= width and keys & TEXT_NAMES)
            ),
            rows,
        )
    )
    used = max(filled_width(below) for number, below in rows if number >= line)
    return Header(distinct_names(cells[:used]), line, cells)


def _spells_names(cells: list[str], column_names: list[str]) -> bool:
    """Whether a first row is a header after all, as when only some of a task's files lack one."""
    keys = {name_key(name) for name in column_names}
    named = sum(name_key(cell) in keys for cell in cells)
    return named >= 2 or (named == 1 and all(name_key(cell) in keys or is_id_name(cell) for cell in cells))


def grid_tables(
    rows: Iterator[Row], header: Header, place: str, tally: Tally, batch_size: int, ragged: bool = False
) -> Iterator[pa.Table]:
    """The rows below the header, as text. `ragged` lets a row have cells beyond the named ones."""
    if not header.names:
        raise UsageError(f"{place} is empty. It needs a header and a row for each text.")
    body = _body(rows, header, place, tally, ragged)
    schema = pa.schema([*((name, pa.string()) for name in header.names), (LINE, pa.int64())])
    schema = schema.with_metadata(NAMED_BY_A_ROW) if header.line else schema
    yield schema.empty_table()
    for batch in batched(body, batch_size, strict=False):
        lines, cells = zip(*batch, strict=True)
        yield pa.table([*zip(*cells, strict=True), lines], schema=schema)


def _body(rows: Iterator[Row], header: Header, place: str, tally: Tally, ragged: bool) -> Iterator[Row]:
    width = len(header.names)
    blank_lines: list[int] = []
    for line, cells in rows:
        filled = filled_width(cells)
        if line <= header.line:
            tally.add("title_rows", line, bool(filled) and line < header.line)
        elif not filled and width > 1:
            tally.add("empty_rows", line)
        elif not filled and not cells:
            blank_lines.append(line)
        elif width > 1 and cells == header.cells:
            tally.add("repeated_headers", line)
        else:
            if blank_lines:
                # In a single column, a blank line between texts is an empty text: predictions must stay aligned.
                yield from ((blank, [""]) for blank in blank_lines)
                blank_lines = []
            if filled > width:
                if not ragged:
                    raise UsageError(
                        f"{place}, {tally.unit} {line} has {filled} cells, but there are {width} columns. "
                        'Put "quotes" around a text that holds the delimiter, name every column, or set delimiter.'
                    )
                tally.add("long_rows", line)
            elif len(cells) < width:
                tally.add("short_rows", line)
            yield line, cells if len(cells) == width else (cells + [""] * width)[:width]
    for line in blank_lines:
        tally.add("empty_rows", line)
