"""What a run keeps of the checkpoint that it starts from."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from ..data.prepare import TaskData, prepare_tasks
from ..data.source import Source
from ..modeling.base_model import UnifyModel
from ..modeling.cells import label_key
from ..modeling.errors import UsageError
from ..modeling.kinds import kind_of
from ..modeling.stock import stock_task
from ..modeling.task import Task

# These describe one run's files and loss, so a later run does not inherit them.
_OF_ONE_RUN = ("text_columns", "label_column", "id_column", "weight", "class_weight")
_OF_THE_LABELS = ("labels", "label_values", "label_descriptions", "ordered")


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
    return merged


def _with_saved_columns(task: Task, saved: Task) -> Task:
    columns = {name: getattr(task, name) or getattr(saved, name) for name in ("text_columns", "label_column")}
    return replace(task, **columns)


def prepare_from(
    start: Start, pairs: list[tuple[Task, Source]], seed: int, trains: bool
) -> tuple[list[TaskData], dict[str, str]]:
    """The tasks' data, and for each task that continues one of the checkpoint's, the name of that one."""
    saved, merged = start.tasks, []
    origins: dict[str, str] = {}
    for task, source in pairs:
        has_training = trains and source.offers_training
        # A stock checkpoint's one head has no name, so it goes to the first task that it fits.
        for origin in [saved.get(task.name)] if start.is_ours else [] if origins else list(saved.values()):
            if origin is None or task.scored_as or task.kind not in (None, origin.kind):
                continue
            heir = replace(
                _inherit(task, origin, has_training), open_labels=has_training and start.is_ours and not task.labels
            )
            if not start.is_ours and has_training:
                heir = replace(heir, max_seq_length=task.max_seq_length)
            fitting = _first_that_fits(
                [_with_saved_columns(heir, origin), heir], source, seed, start.is_ours or not trains
            )
            if fitting is not None:
                task, origins[task.name] = fitting, origin.name
        merged.append((task, source))
    return _prepare_with_guests(merged, saved, seed), origins


def _first_that_fits(candidates: list[Task], source: Source, seed: int, must_fit: bool) -> Task | None:
    for candidate in candidates:
        try:
            prepare_tasks([(candidate, replace(source, validation_fraction=0))], seed)
        except UsageError:
            if must_fit and candidate is candidates[-1]:
                raise
        else:
            return candidate
    return None


def _prepare_with_guests(pairs: list[tuple[Task, Source]], saved: dict[str, Task], seed: int) -> list[TaskData]:
    """A task with `scored_as` is read with the labels of the task whose head it evaluates."""
    prepared = prepare_tasks([pair for pair in pairs if not pair[0].scored_as], seed)
    hosts = saved | {data.task.name: data.task for data in prepared}
    guests = []
    for task, source in (pair for pair in pairs if pair[0].scored_as):
        if task.scored_as not in hosts or source.train_file is not None:
            raise UsageError(
                f"Task {task.name!r}: scored_as must name another task, and leaves no use for a train_file."
            )
        guests.append((_inherit(task, hosts[task.scored_as], trains=False), replace(source, train_split=None)))
    return prepared + prepare_tasks(guests, seed)


def _label_rows(old: Task, new: Task) -> list[tuple[int, int]]:
    """Pairs of places, in the new labels and the old, of each label that both have."""
    old_rows = {label_key(label): row for row, label in enumerate(old.labels or [])}
    shared = [(row, old_rows[key]) for row, key in enumerate(map(label_key, new.labels or [])) if key in old_rows]
    # Names such as LABEL_0 say nothing, so there the order decides, as it does in the stock scripts.
    by_order = not shared and len(old_rows) == len(new.labels or [])
    return [(row, row) for row in range(len(old_rows))] if by_order else shared


@torch.no_grad()
def carry_head(old: UnifyModel, old_task: Task, new: UnifyModel, new_task: Task) -> bool:
    """Copies a trained head, each label's row to its new place. Says whether the new head is trained throughout."""
    source, target = old.head_of(old_task), new.head_of(new_task)
    has_own_rows = kind_of(new_task).asks_each_label and new.head_key(new_task) == f"task_{new_task.name}"
    weights, fresh = source.state_dict(), target.state_dict()
    if not old.is_trained(old_task) or type(source) is not type(target) or weights.keys() != fresh.keys():
        return False
    rows = _label_rows(old_task, new_task) if has_own_rows else []
    if has_own_rows and rows:
        new_rows, old_rows = map(list, zip(*rows, strict=True))
        for name in ("output.weight", "output.bias"):
            merged = fresh[name].clone()
            merged[new_rows] = weights[name][old_rows].to(merged)
            weights[name] = merged
    if (has_own_rows and not rows) or any(weights[name].shape != fresh[name].shape for name in fresh):
        return False
    target.load_state_dict(weights)
    return not has_own_rows or len(rows) == len(new_task.labels or [])
