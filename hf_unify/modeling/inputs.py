"""The texts in what a Python caller passes."""

from collections.abc import Iterable, Mapping
from typing import Any

from .cells import is_blank
from .errors import UsageError, listing
from .kinds import kind_of
from .task import Task

_USUAL_KEYS = (["question", "context"], ["text", "text_pair"], ["text"])


def _texts(task: Task, row: Any) -> list[Any]:
    if not isinstance(row, Mapping):
        return list(row) if isinstance(row, list | tuple) else [row]
    for keys in (task.text_columns, *_USUAL_KEYS):
        if keys and all(key in row for key in keys):
            return [row[key] for key in keys]
    raise UsageError(f"Task {task.name!r} reads {listing(task.text_columns or ['text'])}, but got {listing(row)}.")


def input_rows(inputs: Iterable[Any]) -> list[Any]:
    if isinstance(inputs, Mapping) and inputs and all(isinstance(column, list) for column in inputs.values()):
        # Columns, as a slice of a Dataset is.
        return [dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True)]
    if hasattr(inputs, "columns") and hasattr(inputs, "to_dict"):
        return list(inputs.to_dict("records"))
    return [inputs] if isinstance(inputs, str | Mapping) else list(inputs)


def split_inputs(task: Task, inputs: Iterable[Any]) -> tuple[list[str], list[str] | None]:
    """Texts, pairs or mappings by column name, as the first texts and the second ones."""
    rows = [_texts(task, row) for row in input_rows(inputs)]
    wanted = 2 if kind_of(task).reads_spans else len(task.text_columns or (rows[0][:2] if rows else ())) or 1
    for index, row in enumerate(rows):
        if len(row) != wanted:
            form = "one text" if wanted == 1 else "a pair of texts"
            raise UsageError(
                f"Task {task.name!r} takes a list with {form} for each input, but input {index} has {len(row)}."
            )
    columns = [
        [row[at] if isinstance(row[at], str) else "" if is_blank(row[at]) else str(row[at]) for row in rows]
        for at in range(wanted)
    ]
    return columns[0], columns[1] if wanted == 2 else None
