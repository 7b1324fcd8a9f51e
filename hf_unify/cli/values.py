"""Settings as the types that their dataclass fields declare."""

import json
from contextlib import suppress
from dataclasses import fields
from typing import Annotated, Any

import yaml
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from ..modeling.errors import UsageError
from .settings import FILE_KEYS, Settings, parse_yaml

_LENIENT = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True, allow_inf_nan=False)
# Where a field takes more from a config than its annotation says, or less.
_TYPES: dict[str, Any] = {
    "labels": list[str] | dict[str, str] | None,
    "text_columns": list[str] | str | None,
    "column_names": list[str] | str | None,
    "resume_from_checkpoint": Annotated[bool | str | None, Field(union_mode="left_to_right")],
    "sheet": int | str | None,
    "token": str | None,
    **dict.fromkeys(FILE_KEYS, str | list[str] | None),
}
# Their values are our own words, however they are typed.
_KEYWORDS = (
    "kind",
    "metric",
    "loss",
    "span_head",
    "architecture",
    "question_layout",
    "mixing",
    "recipe",
    "pooling",
    "long_texts",
)
# Mappings whose values have no declared type.
_FREE_FORM = ("head_options", "_kwargs", "_config")


def field_types(dataclass: Any) -> dict[str, Any]:
    return {field.name: _TYPES.get(field.name, field.type) for field in fields(dataclass) if field.init}


def _guessed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _guessed(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_guessed(inner) for inner in value]
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(value.lower() if value in ("True", "False") else value)
    return value


def typed(key: str, value: Any, annotation: Any, where: str) -> Any:
    adapter = TypeAdapter(annotation, config=_LENIENT)
    readings = [value.lower().replace("-", "_") if key in _KEYWORDS and isinstance(value, str) else value]
    if isinstance(value, str):
        if value[:1] in ("[", "{") and key not in ("question", "text_prefix", "text_separator", "label_separator"):
            with suppress(yaml.YAMLError):
                readings.insert(0, parse_yaml(value))
        readings += [None] if value.lower() in ("none", "null") else [value.split(",")]
        readings = readings[::-1] if value == "null" else readings
    if key.endswith(_FREE_FORM):
        readings = [_guessed(reading) for reading in readings]
    problem = ""
    for reading in readings:
        try:
            found = adapter.validate_python(reading)
        except ValidationError as error:
            problem = problem or error.errors()[0]["msg"]
        else:
            # A flag with no value is true, which must not pass for the number 1.
            if isinstance(found, bool) or not isinstance(value, bool):
                return found
            problem = "It takes a number"
    given = "has no value" if value is True else f"is {value!r}"
    raise UsageError(f"{key}{where} {given}. {problem}.")


def typed_fields(dataclass: Any, settings: Settings, where: str = "") -> Settings:
    """Those of the settings that are the dataclass's fields."""
    types = field_types(dataclass)
    return {key: typed(key, value, types[key], where) for key, value in settings.items() if key in types}
