"""The texts in what a Python caller passes."""

from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any

import numpy as np

from .errors import UsageError, listing
from .kinds.base import Kind
from .kinds.cells import whole_characters
from .kinds.table import kind_of
from .kinds.words import WORD_LIST_NAMES, is_one_tokenized_text
from .task import Task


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


def _cell(cell: Any, index: int, may_be_list: bool) -> str | list[str]:
    return [_text(part, index) for part in cell] if may_be_list and _is_column(cell) else _text(cell, index)


def _cells(kind: Kind, row: Any, index: int) -> list[str | list[str]]:
    if not isinstance(row, Mapping):
        return [
            _cell(cell, index, kind.takes_lists)
            for cell in (row if isinstance(row, list | tuple | np.ndarray) else [row])
        ]
    inner = {
        f"{key}.{name}": cell
        for key, group in row.items()
        if isinstance(group, Mapping)
        for name, cell in group.items()
    }
    row = inner | dict(row)
    for keys in (kind.input_columns, *kind.usual_columns):
        if keys and all(key in row for key in keys):
            return [_cell(row[key], index, kind.takes_lists or key.lower() in WORD_LIST_NAMES) for key in keys]
    wanted = listing(kind.input_columns or kind.usual_columns[-1])
    raise UsageError(f"Task {kind.task.name!r} reads {wanted}, but got {listing(row)}.")


def input_rows(inputs: Iterable[Any]) -> list[Any]:
    if (
        isinstance(inputs, Mapping)
        and inputs
        and all(map(_is_column, inputs.values()))
        and not is_one_tokenized_text(inputs)
    ):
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
    kind = kind_of(task)
    rows = [kind.input_cells(_cells(kind, row, index)) for index, row in enumerate(input_rows(inputs))]
    wanted = 2 if kind.takes_pairs else len(task.text_columns or (rows[0][:2] if rows else ())) or 1
    # A caller may have joined the texts already.
    wanted = 1 if task.joins_texts and not kind.takes_lists and rows and len(rows[0]) == 1 else wanted
    for index, row in enumerate(rows):
        if len(row) != wanted:
            form = {1: "one text", 2: "a pair of texts"}.get(wanted, f"{wanted} texts")
            raise UsageError(
                f"Task {task.name!r} takes a list with {form} for each input, but input {index} has {len(row)}."
            )
    return kind.texts_and_pairs([[row[at] for row in rows] for at in range(wanted)])
