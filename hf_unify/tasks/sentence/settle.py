"""Works out a task's kind, and its labels or range, from its label cells."""

import re
from dataclasses import replace

import numpy as np

from ...data.names import LABEL_NAMES, SCORE_NAMES, is_id_name, name_key
from ...modeling.errors import UsageError, listing
from ...modeling.kinds.cells import Cell, are_yes_and_no, label_key, parse_number, parse_truth, spelling
from ...modeling.kinds.sentence.labelled import LabelledKind
from ...modeling.kinds.sentence.single_label import stated_yes
from ...modeling.kinds.table import kind_of
from ...modeling.task import Task
from .label_cells import LabelCells
from .separators import find_separator

# Above this many, whole numbers are as likely to be scores as classes.
_MAX_EVIDENT_CLASSES = 20
_PADDED_CODE = re.compile(r"0\d+\.\d+")
_GROUPED = {mark: re.compile(rf"-?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
# A scale that only a few scores are drawn from has no more steps than this.
_MOST_STEPS = 200
# With fewer rows, a label may be on all of them by chance.
_ROWS_THAT_TELL = 20


def settle_labels(task: Task, main: LabelCells) -> Task:
    """The task with its kind, and its labels or range. `main` is the split that they come from."""
    counts = main.counts
    try:
        if main.columns and is_id_name(main.columns[0]):
            _refuse_ids(main, counts)
        if task.kind in (None, "regression") and task.label_separator is None:
            _refuse_unclear_marks(task, list(counts))
        task = _with_kind(task, main, counts)
        if isinstance(kind_of(task), LabelledKind) and task.labels is None:
            # A binary task lists its no first, in whatever order the data has them.
            is_reversed = task.kind == "binary" and len(main.names or ()) == 2 and stated_yes(main.names or []) == 0
            task = replace(task, labels=(main.names or [])[::-1] if is_reversed else main.names)
            if main.names is None and task.kind != "multi_label":
                _refuse_ids(main, counts)
                _refuse_stray_word(main, {cell: count for cell, count in counts.items() if cell != task.unknown_label})
        if len(main.columns) > 1 and not isinstance(kind_of(task), LabelledKind):
            raise UsageError("Several label columns need kind: multi_label. Otherwise make each a task of its own.")
        # Weights by class read every cell, and this way a bad one is reported with its row.
        unweighted = kind_of(replace(task, class_weight=None)).settle(counts)
    except UsageError as error:
        raise UsageError(f"Task {task.name!r}, {main.rows.place}: {error}") from None
    if task.kind == "multi_label" and not main.names and not task.labels:
        _refuse_constant_labels(unweighted, main)
    if task.class_weight is None:
        return unweighted
    main.targets(unweighted)
    return kind_of(replace(unweighted, class_weight=task.class_weight)).settle(counts)


def refuse_scores_outside_range(task: Task, training: LabelCells) -> None:
    """A range that was set is a check on the training rows. Other rows are scored, whatever their score."""
    # In continued training, which `open_labels` marks, the range is the checkpoint's.
    if task.range is None or task.open_labels or task.bounded is False or task.kind not in (None, "regression"):
        return
    low, high = task.range
    for code, score in enumerate(training.targets(replace(task, kind="regression"))):
        if not low <= score <= high:
            raise UsageError(
                f"{training.place_of(code)}: The score "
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
            f"The label {spelling(words[0])[:80]!r} ({main.rows.tally.where(line)}) is unlike all others. "
            "Correct the row, or set labels if it is a class."
        )


def _refuse_constant_labels(task: Task, main: LabelCells) -> None:
    """Such a task scores well on nothing, and is the sign of cells that were misread."""
    targets = main.targets(task)
    everywhere = set.intersection(*[set(target) for target in targets if target] or [set()])
    is_on_every_row = all(targets) and (main.codes >= 0).sum() >= _ROWS_THAT_TELL
    if len(everywhere) == len(task.labels or ()) or (everywhere and is_on_every_row):
        names = listing((task.labels or [])[at] for at in sorted(everywhere))
        raise UsageError(
            f"Every row of {main.rows.place} has {names}, which leaves nothing to learn. Check label_column and "
            "label_separator, or list the labels under labels if this is right."
        )


def _refuse_unclear_marks(task: Task, cells: list[Cell]) -> None:
    """`1.200` beside `950`, or `1,200` beside anything, may be over a thousand or under two."""
    texts = [cell.strip() for cell in cells if isinstance(cell, str)]
    if task.decimal_mark or task.labels or (task.range and max(map(abs, task.range)) < 1000):
        return
    for mark, grouped in _GROUPED.items():
        marked = [text for text in texts if mark in text]
        wholes = [abs(number) for text in texts if mark not in text and (number := parse_number(text)) is not None]
        if marked and all(map(grouped.fullmatch, marked)):
            least = min(abs(float(text.partition(mark)[0])) for text in marked)
            if mark == "," or max(wholes, default=0) > 10 * (least + 1):
                raise UsageError(
                    f"The {mark!r} in {marked[0]!r} could mark decimals or thousands. Set decimal_mark to '.' or ','."
                )


def _with_kind(task: Task, main: LabelCells, counts: dict[Cell, int]) -> Task:
    """And with the `label_separator`, where that is an unusual one."""
    if task.kind is None and (task.range is not None or task.decimal_mark is not None):
        return replace(task, kind="regression")
    if task.kind is None and (task.unknown_label is not None or task.min_precision is not None):
        return replace(task, kind="classification")
    if task.kind not in (None, "multi_label"):
        return task
    if task.label_separator is not None or any(isinstance(cell, tuple) for cell in counts):
        return replace(task, kind="multi_label")
    keys, listed = set(map(label_key, counts)), set(map(label_key, task.labels or main.names or []))
    numbers = {cell: number for cell in counts if (number := parse_number(cell)) is not None}
    if task.kind is None and not listed and sum(counts[cell] for cell in numbers) > sum(counts.values()) / 2:
        # A cell that reads as a number may hold a decimal comma, so it does not show a list.
        others = {cell: count for cell, count in counts.items() if cell not in numbers}
        if not find_separator(others, set(map(label_key, numbers)), False)[0]:
            if _are_scores(main, counts, keys, list(numbers.values())):
                return replace(task, kind="regression")
            if len(keys) > 2:
                return replace(task, kind="classification")
    try:
        has_lists, separator = find_separator(counts, listed, task.kind is not None)
    except UsageError:
        if task.kind is None:
            _refuse_ids(main, counts)
        raise
    if has_lists or task.kind:
        return replace(task, kind="multi_label", label_separator=separator)
    keys = {label_key(value) for value in task.label_values or []} or listed or keys
    is_binary = are_yes_and_no(keys) and len(listed) in (0, 2)
    return replace(task, kind="binary" if is_binary else "classification")


def _are_codes(main: LabelCells, counts: dict[Cell, int], numbers: list[float]) -> bool:
    """Whether numbers such as 47.10 name classes."""
    if any(isinstance(cell, str) and _PADDED_CODE.fullmatch(cell.strip()) for cell in counts):
        return True
    distinct = np.unique(numbers)
    are_few = 2 < len(distinct) <= sum(counts.values()) / 3 and name_key(main.columns[0]) not in SCORE_NAMES
    if (
        are_few
        and np.ptp(distinct) > max(_MOST_STEPS, 20 * len(distinct)) * np.diff(distinct).min()
        and distinct[0] >= 1
    ):
        raise UsageError(
            f"The {len(distinct):,} numbers in {main.columns[0]!r} could be codes of classes, or scores. "
            "Set kind: classification or kind: regression."
        )
    return False


def _are_scores(main: LabelCells, counts: dict[Cell, int], keys: set[str], numbers: list[float]) -> bool:
    pairs = [key.split(",") for key in keys if "," in key]
    if pairs and all(first != second and {first, second} <= keys for first, second in pairs):
        raise UsageError(
            f"{','.join(min(pairs))!r} could be a score or two labels. Set kind: regression or kind: multi_label."
        )
    if pairs or not all(number.is_integer() for number in numbers):
        return not _are_codes(main, counts, numbers)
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
