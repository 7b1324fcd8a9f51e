"""From tasks and their sources to settled tasks and their examples."""

import logging
from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np
from datasets import Dataset

from ..modeling.errors import UsageError, listing
from ..modeling.kinds.base import MAX_LABELS
from ..modeling.kinds.cells import label_key, spelling
from ..modeling.kinds.table import kind_of
from ..modeling.task import Task
from .columns import ColumnChooser, Columns, label_columns, require_named_columns
from .examples import Examples, SentenceExamples, SpanExamples
from .labels.label_cells import LabelCells, read_label_cells
from .labels.settle import refuse_scores_outside_range, settle_labels
from .names import matching_columns
from .rows import Rows, load_rows, load_splits
from .source import SPLITS, Data, Source
from .splitting import SplitRules, split_file
from .tally import Tally

logger = logging.getLogger(__name__)


@dataclass
class Origin:
    """Where a split's examples come from."""

    rows: Rows
    used: np.ndarray
    is_held_out: bool = False

    def line(self, example: int) -> str:
        return self.rows.tally.where(self.rows.line(self.used[example])) if example < len(self.used) else ""


@dataclass
class TaskData:
    """A settled task with its examples. docs/data.md describes their columns, and the counts."""

    task: Task
    splits: dict[str, Dataset]
    counts: dict[str, dict[str, int]]
    notes: list[str] = field(default_factory=list)
    # By split: the file, and which of its rows each example is.
    origins: dict[str, Origin] = field(default_factory=dict)
    # Where the training rows also give the scores: each one's fold, or -1.
    folds: np.ndarray | None = None
    # Set where one label dominates, and the recipe has weighted the others up.
    has_rare_labels: bool = False


@dataclass
class _Plan:
    task: Task
    source: Source
    examples: dict[str, Examples]
    notes: list[str]
    held_out: np.ndarray | None = None
    folds: np.ndarray | None = None


def prepare_tasks(pairs: list[tuple[Task, Source]], seed: int | SplitRules) -> list[TaskData]:
    """Reads each task's data, works out what the task leaves open, and splits it where it has no validation rows."""
    rules = seed if isinstance(seed, SplitRules) else SplitRules(seed)
    plans = [_plan(task, source) for task, source in pairs]
    by_file: dict[str, list[_Plan]] = {}
    for plan in plans:
        if "train" in plan.examples and "validation" not in plan.examples and plan.source.validation_fraction != 0:
            by_file.setdefault(plan.examples["train"].rows.fingerprint, []).append(plan)
    training = [plan.examples["train"] for plan in plans if "train" in plan.examples]
    run_rows = sum({examples.rows.fingerprint: int(examples.labelled.sum()) for examples in training}.values())
    for sharing in by_file.values():
        _split_together(sharing, rules, run_rows)
    return [_cut(plan, rules.seed) for plan in plans]


def read_examples(
    task: Task, data: Data, source: Source | None = None, **overrides: object
) -> tuple[Dataset, dict[str, int]]:
    """Every row of one file, for a task that is already settled. The columns among `overrides` must be there."""
    source = replace(source or Source(), max_predict_samples=None)
    rows = load_rows(data, source)
    require_named_columns(overrides, rows.table.column_names, rows.place)
    chooser = ColumnChooser(rows.table, rows.place, source.pair_two_texts)
    texts = chooser.texts(task, strict=False)
    labels = chooser.labels(task, texts, strict=False)
    if labels and not all(matching_columns(name, labels) for name in label_columns(task) or [""]):
        logger.info("The labels of task %r are read from %s.", task.name, listing(labels))
    columns = Columns(texts, labels, chooser.id(task, texts + labels, strict=False))
    examples = _examples(task, rows, columns, source)
    cut = examples.cut(np.ones(len(rows), dtype=bool), "test", 0, deepcopy(rows.tally))
    return cut.examples, cut.counts


def _examples(task: Task, rows: Rows, columns: Columns, source: Source) -> Examples:
    if not kind_of(task).reads_spans:
        return SentenceExamples(task, read_label_cells(rows, columns.labels, task), columns, source)
    if len(columns.texts) != 2:
        raise UsageError(f"Task {task.name!r}: a span task needs text_columns: [question, context].")
    return SpanExamples(task, rows, columns, source)


def _plan(given: Task, source: Source) -> _Plan:
    splits = load_splits(source)
    if not splits:
        raise UsageError(f"Task {given.name!r} has no data. Set train_file, validation_file or dataset_name.")
    task, columns = _settle_columns(given, splits, source)
    notes: list[str] = []
    if task.kind is not None and kind_of(task).reads_spans:
        examples = {split: _examples(task, rows, columns[split], source) for split, rows in splits.items()}
        task = kind_of(task).settle({})
    else:
        if source.make_unanswerable:
            raise UsageError(f"Task {task.name!r}: make_unanswerable is for span tasks. Remove it, or set kind: span.")
        task, examples = _settle_sentences(task, splits, columns, source, notes)
    for split, found in examples.items():
        if split != "test" and not found.labelled.any():
            raise _no_labels(found.rows, found.columns)
    return _Plan(task, source, examples, _choices(given, task) + notes)


def _settle_columns(task: Task, splits: dict[str, Rows], source: Source) -> tuple[Task, dict[str, Columns]]:
    """The first split settles the columns, and the others must have them too. Only a test split may lack labels."""
    columns: dict[str, Columns] = {}
    for split, rows in splits.items():
        chooser = ColumnChooser(rows.table, rows.place, source.pair_two_texts)
        if task.kind is None and not columns and chooser.holds_spans(task):
            task = replace(task, kind="span")
        texts = chooser.texts(task, strict=True)
        saved = label_columns(task)
        unlabelled = split == "test" and saved and not any(matching_columns(name, chooser.names) for name in saved)
        labels = [] if unlabelled else chooser.labels(task, texts, strict=True)
        if not labels and split != "test":
            raise UsageError(
                f"{rows.place} has no label column beside {listing(texts)}; its columns are {listing(chooser.names)}. "
                "Add one or set label_column, or set delimiter if the columns were not told apart."
            )
        id_column = chooser.id(task, texts + labels, strict=not columns and split != "test")
        if not columns:
            label_column = labels if len(labels) > 1 else labels[0] if labels else task.label_column
            task = replace(task, text_columns=texts, label_column=label_column, id_column=id_column or task.id_column)
        columns[split] = Columns(texts, labels, id_column)
    return task, columns


def _settle_sentences(
    task: Task, splits: dict[str, Rows], columns: dict[str, Columns], source: Source, notes: list[str]
) -> tuple[Task, dict[str, Examples]]:
    first, *others = splits
    main = read_label_cells(splits[first], columns[first].labels, task)
    if not main.cells and first != "test":
        raise _no_labels(splits[first], columns[first])
    if first == "train":
        refuse_scores_outside_range(task, main)
    task = settle_labels(task, main)
    # With the labels known, another split does not take one of them, such as -1, for a gap.
    known = replace(task, labels=task.labels or [label_key(cell) for cell in main.cells[:MAX_LABELS]])
    cells = {first: main} | {split: read_label_cells(splits[split], columns[split].labels, known) for split in others}
    notes += _merged_spellings(task, main)
    return task, {split: SentenceExamples(task, found, columns[split], source) for split, found in cells.items()}


def _merged_spellings(task: Task, main: LabelCells) -> list[str]:
    labels = task.labels or []
    by_key = {label_key(label): label for label in labels}
    spelt = {spelling(part) for cell in main.cells for part in (cell if isinstance(cell, tuple) else [cell])}
    merged = [
        f"{text!r} as {by_key[label_key(text)]!r}" for text in sorted(spelt - {*labels}) if label_key(text) in by_key
    ]
    return [f"reads {', '.join(merged[:6])}; list both under labels to keep them apart"] if merged else []


def _no_labels(rows: Rows, columns: Columns) -> UsageError:
    return UsageError(
        f"No row of {rows.place} has a label in {listing(columns.labels)}. "
        "Correct label_column, or give the file as test_file to get predictions for it."
    )


def _choices(given: Task, task: Task) -> list[str]:
    shown = {
        "kind": task.kind,
        "text_columns": listing(task.text_columns or []),
        "label_column": listing(label_columns(task)),
        "id_column": task.id_column and repr(task.id_column),
        "labels": listing(task.labels or []),
        "label_separator": task.label_separator and repr(task.label_separator),
        "range": task.range and f"{task.range[0]:g} to {task.range[1]:g}",
    }
    chosen = [f"{key} {value}" for key, value in shown.items() if value and getattr(given, key) is None]
    return [f"worked out from the data: {'; '.join(chosen)}"] if chosen else []


def _split_together(plans: list[_Plan], rules: SplitRules, run_rows: int) -> None:
    split = split_file({plan.task.name: plan.examples["train"] for plan in plans}, rules, run_rows)
    for plan in plans:
        examples = plan.examples["train"]
        if split.held_out is None or (split.held_out & examples.labelled).any():
            plan.held_out, plan.folds = split.held_out, split.folds
            plan.notes.append(split.note)
        else:
            plan.notes.append(
                f"{examples.rows.name} has too few different rows to hold any out; set validation_file for scores"
            )


def _cut(plan: _Plan, seed: int) -> TaskData:
    parts = {
        split: (examples, np.ones(len(examples.rows), dtype=bool), deepcopy(examples.rows.tally))
        for split, examples in plan.examples.items()
    }
    if plan.held_out is not None:
        examples, _, tally = parts["train"]
        parts["train"] = (examples, ~plan.held_out, tally)
        parts["validation"] = (examples, plan.held_out, Tally(tally.unit))
    data = TaskData(plan.task, {}, {}, plan.notes)
    for split in (split for split in SPLITS if split in parts):
        examples, chosen, tally = parts[split]
        data.splits[split], data.counts[split], used = examples.cut(chosen, split, seed, tally)
        data.origins[split] = Origin(examples.rows, used, is_held_out=chosen is plan.held_out)
        data.notes += [f"{split} ({examples.rows.name}): {note}" for note in tally.notes()]
        if not len(data.splits[split]):
            raise UsageError(
                f"No row of {examples.rows.place} is left for the {split} split: {'; '.join(tally.notes())}. "
                "Check text_columns and label_column."
            )
    if plan.folds is not None:
        folds = plan.folds[data.origins["train"].used]
        # Each fold must leave rows to train on.
        data.folds = folds if folds.max() >= 0 and np.ptp(folds) else None
    if plan.held_out is not None:
        data.counts["train"]["held_out"] = int(plan.held_out.sum())
    return data
