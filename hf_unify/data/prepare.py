"""From tasks and their sources to settled tasks and their examples."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from datasets import Dataset

from ..modeling.cells import label_key
from ..modeling.errors import UsageError, listing
from ..modeling.kind import MAX_LABELS
from ..modeling.kinds import kind_of
from ..modeling.task import Task
from .cache import cached_table, fingerprint
from .columns import ColumnChooser, Columns, label_columns, require_named_columns
from .examples import Examples, SentenceExamples, SpanExamples
from .holdout import hold_out, text_hashes
from .labels import read_label_cells
from .names import matching_columns, require_column
from .rows import Rows, load_rows, load_splits
from .settle import settle_labels
from .source import SPLITS, Data, Source
from .tally import Tally


@dataclass
class TaskData:
    """A settled task with its examples. docs/data.md describes their columns, and the counts."""

    task: Task
    splits: dict[str, Dataset]
    counts: dict[str, dict[str, int]]
    notes: list[str] = field(default_factory=list)


@dataclass
class _Plan:
    task: Task
    source: Source
    examples: dict[str, Examples]
    notes: list[str]
    held_out: np.ndarray | None = None


def prepare_tasks(pairs: list[tuple[Task, Source]], seed: int) -> list[TaskData]:
    """Reads each task's data, works out what the task leaves open, and holds out validation rows where it has none."""
    plans = [_plan(task, source) for task, source in pairs]
    by_file: dict[str, list[_Plan]] = {}
    for plan in plans:
        if "train" in plan.examples and "validation" not in plan.examples and plan.source.validation_fraction:
            by_file.setdefault(plan.examples["train"].rows.fingerprint, []).append(plan)
    for sharing in by_file.values():
        _hold_out_together(sharing, seed)
    return [_cut(plan, seed) for plan in plans]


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
    columns = Columns(texts, labels, chooser.id(task, texts + labels, strict=False))
    examples = _examples(task, rows, columns, source)
    return examples.cut(np.ones(len(rows), dtype=bool), "test", 0, deepcopy(rows.tally))


def _examples(task: Task, rows: Rows, columns: Columns, source: Source) -> Examples:
    if not kind_of(task).reads_spans:
        return SentenceExamples(task, read_label_cells(rows, columns.labels, task), columns, source)
    if len(columns.texts) != 2:
        raise UsageError(f"Task {task.name!r}: a span task needs text_columns: [question, context].")
    return SpanExamples(rows, columns, source)


def _plan(given: Task, source: Source) -> _Plan:
    splits = load_splits(source)
    if not splits:
        raise UsageError(f"Task {given.name!r} has no data. Set train_file, validation_file or dataset_name.")
    task, columns = _settle_columns(given, splits, source)
    if task.kind is not None and kind_of(task).reads_spans:
        examples = {split: _examples(task, rows, columns[split], source) for split, rows in splits.items()}
        task = kind_of(task).settle({}, {})
    else:
        if source.make_unanswerable:
            raise UsageError(f"Task {task.name!r}: make_unanswerable is for span tasks. Remove it, or set kind: span.")
        task, examples = _settle_sentences(task, splits, columns, source)
    for split, found in examples.items():
        if split != "test" and not found.labelled.any():
            raise _no_labels(found.rows, found.columns)
    return _Plan(task, source, examples, _choices(given, task))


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
    task: Task, splits: dict[str, Rows], columns: dict[str, Columns], source: Source
) -> tuple[Task, dict[str, Examples]]:
    first, *others = splits
    main = read_label_cells(splits[first], columns[first].labels, task)
    if not main.cells and first != "test":
        raise _no_labels(splits[first], columns[first])
    # With the labels seen so far, another split does not take one of them, such as -1, for a gap.
    known = replace(task, labels=task.labels or main.names or [label_key(cell) for cell in main.cells[:MAX_LABELS]])
    cells = {first: main} | {split: read_label_cells(splits[split], columns[split].labels, known) for split in others}
    task = settle_labels(task, main, cells.get("validation"))
    return task, {split: SentenceExamples(task, found, columns[split], source) for split, found in cells.items()}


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
        "range": task.range and f"{task.range[0]:g} to {task.range[1]:g}",
    }
    chosen = [f"{key} {value}" for key, value in shown.items() if value and getattr(given, key) is None]
    return [f"worked out from the data: {'; '.join(chosen)}"] if chosen else []


def _hold_out_together(plans: list[_Plan], seed: int) -> None:
    """One split for all tasks that train on a file, or one task would train on another's validation texts."""
    plans = sorted(plans, key=lambda plan: plan.task.name)
    rows, source = plans[0].examples["train"].rows, plans[0].source
    if len({plan.source.validation_fraction for plan in plans}) > 1:
        names = listing(plan.task.name for plan in plans)
        raise UsageError(f"The tasks {names} share {rows.place}, and so its split. Give them one validation_fraction.")
    together = sorted({tuple(names) for plan in plans for names in _kept_together(plan)})
    strata = [plan.examples["train"].strata() for plan in plans]

    def choose() -> Iterator[pa.Table]:
        keys = [text_hashes(batch for _, batch in rows.batches(list(names))) for names in together]
        blanks = [text_hashes([pa.table([[""]] * len(set(names)), names=list(set(names)))]) for names in together]
        # Rows with a blank group have nothing in common.
        keys = [np.where(key == blank, np.arange(len(rows)), key) for key, blank in zip(keys, blanks, strict=True)]
        yield pa.table({"held": hold_out(keys, strata, source.validation_fraction, seed)})

    key = fingerprint("split", rows.fingerprint, together, source.validation_fraction, seed, *strata)
    held = cached_table(source, key, choose)["held"].to_numpy()
    kept = " or ".join(" and ".join(map(repr, names)) for names in together)
    for plan in plans:
        if (held & plan.examples["train"].labelled).any():
            plan.held_out = held
            plan.notes.append(
                f"held out {held.sum():,} of the {len(rows):,} rows of {rows.name} for validation, "
                f"with rows of equal {kept} on one side"
            )
        else:
            plan.notes.append(f"{rows.name} has too few different rows to hold any out; set validation_file for scores")


def _kept_together(plan: _Plan) -> list[list[str]]:
    examples, group = plan.examples["train"], plan.source.group_column
    if group is None:
        return examples.kept_together()
    return [[require_column(group, examples.rows.table.column_names, examples.rows.place, "group_column")]]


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
        data.splits[split], data.counts[split] = examples.cut(chosen, split, seed, tally)
        data.notes += [f"{split} ({examples.rows.name}): {note}" for note in tally.notes()]
        if not len(data.splits[split]):
            raise UsageError(
                f"No row of {examples.rows.place} is left for the {split} split: {'; '.join(tally.notes())}. "
                "Check text_columns and label_column."
            )
    if plan.held_out is not None:
        data.counts["train"]["held_out"] = int(plan.held_out.sum())
    return data
