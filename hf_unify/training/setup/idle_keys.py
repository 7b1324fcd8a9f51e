"""Refusing each key that would have no effect on the run."""

from dataclasses import fields, replace

from ...data.prepared import PreparedTask
from ...data.source import SPLITS, Source
from ...modeling.errors import UsageError, listing
from ...modeling.kinds.table import kind_of, unused_keys
from ...modeling.task import Task
from ..training_args import UnifyTrainingArguments

_OF_A_READER = ("column_names", "encoding", "delimiter", "quoting", "sheet")
# What heads on tokens do anyway.
_AS_IS: dict[str, tuple[object, ...]] = {"head_dropout": (0,), "head_layers": (0,), "text_prefix": ("",)}
_OF_A_DATA_SET = ("dataset_config_name", "validation_split", "test_split")


def _idle_keys(task: Task, source: Source, data: PreparedTask, layout: str | None, trains: bool) -> dict[str, str]:
    """The keys that the user gave `task` and that nothing reads, each with the reason. `data.task` is it, settled."""
    kind, given = kind_of(data.task), replace(task, kind=data.task.kind)
    idle = dict.fromkeys(unused_keys(given), f"a {data.task.kind} task has no use for it")
    idle |= {key: reason for key, reason in kind.idle_keys(is_asked=bool(layout)).items() if getattr(given, key)}
    if task.weight_column and trains and "train" not in data.origins:
        idle["weight_column"] = "it has no training rows, and scores are not weighted"
    read = {option for origin in data.origins.values() for option in origin.file.rows.tally.options}
    reasons = {key: "none of its files has a form that it applies to" for key in _OF_A_READER if key not in read}
    if source.dataset_name is None and all(origin.file.rows.is_file for origin in data.origins.values()):
        reasons |= dict.fromkeys(_OF_A_DATA_SET, "it is for a dataset_name")
    if trains and "validation" in data.origins and not data.origins["validation"].is_held_out:
        reasons |= dict.fromkeys(("validation_fraction", "group_column"), "its validation rows are given")
    is_read_whole = not any(source.file(split) is not None for split in SPLITS if split not in data.origins)
    return idle | {key: reason for key, reason in reasons.items() if getattr(source, key) and is_read_whole}


def settle_task_keys(
    pairs: list[tuple[Task, Source]],
    data: dict[str, PreparedTask],
    saved: dict[str, Task],
    shared: set[str],
    layout: str | None,
    trains: bool,
) -> None:
    """A key in `shared` was set for all tasks. It is enough that one has a use for it, and the others drop it."""
    idle = {task.name: _idle_keys(task, source, data[task.name], layout, trains) for task, source in pairs}
    for task, source in pairs:
        for key, reason in idle[task.name].items():
            is_inherited = task.name in saved and getattr(saved[task.name], key, None) == getattr(task, key, ...)
            if not is_inherited and not (key in shared and any(key not in keys for keys in idle.values())):
                raise UsageError(f"{key} has no effect on task {task.name!r}: {reason}. Remove it.")
            if not hasattr(source, key):
                data[task.name].task = replace(data[task.name].task, **{key: getattr(Task(task.name), key)})


def require_run_keys_used(args: UnifyTrainingArguments, tasks: list[Task], layout: str | None) -> None:
    kinds = [kind_of(task) for task in tasks]
    needs = {
        "a span task": (any("max_answer_length" in kind.keys for kind in kinds), ["n_best_size"]),
        "a task that scores whole texts": (
            not all(kind.reads_tokens for kind in kinds),
            ["head_dropout", "head_layers", "pooling", "text_prefix"],
        ),
        "the shared question layout": (layout == "shared", ["max_questions", "zero_shot"]),
        "an encoder that trains": (not args.freeze_encoder, ["zero_shot"]),
        "zero_shot and the default recipe": (args.zero_shot and args.recipe == "auto", ["answers_file"]),
        "freeze_encoder": (args.freeze_encoder, ["cache_features"]),
        "mixing: proportional": (args.mixing == "proportional", ["mixing_temperature"]),
    }
    defaults = {field.name: field.default for field in fields(args)}
    for what, (is_there, keys) in needs.items():
        if not is_there and (
            idle := [key for key in keys if getattr(args, key) not in (defaults[key], *_AS_IS.get(key, ()))]
        ):
            raise UsageError(f"{listing(idle)} has no effect without {what}. Remove it.")
