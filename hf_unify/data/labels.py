"""From label cells to targets. Each distinct cell is read once, however many rows hold it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..modeling.cells import Cell, is_blank, label_key, parse_number, parse_truth, spelling
from ..modeling.errors import UsageError
from ..modeling.kinds import sentence_kind_of
from ..modeling.task import Task
from .names import name_key
from .rows import Rows

# How R, pandas, databases and spreadsheets write a gap. Among words they may be labels; among numbers they are not.
_GAP_MARKS = {"na", "n/a", "nan", "<na>", "null", "none", "\\n", "-", "?"}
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

    @property
    def counts(self) -> dict[Cell, int]:
        counts = np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:].tolist()
        return {cell: count for cell, count in zip(self.cells, counts, strict=True) if count}

    def targets(self, task: Task) -> list[Any]:
        """The target for each of `cells`."""
        kind, targets = sentence_kind_of(task), []
        for code, cell in enumerate(self.cells):
            try:
                targets.append(kind.read_label(cell))
            except UsageError as error:
                raise UsageError(f"{self.rows.place_of(int(np.argmax(self.codes == code)))}: {error}") from None
        return targets


def read_label_cells(rows: Rows, columns: list[str], task: Task) -> LabelCells:
    index: dict[Cell, int] = {}
    codes = np.full(len(rows), -1)
    for start, batch in rows.batches(columns) if columns else ():
        values = [_hashable_cells(batch[name], rows, name) for name in columns]
        cells = values[0] if len(columns) == 1 else zip(*values, strict=True)
        codes[start : start + len(batch)] = [index.setdefault(cell, len(index)) for cell in cells]
    found = LabelCells(rows, columns, list(index), codes)
    if len(columns) > 1:
        names = task.labels if len(task.labels or []) == len(columns) and not _knows(task, columns) else columns
        return _translated(found, [_marked(found, code, names or []) for code in range(len(index))], columns)
    if columns and (names := rows.class_names(columns[0])):
        # Where the task calls the classes something else, their numbers are what the two have in common.
        by_name = task.labels is None or _knows(task, names)
        return _translated(found, [_class_name(cell, names, by_name) for cell in found.cells], names)
    if _ends_in_total(found):
        total = found.cells[found.codes[-1]]
        found = _translated(found, [None if cell == total else cell for cell in found.cells])
    gaps = _gap_keys(found.cells, task)
    return _translated(
        found, [None if is_blank(cell) or (gaps and label_key(cell) in gaps) else cell for cell in found.cells]
    )


def _hashable_cells(column: pa.ChunkedArray, rows: Rows, name: str) -> list[Cell]:
    cells = column.to_pylist()
    if pa.types.is_float32(column.type):
        # Through text, 3.8 stays 3.8 and does not become 3.799999952316284.
        cells = column.cast(pa.string()).cast(pa.float64()).to_pylist()
    if not pa.types.is_nested(column.type):
        return [cell if cell == cell else None for cell in cells]
    if not hasattr(column.type, "value_type") or pa.types.is_nested(column.type.value_type):
        raise UsageError(f"In {rows.place}, {name!r} holds nested records, not labels. Correct label_column or kind.")
    return [None if cell is None else tuple(cell) for cell in cells]


def _knows(task: Task, names: list[str]) -> bool:
    return bool({label_key(label) for label in task.labels or []} & {label_key(name) for name in names})


def _marked(found: LabelCells, code: int, names: list[str]) -> Cell:
    """The labels whose columns say yes, or None if all are blank."""
    marks = found.cells[code]
    if all(is_blank(mark) for mark in marks):
        return None
    truths = [False if is_blank(mark) else label_key(mark) == "x" or parse_truth(mark) for mark in marks]
    if None in truths:
        at = truths.index(None)
        raise UsageError(
            f"{found.rows.place_of(int(np.argmax(found.codes == code)))}: {found.columns[at]!r} holds "
            f"{spelling(marks[at])[:80]!r}, but a column for one label takes 0 or 1. Correct the row or label_column."
        )
    return tuple(name for name, truth in zip(names, truths, strict=True) if truth)


def _class_name(cell: Cell, names: list[str], by_name: bool) -> Cell:
    if isinstance(cell, tuple):
        return tuple(_class_name(part, names, by_name) for part in cell)
    return None if cell is None or cell < 0 else names[cell] if by_name and cell < len(names) else cell


def _gap_keys(cells: list[Cell], task: Task) -> set[str]:
    """The spellings of "no label" among these cells."""
    known = {label_key(label) for label in (*(task.labels or []), *(task.label_values or []))}
    keys = {label_key(cell) for cell in cells if not is_blank(cell)}
    words = {key for key in keys if parse_number(key) is None} - {"true", "false"}
    numbers, errors = keys - words, words & _SPREADSHEET_ERRORS
    if numbers == {"-1"} and not words and "-1" not in known:  # The Hub's mark for a split whose labels are secret.
        return numbers
    return (words if numbers and words - errors <= _GAP_MARKS else errors) - known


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
