"""A config file and flags, as one mapping of settings."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from ..modeling.errors import UsageError, listing

Settings = dict[str, Any]


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text for its key's type to read. YAML 1.1 would turn the label `no` into False."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        if twice := sorted({str(key) for key in keys if keys.count(key) > 1}):
            raise yaml.MarkedYAMLError(problem=f"{listing(twice)} stands twice", problem_mark=node.start_mark)
        mapping = super().construct_mapping(node, deep)
        return {**mapping.pop("<<", {}), **mapping}


def parse_yaml(text: str) -> Any:
    return yaml.load(text, _TextLoader)


def read_settings(path: Path, extending: tuple[Path, ...] = ()) -> Settings:
    """A config, laid over the one that it `extends`."""
    if path.resolve() in extending:
        raise UsageError(f"{path} extends itself.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = json.loads(text) if path.suffix.lower() == ".json" else parse_yaml(text)
    except OSError as error:
        raise UsageError(f"Cannot read the config {path}: {error.strerror}.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise UsageError(f"{path} is not valid YAML or JSON: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict):
        raise UsageError(
            f"{path} is not a config, which maps keys to values. For a data file, use --train_file {path}."
        )
    if (base := settings.pop("extends", None)) is None:
        return settings
    return merged(read_settings(path.parent / str(base), (*extending, path.resolve())), settings)


def _is_flag(argument: str) -> bool:
    return re.match(r"--[^\W\d]", argument) is not None


def parse_command_line(argv: Sequence[str]) -> tuple[Path | None, Settings]:
    """The config's path, and the flags, with `--a.b c` as {"a": {"b": "c"}}. A flag with no value is true."""
    arguments = list(argv)
    path = Path(arguments.pop(0)).expanduser() if arguments and not _is_flag(arguments[0]) else None
    flags: Settings = {}
    while arguments:
        argument = arguments.pop(0)
        if not _is_flag(argument):
            raise UsageError(f"Unexpected {argument!r}. Give one config first, and then flags such as --seed 1.")
        name, equals, value = argument[2:].partition("=")
        values = [value] if equals else []
        while arguments and not equals and not _is_flag(arguments[0]):
            values.append(arguments.pop(0))
        flags = merged(flags, nested(name, values[0] if len(values) == 1 else values or True))
    return path, flags


def nested(dotted: str, value: Any) -> Settings:
    *parents, key = dotted.split(".")
    # Deeper than a task's own keys, the names are the user's labels.
    found = {key if parents[2:] else key.replace("-", "_"): value}
    for parent in reversed(parents):
        found = {parent: found}
    return found


def merged(base: Settings, overrides: Settings) -> Settings:
    both = {key for key in overrides if isinstance(base.get(key), dict) and isinstance(overrides[key], dict)}
    return base | overrides | {key: merged(base[key], overrides[key]) for key in both}
