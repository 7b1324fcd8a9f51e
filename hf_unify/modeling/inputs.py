"""The texts in what a Python caller passes."""

from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np

from .errors import UsageError, listing
from .kinds.cells import whole_characters
from .kinds.table import kind_of
from .task import Task

_USUAL_KEYS = (["question", "context"], ["text", "text_pair"], ["text"])


def _text(cell: Any, index: int) -> str:
    if isinstance(cell, str):
        return whole_characters(cell)
    # pandas has several ways to say that a cell is missing, and is not always installed.
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(cell, Number):
        return str(cell) if cell == cell else ""
    cure = "Decode it first." if isinstance(cell, bytes) else "Give a str."
    raise UsageError(f"Input {index} holds a {type(cell).__name__} where a text should be. {cure}")


def _is_column(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _texts(task: Task, row: Any) -> list[Any]:
    if not isinstance(row, Mapping):
        return list(row) if isinstance(row, list | tuple | np.ndarray) else [row]
    for keys in (task.text_columns, *_USUAL_KEYS):
        if keys and all(key in row for key in keys):
            return [row[key] for key in keys]
    raise UsageError(f"Task {task.name!r} reads {listing(task.text_columns or ['text'])}, but got {listing(row)}.")


def input_rows(inputs: Iterable[Any]) -> list[Any]:
    if isinstance(inputs, Mapping) and inputs and all(map(_is_column, inputs.values())):
        # Columns, as a slice of a Dataset is.
        columns = [list(column) for column in inputs.values()]
        if len(set(map(len, columns))) > 1:
            raise UsageError(f"The columns {listing(inputs)} differ in length. Give each a text for every row.")
        return [dict(zip(inputs, row, strict=True)) for row in zip(*columns, strict=True)]
    if hasattr(inputs, "columns") and hasattr(inputs, "to_dict"):
        return list(inputs.to_dict("records"))
    return list(inputs) if _is_column(inputs) else [inputs]


def split_inputs(task: Task, inputs: Iterable[Any]) -> tuple[list[str], list[str] | None]:
    """Texts, pairs or mappings by column name, as the first texts and the second ones."""
    rows = [_texts(task, row) for row in input_rows(inputs)]
    wanted = 2 if kind_of(task).takes_pairs else len(task.text_columns or (rows[0][:2] if rows else ())) or 1
    # A caller may have joined the texts already.
    wanted = 1 if task.joins_texts and rows and len(rows[0]) == 1 else wanted
    for index, row in enumerate(rows):
        if len(row) != wanted:
            form = {1: "one text", 2: "a pair of texts"}.get(wanted, f"{wanted} texts")
            raise UsageError(
                f"Task {task.name!r} takes a list with {form} for each input, but input {index} has {len(row)}."
            )
    return task.texts_and_pairs([[_text(row[at], index) for index, row in enumerate(rows)] for at in range(wanted)])
