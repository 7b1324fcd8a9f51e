"""From label cells to a task's kind and targets. Each distinct cell is read once, however many rows hold it."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..modeling.cells import Cell, is_blank, label_key, parse_number, parse_truth, spelling, split_labels
from ..modeling.errors import UsageError
from ..modeling.kind import LabelledKind
from ..modeling.kinds import kind_of, sentence_kind_of
from ..modeling.task import Task
from .names import LABEL_NAMES, SCORE_NAMES, is_id_name, name_key
from .rows import Rows

# How R, pandas, databases and spreadsheets write a gap. Among words they may be labels; among numbers they are not.
_GAP_MARKS = {"na", "n/a", "#n/a", "nan", "<na>", "null", "none", "\\n", "-", "?"}
# Above this many, whole numbers are as likely to be scores as classes.
_MAX_EVIDENT_CLASSES = 20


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
    gaps = _gap_keys(found.cells, task)
    return _translated(
        found, [None if is_blank(cell) or (gaps and label_key(cell) in gaps) else cell for cell in index]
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
    numbers = keys - words
    if numbers == {"-1"} and not words and "-1" not in known:  # The Hub's mark for a split whose labels are secret.
        return numbers
    return words - known if numbers and words <= _GAP_MARKS else set()


def _translated(found: LabelCells, cells: list[Cell], names: list[str] | None = None) -> LabelCells:
    """`found` with each cell replaced, where None stands for no label."""
    index: dict[Cell, int] = {}
    codes = [-1 if cell is None else index.setdefault(cell, len(index)) for cell in cells]
    return replace(found, cells=list(index), codes=np.array([*codes, -1])[found.codes], names=names)


def settle_labels(task: Task, main: LabelCells, validation: LabelCells | None) -> Task:
    """The task with its kind, and its labels or range. `main` is the split that they come from."""
    counts = main.counts
    try:
        task = replace(task, kind=task.kind or _infer_kind(task, main, counts))
        if isinstance(kind_of(task), LabelledKind) and task.labels is None:
            task = replace(task, labels=main.names)
            if main.names is None and task.kind != "multi_label":
                _refuse_ids(main, counts)
        if len(main.columns) > 1 and task.kind != "multi_label":
            raise UsageError("Several label columns need kind: multi_label. Otherwise make each a task of its own.")
        # Weights by class read every cell, and this way a bad one is reported with its row.
        unweighted = kind_of(replace(task, class_weight=None)).settle(counts, validation.counts if validation else {})
    except UsageError as error:
        raise UsageError(f"Task {task.name!r}, {main.rows.place}: {error}") from None
    if task.class_weight is None:
        return unweighted
    main.targets(unweighted)
    return kind_of(replace(unweighted, class_weight=task.class_weight)).settle(counts, {})


def _refuse_ids(main: LabelCells, counts: dict[Cell, int]) -> None:
    rows = sum(counts.values())
    if main.columns and len(counts) > 0.9 * rows and (rows >= 20 or is_id_name(main.columns[0])):
        raise UsageError(
            f"{main.columns[0]!r} has {len(counts):,} different values in {rows:,} rows, so it looks like an id or a "
            "text, not a label. Correct label_column, or set kind: regression if these are scores."
        )


def _infer_kind(task: Task, main: LabelCells, counts: dict[Cell, int]) -> str:
    if task.range is not None:
        return "regression"
    if any(isinstance(cell, tuple) or (isinstance(cell, str) and _is_bracketed(cell)) for cell in counts):
        return "multi_label"
    keys = {label_key(cell) for cell in counts}
    if main.names is None and task.labels is None:
        numbers = {cell: number for cell in counts if (number := parse_number(cell)) is not None}
        if not _lists_labels(keys, surely=True) and sum(counts[cell] for cell in numbers) > sum(counts.values()) / 2:
            if _are_scores(main, counts, keys, list(numbers.values())):
                return "regression"
            if len(keys) > 2:
                return "classification"
    listed = {label_key(label) for label in task.labels or main.names or []}
    if _lists_labels(keys - listed, surely=False, known=listed):
        return "multi_label"
    keys = {label_key(value) for value in task.label_values or []} or listed or keys
    is_binary = {parse_truth(key) for key in keys} == {False, True} and not {"0", "-1"} <= keys
    return "binary" if is_binary and len(listed) in (0, 2) else "classification"


def _is_bracketed(cell: str) -> bool:
    return cell.strip().startswith("[") and cell.strip().endswith("]")


def _lists_labels(keys: set[str], surely: bool, known: set[str] | None = None) -> bool:
    """Whether some cells list labels that others hold alone. `surely` sets aside what could be a decimal comma."""
    lists = [
        parts
        for key in keys
        if not (surely and parse_number(key) is not None)
        and len(parts := [label_key(part) for part in split_labels(key)]) > 1
    ]
    if any(part in keys or part in (known or ()) for parts in lists for part in parts):
        return True
    shared = Counter(part for parts in lists for part in set(parts))
    if not surely and any(count > 1 for count in shared.values()):
        raise UsageError(
            f"A cell such as {', '.join(min(lists))[:80]!r} could be one label or several. "
            "Set kind: classification or kind: multi_label."
        )
    return False


def _are_scores(main: LabelCells, counts: dict[Cell, int], keys: set[str], numbers: list[float]) -> bool:
    pairs = [key.split(",") for key in keys if "," in key]
    if pairs and all(first != second and {first, second} <= keys for first, second in pairs):
        raise UsageError(
            f"{','.join(min(pairs))!r} could be a score or two labels. Set kind: regression or kind: multi_label."
        )
    if pairs or not all(number.is_integer() for number in numbers):
        return True
    if len(keys) <= _MAX_EVIDENT_CLASSES:
        return False
    name = name_key(main.columns[0])
    if name in SCORE_NAMES:
        return True
    _refuse_ids(main, counts)
    if name not in LABEL_NAMES or max(numbers) - min(numbers) >= 2 * len(keys):
        raise UsageError(
            f"The {len(keys):,} whole numbers in {main.columns[0]!r} could be classes or scores. "
            "Set kind: classification or kind: regression."
        )
    return False
