"""From tasks and their sources to settled tasks and their examples."""

import logging
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from datasets import Dataset

from ..data.columns import ColumnChooser, Columns, label_columns, listed, require_named_columns
from ..data.examples import Examples, no_labels
from ..data.names import matching_columns
from ..data.prepared import Origin, PreparedTask
from ..data.rows import Rows, load_rows, load_splits
from ..data.source import SPLITS, Data, Source
from ..data.splitting import SplitRules, split_file
from ..data.tally import Tally
from ..data.weights import weighted_rows
from ..modeling.errors import UsageError, listing
from ..modeling.kinds.table import kind_of
from ..modeling.task import Task
from .families import columns_class, examples_class, with_evident_kind

logger = logging.getLogger(__name__)


class TaskFiles:
    """A task's splits, read once."""

    def __init__(self, name: str, source: Source) -> None:
        self.source, self.splits = source, load_splits(source)
        if not self.splits:
            raise UsageError(f"Task {name!r} has no data. Set train_file, validation_file or dataset_name.")
        self.first = next(iter(self.splits.values()))

    def chooser(self, task: Task, rows: Rows | None = None) -> ColumnChooser:
        rows = rows or self.first
        return columns_class(task)(rows.table, rows.place, self.source.pair_two_texts)

    def examples(self, task: Task, splits: Iterable[str] | None = None) -> dict[str, Examples]:
        """The first split settles the columns, and the others must have them too. Only a test split may lack labels."""
        task = with_evident_kind(task, self.first.table, self.first.place)
        found: dict[str, tuple[Rows, Columns]] = {}
        for split in splits or self.splits:
            rows = self.splits[split]
            if split == "train" and task.weight_column is not None:
                rows = weighted_rows(rows, task.weight_column, self.source)
            chooser, saved = self.chooser(task, rows), label_columns(task)
            texts = chooser.texts(task, strict=True)
            unlabelled = split == "test" and saved and not any(matching_columns(name, chooser.names) for name in saved)
            labels = [] if unlabelled else chooser.labels(task, texts, strict=True)
            if not labels and split != "test":
                raise UsageError(
                    f"{rows.place} has no label column beside {listing(texts)}; its columns are "
                    f"{listing(chooser.names)}. Add one or set label_column, or set delimiter if the columns were not "
                    "told apart."
                )
            if task.weight_column is not None and matching_columns(task.weight_column, texts + labels):
                raise UsageError(
                    f"{task.weight_column!r} is a text or the label of {rows.place}. Correct weight_column."
                )
            id_column = chooser.id(task, texts + labels, strict=not found and split != "test")
            columns = Columns(texts, labels, id_column)
            task, found[split] = task if found else chooser.naming(task, columns), (rows, columns)
        return examples_class(task).read(task, found, self.source)


@dataclass
class _Plan:
    prepared: PreparedTask
    examples: dict[str, Examples]
    held_out: np.ndarray | None = None
    folds: np.ndarray | None = None


def prepare_tasks(pairs: Iterable[tuple[Task, Source | TaskFiles]], seed: int | SplitRules) -> list[PreparedTask]:
    """Reads each task's data, works out what the task leaves open, and splits it where it has no validation rows."""
    rules = seed if isinstance(seed, SplitRules) else SplitRules(seed)
    plans = [_plan(task, data if isinstance(data, TaskFiles) else TaskFiles(task.name, data)) for task, data in pairs]
    by_file: dict[str, list[_Plan]] = {}
    for plan in plans:
        if plan.examples.keys() - {"test"} == {"train"} and plan.prepared.source.validation_fraction != 0:
            by_file.setdefault(plan.examples["train"].rows.whole.fingerprint, []).append(plan)
    training = [plan.examples["train"] for plan in plans if "train" in plan.examples]
    run_rows = sum({examples.rows.whole.fingerprint: int(examples.labelled.sum()) for examples in training}.values())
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
    chooser = columns_class(task)(rows.table, rows.place, source.pair_two_texts)
    texts = chooser.texts(task, strict=False)
    labels = chooser.labels(task, texts, strict=False)
    if labels and not all(matching_columns(name, labels) for name in label_columns(task) or [""]):
        logger.info("The labels of task %r are read from %s.", task.name, listing(labels))
    columns = Columns(texts, labels, chooser.id(task, texts + labels, strict=False))
    if task.query_column and not matching_columns(task.query_column, chooser.names):
        logger.info("%s has no column %r, so task %r is scored row by row.", rows.place, task.query_column, task.name)
        task = replace(task, query_column=None)
    examples = examples_class(task)(task, rows, columns, source)
    cut = examples.cut(np.ones(len(rows), dtype=bool), "test", 0, deepcopy(rows.tally))
    return cut.examples, cut.counts


def _plan(given: Task, files: TaskFiles) -> _Plan:
    examples = files.examples(given)
    first = next(iter(examples.values()))
    if files.source.make_unanswerable and "abstains" not in kind_of(first.task).keys:
        raise UsageError(f"Task {given.name!r}: make_unanswerable is for span tasks. Remove it, or set kind: span.")
    for split, found in examples.items():
        if split != "test" and not found.labelled.any():
            raise no_labels(found.rows, found.columns)
    return _Plan(PreparedTask(first.task, files.source, _choices(given, first.task) + first.notes), examples)


def _choices(given: Task, task: Task) -> list[str]:
    shown = {
        "kind": task.kind,
        "text_columns": listing(task.text_columns or []),
        "choices_column": listing(listed(task.choices_column)),
        "label_column": listing(label_columns(task)),
        "id_column": task.id_column and repr(task.id_column),
        "labels": listing(task.labels or []),
        "label_separator": task.label_separator and repr(task.label_separator),
        "range": task.range and f"{task.range[0]:g} to {task.range[1]:g}",
    }
    chosen = [f"{key} {value}" for key, value in shown.items() if value and getattr(given, key) is None]
    return [f"worked out from the data: {'; '.join(chosen)}"] if chosen else []


def _split_together(plans: list[_Plan], rules: SplitRules, run_rows: int) -> None:
    split = split_file({plan.prepared.task.name: plan.examples["train"] for plan in plans}, rules, run_rows)
    for plan in plans:
        examples = plan.examples["train"]
        held_out, folds = split.for_rows(examples.rows)
        if held_out is None or (held_out & examples.labelled).any():
            plan.held_out, plan.folds = held_out, folds
            plan.prepared.notes.append(split.note)
        else:
            plan.prepared.notes.append(
                f"{examples.rows.name} has too few different rows to hold any out; set validation_file for scores"
            )


def _cut(plan: _Plan, seed: int) -> PreparedTask:
    parts = {
        split: (examples, np.ones(len(examples.rows), dtype=bool), deepcopy(examples.rows.tally))
        for split, examples in plan.examples.items()
    }
    if plan.held_out is not None:
        examples, _, tally = parts["train"]
        parts["train"] = (examples, ~plan.held_out, tally)
        parts["validation"] = (examples, plan.held_out, Tally(tally.unit))
    data = plan.prepared
    for split in (split for split in SPLITS if split in parts):
        examples, chosen, tally = parts[split]
        data.splits[split], data.counts[split], used = examples.cut(chosen, split, seed, tally)
        data.origins[split] = Origin(examples, used, is_held_out=chosen is plan.held_out)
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
