"""Settings as a run: its arguments, tasks and stages."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.glue import glue_tasks
from ..data.source import SPLITS, Source
from ..modeling.errors import UsageError, require_choice, suggestion
from ..modeling.loading import read_config
from ..modeling.task import Task
from ..training.run import STAGES, Run
from ..training.setup.warm_start import Checkpoint
from ..training.training_args import UnifyTrainingArguments
from .settings import FILE_KEYS, Settings, merged, parse_command_line, read_settings
from .stock_flags import STOCK_KEYS, WITHOUT_TRAINING, in_our_terms, with_stock_defaults
from .values import field_types, typed, typed_fields

_TASK_KEYS = (field_types(Task).keys() | field_types(Source).keys()) - {
    "name",
    "fitted",
    "sureness_weights",
    "open_labels",
    "unread",
}
_TOP_KEYS = {
    *field_types(UnifyTrainingArguments),
    *_TASK_KEYS,
    *STOCK_KEYS,
    "tasks",
    "data_dir",
    "task_name",
    "only_tasks",
}
_OF_THE_HUB = ("dataset_name", "dataset_config_name", "validation_split", "test_split")


def _require_known(settings: Settings, known: set[str], where: str) -> None:
    for key in settings:
        if key not in known:
            raise UsageError(f"Unknown key {key!r}{where}. {suggestion(key, sorted(known))}")


def _checked(settings: Settings, where: str, kind: str | None) -> Settings:
    # As in the stock scripts, --no_x turns x off.
    negated = {key for key in settings if key not in _TOP_KEYS and str(key).removeprefix("no_") in _TOP_KEYS}
    settings = {
        key[3:] if key in negated else key: False if key in negated else value for key, value in settings.items()
    }
    if "sweep" in settings:
        raise UsageError(f"There is a sweep{where}. Run it with `hf-unify sweep`.")
    _require_known(settings, _TOP_KEYS, where)
    tasks = settings.get("tasks", {})
    if not isinstance(tasks, dict) or not all(isinstance(task, dict) for task in tasks.values()):
        raise UsageError(f"tasks{where} must map each task's name to its keys, such as train_file.")
    for name, task in tasks.items():
        if not isinstance(task.get("local", {}), dict):
            raise UsageError(f"local of task {name!r}{where} must map keys, such as train_file, to values.")
        _require_known(task | task.get("local", {}), _TASK_KEYS | {"local"}, f" of task {name!r}{where}")
    return in_our_terms(settings, kind)


def _located(settings: Settings, folder: Path) -> Settings:
    """With its data paths, and those of its tasks, starting at `folder`."""

    def at(paths: Any) -> Any:
        if isinstance(paths, list):
            return [*map(at, paths)]
        return str(folder / Path(paths).expanduser()) if isinstance(paths, str) else paths

    located: Settings = {key: at(settings[key]) for key in (*FILE_KEYS, "answers_file") if key in settings}
    name = settings.get("dataset_name")
    located |= {"dataset_name": str(folder / name)} if isinstance(name, str) and (folder / name).is_dir() else {}
    located |= (
        {"tasks": {name: _located(task, folder) for name, task in settings["tasks"].items()}}
        if "tasks" in settings
        else {}
    )
    return settings | located


def _with_local_files(settings: Settings) -> Settings:
    """Each task that has `local` keys takes them in place of its Hub data set."""

    def local(task: Settings) -> Settings:
        return {key: value for key, value in task.items() if key not in _OF_THE_HUB} | task["local"]

    tasks = {name: local(task) for name, task in settings.get("tasks", {}).items() if "local" in task}
    return settings | {"tasks": settings["tasks"] | tasks} if tasks else settings


def read_run(argv: Sequence[str], kind: str | None = None) -> Run:
    """`kind` is that of a task given by flags alone."""
    path, flags = parse_command_line(argv)
    return build_run({} if path is None else read_settings(path), flags, path, kind)


def build_run(saved: Settings, flags: Settings, path: Path | None = None, kind: str | None = None) -> Run:
    saved, flags = _checked(saved, f" in {path}", kind), _checked(flags, " among the flags", kind)
    settings = merged(saved, flags)
    asked = {
        stage: typed(f"do_{stage}", settings[f"do_{stage}"], bool, "") for stage in STAGES if f"do_{stage}" in settings
    }
    is_stock = any(asked.values()) and "tasks" not in settings
    # The stock scripts' JSON files, like all flags, have paths that start at the working directory.
    home = Path() if path is None or is_stock else path.parent
    given_dir = typed("data_dir", settings.get("data_dir"), str | None, "")
    data_dir = None if given_dir is None else (Path() if "data_dir" in flags else home) / Path(given_dir).expanduser()
    saved = _located(saved, home) if data_dir is None else _located(_with_local_files(saved), data_dir)
    flags = _located(flags, data_dir or Path())
    settings = merged(saved, flags)
    if is_stock:
        settings = with_stock_defaults(settings, kind or settings.get("kind"))
    args = UnifyTrainingArguments(**typed_fields(UnifyTrainingArguments, settings))

    stages = {stage: asked.get(stage, False) for stage in STAGES} if is_stock else asked
    presets = _presets(settings, data_dir)
    names = _task_names(saved, flags, list(presets))
    if not names:
        if not settings.keys() & {*FILE_KEYS, "dataset_name"}:
            raise UsageError(
                "There is nothing to read. Give a config with tasks, or --train_file, --dataset_name or --task_name."
            )
        settings = ({"kind": kind} if kind else {}) | settings
        start = Checkpoint(read_config(args.model_name_or_path, args.hub_options))
        names = [start.lone_task_name(settings.get("kind"))]
        if is_stock and not start.is_ours and not stages["train"]:
            settings = WITHOUT_TRAINING.get(str(settings.get("kind")), {}) | settings

    pairs = []
    for name in names:
        task, source = _layered_task(name, presets.get(name), settings, saved, flags)
        pairs.append((task, _for_stages(source, stages, args)))
    return Run(
        args, [pair for pair in pairs if _has_data(pair[1])] or pairs, stages, is_stock, settings.keys() & _TASK_KEYS
    )


def _task_names(saved: Settings, flags: Settings, presets: list[str]) -> list[str]:
    settings = merged(saved, flags)
    known = [*presets, *saved.get("tasks", {})]
    for name, own in flags.get("tasks", {}).items():
        if known and name not in known and not own.keys() & {*FILE_KEYS, "dataset_name"}:
            raise UsageError(f"The flags name the unknown task {name!r}. {suggestion(name, known)}")
    names = list(dict.fromkeys([*presets, *settings.get("tasks", {})]))
    if only := typed("only_tasks", settings.get("only_tasks"), list[str] | None, ""):
        for name in only:
            require_choice("task in only_tasks", name, names)
        names = only
    return names


def _layered_task(
    name: str, preset: tuple[Task, Source] | None, settings: Settings, saved: Settings, flags: Settings
) -> tuple[Task, Source]:
    # From weakest to strongest: the config's top level, its task, a plain flag, a flag for the task.
    layers = (settings, saved.get("tasks", {}).get(name, {}), flags, flags.get("tasks", {}).get(name, {}))
    own: Settings = {}
    for layer in layers:
        own = merged(own, {key: value for key, value in layer.items() if key in _TASK_KEYS})
    task, source = preset or (Task(name), Source())
    where = f" of task {name!r}"
    task = Task(**task.to_dict() | typed_fields(Task, own, where))
    return task, replace(source, **typed_fields(Source, own, where))


def _has_data(source: Source) -> bool:
    return source.dataset_name is not None or any(
        source.file(split) is not None for split in SPLITS if split not in source.unread
    )


def _for_stages(source: Source, stages: dict[str, bool], args: UnifyTrainingArguments) -> Source:
    """Without the splits that no stage will read."""
    unread = ["test"] if stages.get("predict") is False else []
    unread += ["validation"] if stages.get("eval") is False and not args.do_eval else []
    return replace(source, unread=tuple(unread))


def _presets(settings: Settings, data_dir: Path | None) -> dict[str, tuple[Task, Source]]:
    names = typed("task_name", settings.get("task_name"), list[str] | None, "") or []
    folder = None if data_dir is None else str(data_dir)
    return {task.name: (task, source) for name in names for task, source in glue_tasks(name.strip().lower(), folder)}
