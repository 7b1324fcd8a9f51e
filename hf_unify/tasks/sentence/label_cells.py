"""From label cells to targets. Each distinct cell is read once, however many rows hold it."""

import json
import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...data.names import name_key
from ...data.rows import Rows
from ...data.values import typed_value
from ...modeling.errors import UsageError, listing
from ...modeling.kinds.cells import Cell, is_blank, label_key, parse_number, parse_truth, spelling
from ...modeling.kinds.table import sentence_kind_of
from ...modeling.task import Task
from .vectors import Vectors, find_vectors, with_gaps

# How R, pandas, databases and spreadsheets write a gap. Among words they may be labels; among numbers they are not.
_GAP_MARKS = {"na", "n/a", "nan", "<na>", "null", "none", "\\n", "-", "?"}
_MARKS = re.compile(r"\s*[01]([,;| ] ?[01])+\s*")
_DASHES = {"-", "--", "\N{EN DASH}", "\N{EM DASH}"}
_SPREADSHEET_ERRORS = {"#n/a", "#div/0!", "#name?", "#num!", "#ref!", "#value!"}
_TOTAL_NAMES = {"total", "totals", "grandtotal", "sum"}


@dataclass
class LabelCells:
    """The distinct label cells of some rows. `codes` holds each row's index among them, or -1 for no label."""

    rows: Rows
    columns: list[str]
    cells: list[Cell]
    codes: np.ndarray
    # The labels, where the data itself lists them in an order.
    names: list[str] | None = None
    # Where the cells are probabilities: (rows, names).
    soft: np.ndarray | None = None

    @property
    def counts(self) -> dict[Cell, int]:
        counts = np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:].tolist()
        return {cell: count for cell, count in zip(self.cells, counts, strict=True) if count}

    def place_of(self, code: int) -> str:
        return self.rows.place_of(int(np.argmax(self.codes == code)))

    def targets(self, task: Task) -> list[Any]:
        """The target for each of `cells`."""
        kind, targets = sentence_kind_of(task), []
        for code, cell in enumerate(self.cells):
            try:
                targets.append(kind.read_label(cell))
            except UsageError as error:
                raise UsageError(f"{self.place_of(code)}: {error}") from None
        return targets


def read_label_cells(rows: Rows, columns: list[str], task: Task) -> LabelCells:
    index: dict[Cell, int] = {}
    codes = np.full(len(rows), -1)
    for start, batch in rows.batches(columns) if columns else ():
        values = [_hashable_cells(batch[name]) for name in columns]
        cells = values[0] if len(columns) == 1 else zip(*values, strict=True)
        codes[start : start + len(batch)] = [index.setdefault(cell, len(index)) for cell in cells]
    found = LabelCells(rows, columns, list(index), codes)
    if len(columns) > 1:
        names = task.labels if len(task.labels or []) == len(columns) and not _knows(task, columns) else columns
        marks = with_gaps(np.array([_marks(found, code) for code in range(len(index))], dtype=np.float32))
        vectors = Vectors(list(names or []), marks)
        found = replace(
            _from_vectors(found, vectors, task.kind or (None if vectors.is_soft else "multi_label")), names=columns
        )
    else:
        found = _one_column(_typed(found, task), task)
    return found if task.kind in (None, "multi_label") else _one_label_each(found)


def _typed(found: LabelCells, task: Task) -> LabelCells:
    """Each cell as the value that it stands for. A known label is a label, whatever it looks like."""
    known, values = {label_key(label) for label in (*(task.labels or ()), task.unknown_label or "")}, []
    for code, cell in enumerate(found.cells):
        try:
            is_known = isinstance(cell, str) and task.kind is not None and label_key(cell) in known
            value = cell if is_known else typed_value(cell)
            values.append(None if is_blank(value) else _with_decimal_point(value, task.decimal_mark))
        except UsageError as error:
            raise UsageError(f"{found.place_of(code)}: {error}") from None
    filled = [value for value in values if value is not None]
    if task.kind in (None, "multi_label") and all(isinstance(one, str) and _MARKS.fullmatch(one) for one in filled):
        marks = [value and tuple(re.findall("[01]", value)) for value in values]
        values = marks if len({len(one) for one in marks if one}) == 1 else values
    elif lists := [value for value in filled if isinstance(value, tuple)]:
        if all(parse_number(part) is not None or isinstance(part, bool) for parts in lists for part in parts):
            gaps = {*_GAP_MARKS, *_SPREADSHEET_ERRORS, *_DASHES, "-1"} - known
            values = [None if not isinstance(one, tuple) and label_key(one) in gaps else one for one in values]
        elif task.label_separator is None:
            # Where several labels come as a list, a text is one label, commas and all.
            values = [(value,) if isinstance(value, str) else value for value in values]
    return _translated(found, values)


def _with_decimal_point(cell: Cell, decimal_mark: str | None) -> Cell:
    if decimal_mark is None or not isinstance(cell, str):
        return cell
    other = "." if decimal_mark == "," else ","
    number = parse_number(cell.replace(other, ""))
    if (
        number is not None
        and other in cell
        and not re.fullmatch(rf"\s*-?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{decimal_mark}]\d*)?\s*", cell)
    ):
        raise UsageError(
            f"The {other!r} in {cell!r} marks no thousands, and decimal_mark is {decimal_mark!r}. Correct the row."
        )
    return cell if number is None else number


def _from_vectors(found: LabelCells, vectors: Vectors, kind: str | None) -> LabelCells:
    soft = np.vstack([vectors.numbers, vectors.numbers[:1]])[found.codes] if vectors.is_soft else None
    return replace(_translated(found, vectors.label_cells(kind), vectors.names), soft=soft)


def _one_label_each(found: LabelCells) -> LabelCells:
    for code, cell in enumerate(found.cells):
        if isinstance(cell, tuple) and len(cell) > 1:
            raise UsageError(
                f"{found.place_of(code)} has the labels {listing(cell, 4)}, and this kind of task takes one. "
                "Correct the row, or set kind: multi_label."
            )
    single = [(cell[0] if cell else None) if isinstance(cell, tuple) else cell for cell in found.cells]
    return replace(_translated(found, single), names=found.names)


def _refuse_tags(found: LabelCells) -> None:
    """A row's labels do not repeat, and its words' tags do. `find_vectors` tells bare numbers from marks."""
    lists = [cell for cell in found.cells if isinstance(cell, tuple)]
    are_named = lists and (
        found.rows.class_names(found.columns[0])
        or any(isinstance(part, str) and parse_number(part) is None for cell in lists for part in cell)
    )
    if are_named and sum(len(set(cell)) < len(cell) for cell in lists) > len(lists) / 2:
        raise UsageError(
            f"In {found.rows.place}, {found.columns[0]!r} seems to hold a tag for each word. For that, set kind: "
            "tagging. If these are a row's labels, list each once."
        )


def _one_column(found: LabelCells, task: Task) -> LabelCells:
    rows, columns = found.rows, found.columns
    _refuse_tags(found)
    if columns and (names := rows.class_names(columns[0])):
        # Where the task calls the classes something else, their numbers are what the two have in common.
        by_name = task.labels is None or _knows(task, names)
        return _translated(found, [_class_name(cell, names, by_name) for cell in found.cells], names)
    try:
        vectors = find_vectors(found.cells, task)
    except UsageError as error:
        raise UsageError(f"In {listing(columns)} of {rows.place}: {error}") from None
    if vectors is not None:
        return _from_vectors(found, vectors, task.kind)
    if _ends_in_total(found):
        total = found.cells[found.codes[-1]]
        found = _translated(found, [None if cell == total else cell for cell in found.cells])
    gaps = _gap_keys(found.cells, task)
    return _translated(found, [None if gaps and label_key(cell) in gaps else cell for cell in found.cells])


def _hashable_cells(column: pa.ChunkedArray) -> list[Cell]:
    cells = column.to_pylist()
    if pa.types.is_float32(column.type):
        # Through text, 3.8 stays 3.8 and does not become 3.799999952316284.
        cells = column.cast(pa.string()).cast(pa.float64()).to_pylist()
    if not pa.types.is_nested(column.type):
        return [cell if cell == cell else None for cell in cells]
    return [None if cell is None else json.dumps(cell, default=str) for cell in cells]


def _knows(task: Task, names: list[str]) -> bool:
    return bool({label_key(label) for label in task.labels or []} & {label_key(name) for name in names})


def _marks(found: LabelCells, code: int) -> list[float]:
    """A row's number in each label's column, or NaN if all are blank."""
    cells = found.cells[code]
    if all(map(is_blank, cells)):
        return [math.nan] * len(cells)
    marks = []
    for name, cell in zip(found.columns, cells, strict=True):
        number = 0.0 if is_blank(cell) else 1.0 if label_key(cell) == "x" else parse_number(cell)
        mark = parse_truth(cell) if number is None else number
        if mark is None or not (0 <= mark <= 1 or mark == -1):
            raise UsageError(
                f"{found.place_of(code)}: {name!r} holds {spelling(cell)[:80]!r}, but a column for one label takes "
                "0, 1 or a probability. Correct the row or label_column."
            )
        marks.append(float(mark))
    return marks


def _class_name(cell: Cell, names: list[str], by_name: bool) -> Cell:
    if isinstance(cell, tuple):
        return tuple(_class_name(part, names, by_name) for part in cell)
    return None if cell is None or cell < 0 else names[cell] if by_name and cell < len(names) else cell


def _gap_keys(cells: list[Cell], task: Task) -> set[str]:
    """The spellings of "no label" among these cells."""
    known = {label_key(label) for label in (*(task.labels or []), *(task.label_values or []), task.unknown_label or "")}
    keys = {label_key(cell) for cell in cells if not is_blank(cell)}
    words = {key for key in keys if parse_number(key) is None} - {"true", "false"}
    numbers, errors = keys - words, words & _SPREADSHEET_ERRORS
    if numbers == {"-1"} and not words and "-1" not in known:  # The Hub's mark for a split whose labels are secret.
        return numbers
    # Beside a plus, a dash is a minus.
    dashes = set() if "+" in words else words & _DASHES
    return (words if numbers and words - errors - dashes <= _GAP_MARKS else errors | dashes) - known


def _ends_in_total(found: LabelCells) -> bool:
    """Whether the last row is a spreadsheet's sum of the labels above it."""
    last = found.rows.table.slice(len(found.rows) - 1).to_pylist()[0]
    if found.codes[-1] < 0 or not any(name_key(cell).strip(":") in _TOTAL_NAMES for cell in last.values()):
        return False
    total = parse_number(found.cells[found.codes[-1]]) or 0.0
    everything = sum((parse_number(cell) or 0.0) * count for cell, count in found.counts.items())
    return total > 1 and math.isclose(everything, 2 * total, rel_tol=1e-3)


def _translated(found: LabelCells, cells: list[Cell], names: list[str] | None = None) -> LabelCells:
    """`found` with each cell replaced, where None stands for no label."""
    index: dict[Cell, int] = {}
    codes = [-1 if cell is None else index.setdefault(cell, len(index)) for cell in cells]
    return replace(found, cells=list(index), codes=np.array([*codes, -1])[found.codes], names=names)
