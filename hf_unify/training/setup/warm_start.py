"""The tasks that a run takes over from the checkpoint that it starts from."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from ...data.names import is_label_name
from ...data.prepare import TaskData, prepare_tasks
from ...data.source import Source
from ...data.splitting import SplitRules
from ...modeling.configuration import QAHeadConfig
from ...modeling.errors import UsageError, listing
from ...modeling.kinds.cells import label_key, parse_number, parse_truth
from ...modeling.kinds.table import kind_of
from ...modeling.stock import stock_task
from ...modeling.task import Task

# These describe one run's files and loss, so a later run does not inherit them.
_OF_ONE_RUN = ("text_columns", "label_column", "id_column", "weight", "class_weight")
_OF_THE_LABELS = ("labels", "label_values", "label_descriptions", "positive_label", "ordered")


@dataclass
class Start:
    """The tasks that have a trained head in a checkpoint's config.json."""

    saved: dict[str, Any]

    @property
    def is_ours(self) -> bool:
        return "tasks" in self.saved

    @property
    def tasks(self) -> dict[str, Task]:
        found = [Task(**task) for task in self.saved["tasks"]] if self.is_ours else [stock_task(self.saved)]
        return {task.name: task for task in found if task is not None}

    @property
    def asks(self) -> bool:
        return self.saved.get("model_type") == QAHeadConfig.model_type

    def lone_task_name(self, kind: str | None) -> str:
        """For a task that the user did not name. A checkpoint's only task of its kind goes on under its own name."""
        same_kind = [name for name, task in self.tasks.items() if kind in (None, task.kind)]
        return same_kind[0] if self.is_ours and len(same_kind) == 1 else "span" if kind == "span" else "label"


def without_fit(task: Task) -> Task:
    return replace(task, fitted=[], **dict.fromkeys(task.fitted))  # type: ignore[arg-type]


def _inherit(task: Task, saved: Task, trains: bool) -> Task:
    """Fills what the user left at its default from the checkpoint's task."""
    given, inherited = task.to_dict(), asdict(without_fit(saved) if trains else saved)
    dropped = {*_OF_ONE_RUN, *(_OF_THE_LABELS if task.labels and task.labels != saved.labels else ())}
    dropped |= {"head_options"} if "span_head" in given and task.span_head != saved.span_head else set()
    dropped |= {"abstains"} if trains else set()
    merged = Task(**{key: value for key, value in inherited.items() if key not in dropped} | given)
    if saved.bounded is False and merged.bounded is False:
        # Here the range limits nothing, and is only the scale that the head has learnt.
        merged.range = saved.range
    merged.fitted = [name for name in merged.fitted if name not in given]
    # One logit has no rows to move to another order.
    return merged if kind_of(saved).asks_each_label else _in_saved_order(merged, saved)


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
    start: Start, pairs: list[tuple[Task, Source]], rules: SplitRules, trains: bool
) -> tuple[list[TaskData], dict[str, str]]:
    """The tasks' data, and for each task that continues one of the checkpoint's, the name of that one."""
    saved, merged, seed = start.tasks, [], rules.seed
    origins: dict[str, str] = {}
    for task, source in pairs:
        # A stock checkpoint's one head has no name, so it goes to the first task that it fits.
        origin = saved.get(task.name) if start.is_ours else None if origins else next(iter(saved.values()), None)
        heir = None
        if origin is not None and not task.scored_as and task.kind in (None, origin.kind):
            if not (trains and source.offers_training):
                heir = _to_evaluate(_inherit(task, origin, trains=False), origin, source, seed)
            else:
                heir = (_continued if start.is_ours else _on_stock_head)(task, origin, source, seed)
        if origin is not None and heir is not None:
            origins[task.name] = origin.name
        merged.append((heir or task, source))
    return _prepare_with_guests(merged, saved, rules), origins


def _settled(task: Task, source: Source, seed: int) -> Task:
    return prepare_tasks([(task, replace(source, validation_fraction=0))], seed)[0].task


def _with_fitting_columns(task: Task, saved: Task, source: Source, seed: int) -> Task:
    """With the checkpoint's column names, if the files have them."""
    columns = {name: getattr(task, name) or getattr(saved, name) for name in ("text_columns", "label_column")}
    with suppress(UsageError):
        _settled(replace(task, **columns), source, seed)
        return replace(task, **columns)
    return task


def _to_evaluate(task: Task, saved: Task, source: Source, seed: int) -> Task:
    """Another column may be another task's label, so only one with a usual name stands in for the saved one."""
    task = _with_fitting_columns(task, saved, source, seed)
    if task.label_column is None and saved.label_column is not None:
        guessed = _settled(task, source, seed).label_column
        if not is_label_name(str(guessed), task.name):
            return replace(task, label_column=saved.label_column)
    return task


def _continued(task: Task, saved: Task, source: Source, seed: int) -> Task:
    """One of our checkpoint's tasks, to which the training data may add labels."""
    heir = replace(_inherit(task, saved, trains=True), open_labels=not task.labels)
    heir = _with_fitting_columns(heir, saved, source, seed)
    if saved.labels and not task.labels and _has_other_numbers(heir, saved, source, seed):
        raise UsageError(
            f"The checkpoint's task {saved.name!r} has the labels {listing(saved.labels or [])}, but this data has "
            "other numbers. Say which is which under labels, give the task another name, or set fresh_heads."
        )
    return heir


def _has_other_numbers(heir: Task, saved: Task, source: Source, seed: int) -> bool:
    """Whether the labels are numbers that the checkpoint's files never used, which would pass for label indices."""
    bare = Task(heir.name, text_columns=heir.text_columns, label_column=heir.label_column)
    try:
        labels = _settled(bare, source, seed).labels or []
    except UsageError:
        return False
    values = saved.label_values or saved.labels or []
    known = {*map(label_key, values), *(("0", "1") if None not in map(parse_truth, values) else ())}
    return None not in map(parse_number, labels) and known.isdisjoint(map(label_key, labels))


def _on_stock_head(task: Task, stock: Task, source: Source, seed: int) -> Task | None:
    """The task as its data alone makes it, on the stock head if that has the same outputs."""
    alone = _settled(task, source, seed)
    kind = "classification" if alone.kind == "binary" and task.kind is None else alone.kind
    if kind != stock.kind or len(alone.labels or []) != len(stock.labels or []):
        return None
    heir = _inherit(replace(task, labels=alone.labels, label_values=alone.label_values), stock, trains=True)
    return replace(_in_saved_order(heir, stock), max_seq_length=task.max_seq_length)


def _prepare_with_guests(pairs: list[tuple[Task, Source]], saved: dict[str, Task], rules: SplitRules) -> list[TaskData]:
    """A task with `scored_as` is read with the labels of the task whose head it evaluates."""
    prepared = prepare_tasks([pair for pair in pairs if not pair[0].scored_as], rules)
    hosts = saved | {data.task.name: data.task for data in prepared}
    guests = []
    for task, source in (pair for pair in pairs if pair[0].scored_as):
        if task.scored_as not in hosts or source.train_file is not None:
            raise UsageError(
                f"Task {task.name!r}: scored_as must name another task, and leaves no use for a train_file."
            )
        guests.append((_inherit(task, hosts[task.scored_as], trains=False), replace(source, train_split=None)))
    return prepared + prepare_tasks(guests, rules)
