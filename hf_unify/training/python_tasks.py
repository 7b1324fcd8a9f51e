"""What a Python caller hands to `UnifyTrainer`, as arguments, tasks and sources."""

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from transformers import EarlyStoppingCallback

from ..data.source import SPLITS, Source
from ..modeling.base_model import UnifyModel
from ..modeling.errors import UsageError, require_choice
from ..modeling.loading import read_config
from ..modeling.task import Task
from .setup.warm_start import Checkpoint
from .training_args import UnifyTrainingArguments

# A Dataset, a DataFrame or a file, or a mapping of those by task.
TaskDatasets = Any
# One function for all tasks, or some by task.
TaskFunctions = Callable[..., Any] | Mapping[str, Callable[..., Any]] | None


def own_arguments(
    args: UnifyTrainingArguments, model: object, trainer_options: dict[str, Any], is_subclass: bool
) -> UnifyTrainingArguments:
    """A copy, since what one run chooses must not stick to arguments that the caller uses again."""
    if not isinstance(args, UnifyTrainingArguments):
        raise UsageError(f"args must be UnifyTrainingArguments, but is {type(args).__name__}.")
    if not isinstance(model, UnifyModel | str | os.PathLike | None):
        raise UsageError(
            f"model is a {type(model).__name__}. Pass its name, or MultiHeadModel.from_encoder(encoder, tasks)."
        )
    for name in ("model_init", "data_collator", "preprocess_logits_for_metrics"):
        if trainer_options.get(name) is not None:
            raise UsageError(f"UnifyTrainer builds its own models and batches, and takes no {name}. Remove it.")
    args = copy.copy(args)
    if isinstance(model, str | os.PathLike):
        args.model_name_or_path, args.left_open = os.fspath(model), args.left_open - {"model_name_or_path"}
    if any(isinstance(callback, EarlyStoppingCallback) for callback in trainer_options.get("callbacks") or ()):
        args.needs_validation, args.left_open = True, args.left_open - {"early_stopping_patience"}
    if is_subclass or any(trainer_options.get("optimizers", ())):
        # A trial model could not be trained in the same way.
        args.needs_validation = True
        if args.folds:
            raise UsageError("folds trains further models, which cannot share your optimizer or subclass.")
    return args


def by_task(data: TaskDatasets, names: list[str]) -> dict[str, Any]:
    """One data set serves every task, each reading its own columns."""
    if not isinstance(data, Mapping):
        return {} if data is None else dict.fromkeys(names, data)
    for name in data:
        require_choice("task", name, names)
    return dict(data)


def functions_by_task(option: str, given: TaskFunctions, names: list[str]) -> dict[str, Callable[..., Any]]:
    functions = by_task(given, names)
    if not all(map(callable, functions.values())):
        raise UsageError(f"{option} must be a function, or a mapping from the names of tasks to functions.")
    return functions


def _pair(entry: Any) -> tuple[Task, Source]:
    task, source = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, Source())
    task = Task(task) if isinstance(task, str) else task
    if not isinstance(task, Task) or not isinstance(source, Source):
        raise UsageError(f"Each of tasks must be a Task, a name or a (Task, Source) pair, but one is {entry!r}.")
    return Task(**task.to_dict()), source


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
        start = Checkpoint(read_config(args.model_name_or_path, args.hub_options))
        tasks = list(start.tasks) if start.is_ours and not args.fresh_heads else ["label"]
    pairs = [
        _pair(entry)
        for entry in ([tasks] if isinstance(tasks, Task | str) else tasks or (model.tasks if model else ()))
    ]
    if model is not None:
        # What the caller put in the model's own tasks holds for this run too.
        own = {name: task.without_fit().to_dict() for name, task in model.tasks.items()}
        pairs = [(Task(**own.get(task.name, {}) | task.to_dict()), source) for task, source in pairs]
    for field, data in (("train_file", training), ("validation_file", validation)):
        given = by_task(data, [task.name for task, _ in pairs])
        pairs = [
            (task, replace(source, **{field: given[task.name]}) if task.name in given else source)
            for task, source in pairs
        ]
    return pairs
