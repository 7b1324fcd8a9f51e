"""The tasks that a run takes over from the checkpoint that it starts from."""

from dataclasses import dataclass, replace
from typing import Any

from ...data.columns import label_columns, listed
from ...data.names import is_label_name, matching_columns
from ...data.prepared import PreparedTask
from ...data.source import Source
from ...data.splitting import SplitRules
from ...modeling.configuration import QAHeadConfig
from ...modeling.errors import UsageError, listing
from ...modeling.kinds.cells import label_key, parse_number, parse_truth
from ...modeling.kinds.sentence.labelled import LabelledKind
from ...modeling.kinds.table import KINDS, as_of_format, kind_of
from ...modeling.stock import stock_task
from ...modeling.task import Task
from ...tasks.prepare import TaskFiles, prepare_tasks
from ...tasks.sentence.label_cells import read_label_cells

# These describe one run's files and loss, so a later run does not inherit them.
_OF_ONE_RUN = ("text_columns", "label_column", "id_column", "choices_column", "query_column", "weight", "class_weight")
_OF_THE_LABELS = ("labels", "label_values", "label_descriptions", "positive_label", "ordered")


@dataclass
class Checkpoint:
    """What a run starts from, as its config.json shows it. A bare encoder is one without tasks."""

    saved: dict[str, Any]

    @property
    def is_ours(self) -> bool:
        return "tasks" in self.saved

    @property
    def tasks(self) -> dict[str, Task]:
        version = self.saved.get("format_version", 1)
        ours = [as_of_format(Task(**task), version) for task in self.saved.get("tasks", [])]
        found = ours if self.is_ours else [stock_task(self.saved)]
        return {task.name: task for task in found if task is not None}

    @property
    def has_question_head(self) -> bool:
        return self.saved.get("model_type") == QAHeadConfig.model_type

    def lone_task_name(self, kind: str | None) -> str:
        """For a task that the user did not name. A checkpoint's only task of its kind goes on under its own name."""
        same_kind = [name for name, task in self.tasks.items() if kind in (None, task.kind)]
        if self.is_ours and len(same_kind) == 1:
            return same_kind[0]
        return kind if kind in KINDS and KINDS[kind].reads_tokens else "label"


def _inherit(task: Task, saved: Task, trains: bool) -> Task:
    """Fills what the user left at its default from the checkpoint's task."""
    given, inherited = task.to_dict(), (saved.without_fit() if trains else saved).to_dict()
    dropped = {*_OF_ONE_RUN, *(_OF_THE_LABELS if task.labels and task.labels != saved.labels else ())}
    dropped |= {"head_options"} if "span_head" in given and task.span_head != saved.span_head else set()
    dropped |= {"abstains"} if trains else set()
    merged = Task(**{key: value for key, value in inherited.items() if key not in dropped} | given)
    if saved.bounded is False and merged.bounded is False:
        # Here the range limits nothing, and is only the scale that the head has learnt.
        merged.range = saved.range
    merged.fitted = [name for name in merged.fitted if name not in given]
    # One logit has no rows to move to another order.
    return merged if kind_of(saved).has_label_outputs else _in_saved_order(merged, saved)


def _in_saved_order(task: Task, saved: Task) -> Task:
    """Where both have the same labels, in the checkpoint's order."""
    keys, saved_keys = (list(map(label_key, one.labels or [])) for one in (task, saved))
    if not keys or sorted(keys) != sorted(saved_keys) or len(set(keys)) < len(keys):
        return task
    order = [keys.index(key) for key in saved_keys]
    lists = {name: getattr(task, name) for name in ("labels", "label_values", "class_weight")}
    ordered: dict[str, Any] = {
        name: [own[at] for at in order]
        for name, own in lists.items()
        if isinstance(own, list) and len(own) == len(keys)
    }
    return replace(task, **ordered)


def prepare_from(
    start: Checkpoint, pairs: list[tuple[Task, Source]], rules: SplitRules, trains: bool
) -> list[PreparedTask]:
    """Decides which of the checkpoint's tasks each task goes on with, and then prepares all the data."""
    saved, planned = start.tasks, []
    continued: dict[str, str] = {}
    for task, source in (pair for pair in pairs if not pair[0].scored_as):
        # A stock checkpoint's one head has no name, so it goes to the first task that it fits.
        old = saved.get(task.name) if start.is_ours else None if continued else next(iter(saved.values()), None)
        files, merged = TaskFiles(task.name, source), None
        if old is not None and task.kind in (None, old.kind):
            trains_it = trains and source.offers_training
            merged = (_to_evaluate if not trains_it else _continued if start.is_ours else _on_stock_head)(
                task, old, files
            )
            continued |= {task.name: old.name} if merged else {}
        planned.append((merged or task, files))
    prepared = prepare_tasks(planned, rules)
    for data in prepared:
        data.continues = continued.get(data.task.name)
    heads = saved | {data.task.name: data.task for data in prepared}
    return prepared + prepare_tasks((_scored_as(*pair, heads) for pair in pairs if pair[0].scored_as), rules)


def _with_saved_columns(task: Task, saved: Task, files: TaskFiles) -> Task:
    """With the checkpoint's column names, if the files have them."""
    if saved.query_column and matching_columns(saved.query_column, files.first.table.column_names):
        task = replace(task, query_column=task.query_column or saved.query_column)
    named = replace(
        task, text_columns=task.text_columns or saved.text_columns, label_column=task.label_column or saved.label_column
    )
    named = replace(named, choices_column=task.choices_column or saved.choices_column)
    texts, labels = [*(named.text_columns or []), *listed(named.choices_column)], label_columns(named)
    wanted = [(name, rows) for split, rows in files.splits.items() for name in texts + labels * (split != "test")]
    return named if all(matching_columns(name, rows.table.column_names) for name, rows in wanted) else task


def _label_columns(task: Task, files: TaskFiles) -> list[str]:
    chooser = files.chooser(task)
    return chooser.labels(task, chooser.texts(task, strict=True), strict=True)


def _to_evaluate(task: Task, saved: Task, files: TaskFiles) -> Task:
    """Another column may be another task's label, so only one with a usual name stands in for the saved one."""
    task = _with_saved_columns(_inherit(task, saved, trains=False), saved, files)
    if task.label_column or not saved.label_column:
        return task
    is_usual = [is_label_name(name, task.name) for name in _label_columns(task, files)] == [True]
    return task if is_usual else replace(task, label_column=saved.label_column)


def _continued(task: Task, saved: Task, files: TaskFiles) -> Task:
    """One of our checkpoint's tasks, to which the training data may add labels."""
    merged = _with_saved_columns(replace(_inherit(task, saved, trains=True), open_labels=not task.labels), saved, files)
    if isinstance(kind_of(saved), LabelledKind) and not task.labels and _has_other_numbers(merged, saved, files):
        raise UsageError(
            f"The checkpoint's task {saved.name!r} has the labels {listing(saved.labels or [])}, but this data has "
            "other numbers. Say which is which under labels, give the task another name, or set fresh_heads."
        )
    return merged


def _has_other_numbers(task: Task, saved: Task, files: TaskFiles) -> bool:
    """Whether the labels are numbers that the checkpoint's files never used, which would pass for label indices."""
    cells = read_label_cells(files.first, _label_columns(task, files), replace(task, label_values=None)).cells
    keys = {label_key(part) for cell in cells for part in (cell if isinstance(cell, tuple) else [cell])}
    values = saved.label_values or saved.labels or []
    known = {*map(label_key, values), *(("0", "1") if None not in map(parse_truth, values) else ())}
    are_scores = any("." in key for key in keys) and not any("." in key for key in known)
    return bool(keys) and None not in map(parse_number, keys) and (known.isdisjoint(keys) or are_scores)


def _on_stock_head(task: Task, stock: Task, files: TaskFiles) -> Task | None:
    """The task as its training labels alone make it, on the stock head if that has the same outputs."""
    alone = files.examples(task, list(files.splits)[:1]).popitem()[1].task
    kind = task.kind or kind_of(alone).as_in_stock_scripts().kind
    if kind != stock.kind or len(alone.labels or []) != len(stock.labels or []):
        return None
    merged = _inherit(replace(task, labels=alone.labels, label_values=alone.label_values), stock, trains=True)
    return replace(_in_saved_order(merged, stock), max_seq_length=task.max_seq_length, long_texts=task.long_texts)


def _scored_as(task: Task, source: Source, heads: dict[str, Task]) -> tuple[Task, Source]:
    """Such a task is read with the labels of the task whose head it evaluates."""
    if task.scored_as not in heads or source.train_file is not None:
        raise UsageError(f"Task {task.name!r}: scored_as must name another task, and leaves no use for a train_file.")
    return _inherit(task, heads[task.scored_as], trains=False), replace(source, train_split=None)
