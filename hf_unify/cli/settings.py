"""A config file and flags, as one mapping of settings."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import yaml

from ..modeling.errors import UsageError, listing

Settings = dict[str, Any]

FILE_KEYS = ("train_file", "validation_file", "test_file")
_MOST_CHARACTERS, _MOST_VALUES, _DEEPEST = 2_000_000, 200_000, 32


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text for its key's type to read. YAML 1.1 would turn the label `no` into False."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(str(key.value) if isinstance(key, yaml.ScalarNode) else id(key) for key, _ in node.value)
        if twice := sorted(str(key) for key, count in keys.items() if count > 1):
            raise yaml.MarkedYAMLError(problem=f"{listing(twice)} stands twice", problem_mark=node.start_mark)
        mapping = super().construct_mapping(node, deep)
        bases = mapping.pop("<<", [])
        bases = bases if isinstance(bases, list) else [bases]
        if not all(isinstance(base, dict) for base in bases):
            raise yaml.MarkedYAMLError(problem="<< takes a mapping or a list of them", problem_mark=node.start_mark)
        # Of several, the first wins.
        return {key: value for base in (*reversed(bases), mapping) for key, value in base.items()}


def _within_limits(parse: Callable[[str], Any], text: str) -> Any:
    """A few aliases of aliases can stand for a billion values."""
    refusal = UsageError(
        f"A config may have {_MOST_CHARACTERS:,} characters, and {_MOST_VALUES:,} values nested {_DEEPEST} deep, with "
        "its aliases written out. This one has more."
    )
    if len(text) > _MOST_CHARACTERS:
        raise refusal
    try:
        settings = parse(text)
    except RecursionError:
        raise refusal from None
    level, count = [settings], 0
    for _ in range(_DEEPEST):
        inner = (
            value.values() if isinstance(value, dict) else value for value in level if isinstance(value, dict | list)
        )
        level = list(islice(chain.from_iterable(inner), _MOST_VALUES + 1))
        if (count := count + len(level)) > _MOST_VALUES:
            break
    if level:
        raise refusal
    return settings


def parse_yaml(text: str) -> Any:
    return _within_limits(lambda text: yaml.load(text, _TextLoader), text)


def read_settings(path: Path, extending: tuple[Path, ...] = ()) -> Settings:
    """A config, laid over the one that it `extends`."""
    if path.resolve() in extending:
        raise UsageError(f"{path} extends itself.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        settings = _within_limits(json.loads, text) if path.suffix.lower() == ".json" else parse_yaml(text)
    except OSError as error:
        raise UsageError(f"Cannot read the config {path}: {error.strerror}.") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error} For a data file, use --train_file.") from None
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
    files: dict[str, list[str]] = {}
    while arguments:
        argument = arguments.pop(0)
        if not _is_flag(argument):
            raise UsageError(f"Unexpected {argument!r}. Give one config first, and then flags such as --seed 1.")
        name, equals, value = argument[2:].partition("=")
        values = [value] if equals else []
        while arguments and not equals and not _is_flag(arguments[0]):
            values.append(arguments.pop(0))
        if name.replace("-", "_").endswith(FILE_KEYS):
            # Any other flag that is repeated takes its last value.
            values = files[name] = files.get(name, []) + values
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
