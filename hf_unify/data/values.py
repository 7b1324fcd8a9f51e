"""A cell as a typed value: a scalar, a tuple of them, or scores by name."""

import ast
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ..modeling.errors import UsageError
from ..modeling.kinds.cells import Cell, is_blank, split_labels

# The metadata of a text column in which a reader had to write lists or objects as JSON.
CONTAINERS = {b"holds": b"containers"}
_QUOTED = re.compile(r"""(?<=[\[,\s])("[^"]*"|'[^']*')(?=[\],\s])""")
_NUMPY_SCALAR = re.compile(r"""np\.\w+\(('[^']*'|"[^"]*"|[^()]*)\)""")
_SPACED_NUMBERS = re.compile(r"[\d\s.e+-]*")
# Python's parser takes a hundred times the memory of its text.
_LONGEST_LITERAL = 200_000


@dataclass(frozen=True)
class Scores:
    """A number for each label, as spaCy's `cats` has."""

    names: tuple[str, ...]
    values: tuple[float, ...]


def printed_container(text: str) -> Any:
    """The list or object that JSON, Python or numpy printed as `text`, or else None."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}") and not text.startswith(("('", '("')):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    text = _NUMPY_SCALAR.sub(r"\1", text)
    # numpy prints its lists with spaces alone, which Python would read as one joined text.
    if text[0] == "[" and "{" not in text and text.count("[") == 1:
        if quoted := _QUOTED.findall(text):
            return [part[1:-1] for part in quoted]
        if (parts := text[1:-1].split()) and {*parts} <= {"True", "False"}:
            return [part == "True" for part in parts]
        if _SPACED_NUMBERS.fullmatch(text[1:-1]):
            return text[1:-1].split()
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        found = ast.literal_eval(text) if len(text) < _LONGEST_LITERAL else None
        return found if isinstance(found, list | tuple | set | dict) else None
    return None


def typed_value(cell: Any) -> Cell:
    """A `UsageError` says why a container holds no labels; the caller adds the place."""
    if isinstance(cell, str):
        if (container := printed_container(cell)) is None:
            text = cell.strip()
            return tuple(split_labels(text[1:-1])) if text[:1] + text[-1:] == "[]" else cell
        cell = container
    if isinstance(cell, dict) and "choices" in cell:  # Label Studio's, for a row with several.
        cell = cell["choices"][0] if len(cell["choices"] or ()) == 1 else cell["choices"]
    if isinstance(cell, dict) and all(isinstance(value, int | float | None) for value in cell.values()):
        return Scores(tuple(map(str, cell)), tuple(float(value or 0) for value in cell.values())) if cell else None
    if isinstance(cell, list | tuple | set) and not any(isinstance(part, list | tuple | dict) for part in cell):
        return tuple(part for part in (sorted(cell, key=str) if isinstance(cell, set) else cell) if not is_blank(part))
    if isinstance(cell, list | tuple | dict):
        raise UsageError(
            f"{str(cell)[:80]!r} holds records or spans, not labels. Set label_column to the field with the label, "
            "with dots for one inside an object, as in meta.label."
        )
    return cell if cell == cell else None


def holds_containers(field: pa.Field, cells: list[str]) -> bool:
    """`cells` are some of the column's, as text."""
    if pa.types.is_nested(field.type) or field.metadata == CONTAINERS:
        return True
    return bool(cells) and all(printed_container(cell) is not None for cell in cells)
