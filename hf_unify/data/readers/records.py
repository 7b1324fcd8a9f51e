"""From records, whose fields may differ in name and type, to tables."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from typing import Any

import pyarrow as pa

from ...modeling.errors import UsageError
from ...modeling.kinds.cells import whole_characters
from ..names import distinct_names
from ..tally import LINE, Tally
from ..values import CONTAINERS

# A record's number and its fields.
Numbered = tuple[int, dict[str, Any]]

MAX_DEPTH, MAX_COLUMNS = 32, 20_000
# A larger object is a table of scores or ids, not a group of fields.
_MOST_FIELDS = 32
_TYPES = {
    "str": pa.string(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "list of str": pa.list_(pa.string()),
    "list of int": pa.list_(pa.int64()),
    "answers": pa.struct({"text": pa.list_(pa.string()), "answer_start": pa.list_(pa.int64())}),
}


def record_tables(
    records: Callable[[Tally], Iterable[Numbered]], place: str, tally: Tally, batch_size: int
) -> Iterator[pa.Table]:
    """The fields of an object are columns too, under dotted names."""
    # Any record may bring a new field or another type, so a first pass settles the columns.
    shapes: dict[str, set[str]] = {}
    for line, record in records(Tally()):
        try:
            for key, value in _with_inner_fields(record).items():
                shapes.setdefault(key, set()).add(_shape(value))
        except RecursionError:
            raise UsageError(
                f"{place}, {tally.unit} {line} is nested more than {MAX_DEPTH} deep, which is the limit. Flatten it."
            ) from None
        if len(shapes) > MAX_COLUMNS:
            raise UsageError(f"{place} has over {MAX_COLUMNS:,} different fields, which is the limit. Remove some.")
    if not shapes:
        raise UsageError(f"{place} holds no records. It needs a JSON object for each text.")
    fields = [_field(name, seen) for name, seen in zip(distinct_names(shapes), shapes.values(), strict=True)]
    remaining = ((line, _with_inner_fields(record)) for line, record in records(tally))
    for batch in batched(remaining, batch_size, strict=False):
        columns = [
            column_of([record.get(key) for _, record in batch], field.type)
            for key, field in zip(shapes, fields, strict=True)
        ]
        yield pa.table([*columns, [line for line, _ in batch]], schema=pa.schema([*fields, (LINE, pa.int64())]))


def _with_inner_fields(record: dict[str, Any], depth: int = 3) -> dict[str, Any]:
    inner = {
        f"{key}.{name}": value
        for key, group in record.items()
        if isinstance(group, dict) and depth and len(group) <= _MOST_FIELDS and "answer_start" not in group
        for name, value in _with_inner_fields(group, depth - 1).items()
    }
    return record | inner | record if inner else record


def _shape(value: Any, depth: int = 0) -> str:
    if isinstance(value, str):
        return "str"
    if _is_missing(value):
        return "missing"
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, list):
        inside = {_shape(item, depth + 1) for item in value} - {"missing"}
        return "list of " + " and ".join(sorted(inside))
    if isinstance(value, dict):
        inner = {key: _shape(item, depth + 1) for key, item in value.items()}
        is_answers = inner.keys() == {"text", "answer_start"} and inner["text"] in ("list of str", "list of ")
        return "answers" if is_answers and inner["answer_start"] in ("list of int", "list of ") else "dict"
    return "long" if isinstance(value, int) and abs(value) >= 2**63 else type(value).__name__


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _field(name: str, shapes: set[str]) -> pa.Field:
    """With the type that all the values share, or else text."""
    shapes = shapes - {"missing"}
    if any(shape.startswith("list of ") for shape in shapes - {"list of "}):
        shapes -= {"list of "}
    if len(shapes) == 1 and (type_ := _TYPES.get(min(shapes))):
        return pa.field(name, type_)
    has_containers = any(shape.startswith(("list", "dict", "answers")) for shape in shapes)
    return pa.field(name, pa.string(), metadata=CONTAINERS if has_containers else None)


def column_of(values: list[Any], type_: pa.DataType) -> pa.Array:
    """In a column of text, any other value stands as its JSON."""
    if type_ == pa.string():
        values = [
            value if isinstance(value, str) else None if _is_missing(value) else json.dumps(value, ensure_ascii=False)
            for value in values
        ]
    try:
        return pa.array(values, type_, from_pandas=True)
    except UnicodeEncodeError:
        mended = whole_characters(json.dumps(values, ensure_ascii=False))
        return pa.array(json.loads(mended), type_, from_pandas=True)
