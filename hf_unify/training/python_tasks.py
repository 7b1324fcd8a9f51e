"""What a Python caller hands to `UnifyTrainer`, as tasks and their sources."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from ..data.source import SPLITS, Source
from ..modeling.base_model import UnifyModel
from ..modeling.errors import UsageError
from ..modeling.loading import read_config
from ..modeling.task import Task
from .evaluation import TaskDatasets, by_task
from .training_args import UnifyTrainingArguments
from .warm_start import Start, without_fit


def _pair(entry: Any) -> tuple[Task, Source]:
    task, source = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, Source())
    task = Task(task) if isinstance(task, str) else task
    if not isinstance(task, Task) or not isinstance(source, Source):
        raise UsageError(f"Each of tasks must be a Task, a name or a (Task, Source) pair, but one is {entry!r}.")
    return task, source


def task_pairs(
    args: UnifyTrainingArguments, model: UnifyModel | None, tasks: Any, training: TaskDatasets, validation: TaskDatasets
) -> list[tuple[Task, Source]]:
    if isinstance(tasks, Mapping):
        raise UsageError("tasks must be a list. Each Task holds its own name.")
    if tasks is None:
        tasks = list(dict.fromkeys(chain(*(data for data in (training, validation) if isinstance(data, Mapping)))))
        if "train" in tasks and set(tasks) <= {*SPLITS, "dev", "unsupervised"}:
            raise UsageError('These are the splits of one data set, not tasks. Pass train_dataset=data["train"].')
    if not tasks and model is None:
        start = Start(read_config(args.model_name_or_path, args.hub_options))
        tasks = list(start.tasks) if start.is_ours and not args.fresh_heads else ["label"]
    pairs = [
        _pair(entry)
        for entry in ([tasks] if isinstance(tasks, Task | str) else tasks or (model.tasks if model else ()))
    ]
    if model is not None:
        # What the caller put in the model's own tasks holds for this run too.
        own = {name: without_fit(task).to_dict() for name, task in model.tasks.items()}
        pairs = [(Task(**own.get(task.name, {}) | task.to_dict()), source) for task, source in pairs]
    for field, data in (("train_file", training), ("validation_file", validation)):
        given = by_task(data, [task.name for task, _ in pairs])
        pairs = [
            (task, replace(source, **{field: given[task.name]}) if task.name in given else source)
            for task, source in pairs
        ]
    return pairs
