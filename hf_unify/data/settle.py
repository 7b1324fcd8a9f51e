"""Works out a task's kind, and its labels or range, from its label cells."""

from collections import Counter
from dataclasses import replace

import numpy as np

from ..modeling.cells import Cell, are_yes_and_no, label_key, parse_number, parse_truth, spelling, split_labels
from ..modeling.errors import UsageError
from ..modeling.kind import LabelledKind
from ..modeling.kinds import kind_of
from ..modeling.task import Task
from .labels import LabelCells
from .names import LABEL_NAMES, SCORE_NAMES, is_id_name, name_key

# Above this many, whole numbers are as likely to be scores as classes.
_MAX_EVIDENT_CLASSES = 20


def settle_labels(task: Task, main: LabelCells, validation: LabelCells | None) -> Task:
    """The task with its kind, and its labels or range. `main` is the split that they come from."""
    counts = main.counts
    try:
        if main.columns and is_id_name(main.columns[0]):
            _refuse_ids(main, counts)
        task = replace(task, kind=task.kind or _infer_kind(task, main, counts))
        if isinstance(kind_of(task), LabelledKind) and task.labels is None:
            task = replace(task, labels=main.names)
            if main.names is None and task.kind != "multi_label":
                _refuse_ids(main, counts)
                _refuse_stray_word(main, counts)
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


def refuse_scores_outside_range(task: Task, training: LabelCells) -> None:
    """A range that was set is a check on the training rows. Other rows are scored, whatever their score."""
    if task.range is None or task.bounded is False or task.kind not in (None, "regression"):
        return
    low, high = task.range
    for code, score in enumerate(training.targets(replace(task, kind="regression"))):
        if not low <= score <= high:
            raise UsageError(
                f"{training.rows.place_of(int(np.argmax(training.codes == code)))}: The score "
                f"{spelling(training.cells[code])} is outside the range [{low:g}, {high:g}]. "
                "Correct the row, or widen range."
            )


def _refuse_ids(main: LabelCells, counts: dict[Cell, int]) -> None:
    rows = sum(counts.values())
    if main.columns and len(counts) > 0.9 * rows and (rows >= 20 or is_id_name(main.columns[0])):
        raise UsageError(
            f"{main.columns[0]!r} has {len(counts):,} different values in {rows:,} rows, so it looks like an id or a "
            "text, not a label. Correct label_column, or set kind: regression if these are scores."
        )


def _refuse_stray_word(main: LabelCells, counts: dict[Cell, int]) -> None:
    """One word among numbered classes is a slip more often than a class."""
    words = [cell for cell in counts if parse_number(cell) is None and parse_truth(cell) is None]
    if len(words) == 1 and counts[words[0]] == 1 and len(counts) > 2:
        line = main.rows.line(int(np.argmax(main.codes == main.cells.index(words[0]))))
        raise UsageError(
            f"The label {spelling(words[0])[:80]!r} ({main.rows.tally.unit} {line}) is unlike all others. "
            "Correct the row, or set labels if it is a class."
        )


def _infer_kind(task: Task, main: LabelCells, counts: dict[Cell, int]) -> str:
    if task.range is not None:
        return "regression"
    if any(isinstance(cell, tuple) or (isinstance(cell, str) and _is_bracketed(cell)) for cell in counts):
        return "multi_label"
    keys = {label_key(cell) for cell in counts}
    if main.names is None and task.labels is None:
        numbers = {cell: number for cell in counts if (number := parse_number(cell)) is not None}
        # A cell that reads as a number may hold a decimal comma, so it does not show a list.
        has_lists = _lists_labels(_lists_in(keys - {label_key(cell) for cell in numbers}), keys)
        if not has_lists and sum(counts[cell] for cell in numbers) > sum(counts.values()) / 2:
            if _are_scores(main, counts, keys, list(numbers.values())):
                return "regression"
            if len(keys) > 2:
                return "classification"
    listed = {label_key(label) for label in task.labels or main.names or []}
    lists = _lists_in(keys - listed)
    if _lists_labels(lists, keys | listed):
        return "multi_label"
    if max(Counter(part for parts in lists for part in parts).values(), default=0) > 1:
        _refuse_ids(main, counts)
        raise UsageError(
            f"A cell such as {', '.join(min(map(sorted, lists)))[:80]!r} could be one label or several. "
            "Set kind: classification or kind: multi_label."
        )
    keys = {label_key(value) for value in task.label_values or []} or listed or keys
    return "binary" if are_yes_and_no(keys) and len(listed) in (0, 2) else "classification"


def _is_bracketed(cell: str) -> bool:
    return cell.strip().startswith("[") and cell.strip().endswith("]")


def _lists_in(keys: set[str]) -> list[set[str]]:
    return [{label_key(part) for part in parts} for key in keys if len(parts := split_labels(key)) > 1]


def _lists_labels(lists: list[set[str]], alone: set[str]) -> bool:
    """Whether some cells list labels that other cells hold alone."""
    return any(not parts.isdisjoint(alone) for parts in lists)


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
