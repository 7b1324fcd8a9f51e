"""Excel workbooks."""

import datetime
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from ...modeling.errors import UsageError, listing
from ..names import TEXT_NAMES, name_key
from ..source import Source
from ..tally import Tally
from .files import MAX_DOCUMENT_LENGTH, open_bytes
from .grid import SAMPLE_ROWS, Row, filled_width, find_header, grid_tables


def read_workbook(path: Path, source: Source, tally: Tally, batch_size: int) -> Iterator[pa.Table]:
    from openpyxl import load_workbook

    tally.options = ["column_names", "sheet"]
    with open_bytes(path) as file:
        try:
            # These are read whole.
            if (
                sum(
                    part.file_size
                    for part in ZipFile(file).infolist()
                    if "worksheets/" not in part.filename and part.filename.endswith(".xml")
                )
                > MAX_DOCUMENT_LENGTH
            ):
                raise _too_much_text(str(path))
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # They are about styles.
                book = load_workbook(file, read_only=True, data_only=True)
        except UsageError:
            raise
        except BadZipFile, KeyError, ValueError, OSError:
            raise UsageError(f"{path} is not a whole .xlsx workbook. Unzip it, or save it as .xlsx or CSV.") from None
        with closing(book):
            sheet = _choose_sheet(book.worksheets, source.sheet, path)
            if len(book.worksheets) > 1:
                tally.remarks.append(f"the sheet {sheet.title!r} is read")
            header = find_header(_sample(sheet), source.column_names)
            # A sheet stores no blank cells at the end of a row, and a remark beside the table shifts nothing.
            width = len(header.names)
            rows = ((line, (cells + [""] * width)[:width] if cells else []) for line, cells in _rows(sheet))
            yield from grid_tables(rows, header, str(path), tally, batch_size)


def _too_much_text(place: str) -> UsageError:
    return UsageError(f"{place} has over {MAX_DOCUMENT_LENGTH:,} characters, the limit for xlsx. Save it as CSV.")


def _choose_sheet(sheets: list[Any], wanted: str | int | None, path: Path) -> Any:
    if wanted is not None:
        named = [sheet for sheet in sheets if name_key(sheet.title) == name_key(wanted)]
        numbered = [sheet for number, sheet in enumerate(sheets, 1) if str(number) == str(wanted)]
        if not named + numbered:
            raise UsageError(f"{path} has no sheet {wanted!r}. Set sheet to one of {listing(s.title for s in sheets)}.")
        return (named + numbered)[0]
    samples = {sheet: _sample(sheet) for sheet in sheets if sheet.sheet_state == "visible"}
    filled = [sheet for sheet, sample in samples.items() if any(cells for _, cells in sample)]
    headers = {sheet: find_header(samples[sheet], None).names for sheet in filled}
    tables = [sheet for sheet, names in headers.items() if len(names) > 1 or TEXT_NAMES & {*map(name_key, names)}]
    candidates = tables or filled or sheets[:1]
    if len(candidates) > 1:
        raise UsageError(f"{path} has tables on the sheets {listing(s.title for s in candidates)}. Set sheet to one.")
    return candidates[0]


def _sample(sheet: Any) -> list[Row]:
    rows = list(islice(_rows(sheet), SAMPLE_ROWS))
    width = max((len(cells) for _, cells in rows), default=0)
    return [(line, cells + [""] * (width - len(cells)) if cells else []) for line, cells in rows]


def _rows(sheet: Any) -> Iterator[Row]:
    # Some programs write a wrong size, which would cut the sheet short.
    sheet.reset_dimensions()
    characters = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        # A workbook stores a text once, however many cells repeat it.
        characters += sum(len(value) for value in values if isinstance(value, str))
        if characters > MAX_DOCUMENT_LENGTH:
            raise _too_much_text(f"The sheet {sheet.title!r}")
        cells = [_text(value) for value in values]
        yield line, cells[: filled_width(cells)]


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value.replace("_x000D_", "\r")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        # Excel keeps 15 digits; the rest is noise from its arithmetic.
        return f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
