"""Which columns hold the text, the label and the id."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from ..modeling.errors import UsageError, listing
from ..modeling.kinds.cells import is_blank, label_key, parse_number, parse_truth
from ..modeling.kinds.words import WORD_LIST_NAMES, reads_words
from ..modeling.task import Task
from .names import (
    ID_NAMES,
    LABEL_NAMES,
    SURE_LABEL_NAMES,
    SURE_TEXT_NAMES,
    TEXT_NAMES,
    TEXT_PAIRS,
    find_column,
    first_column,
    is_id_name,
    is_label_name,
    is_unnamed,
    matching_columns,
    name_key,
    require_column,
)
from .readers.grid import NAMED_BY_A_ROW
from .values import holds_containers, printed_container

_SAMPLE_ROWS = 1000
_WORD = re.compile(r"(?<!\S)[^\W\d_]")
# A name of this many words is more likely the first row of a file without a header.
_WORDS_OF_A_TEXT = 4
# What Label Studio adds to each row.
_TOOLS_FIELDS = ("annotator", "lead_time", "created_at", "updated_at")


@dataclass
class Columns:
    """A task's columns, as one file spells them. Several label columns are one 0/1 column a label."""

    texts: list[str]
    labels: list[str]
    id: str | None


def cell_as_text(cell: Any) -> str:
    return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else str(cell)


def texts_of(column: pa.Array | pa.ChunkedArray) -> list[str]:
    """Cells as text, with "" for a missing one."""
    if column.type == pa.string():
        return column.fill_null("").to_pylist()
    return list(map(cell_as_text, column.to_pylist()))


def lists_of(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Cells as lists, also where a file holds them printed. Any other cell stays as it is."""
    cells = column.to_pylist()
    printed = [printed_container(cell) if isinstance(cell, str) else None for cell in cells]
    return [cell if found is None else found for cell, found in zip(cells, printed, strict=True)]


def input_cells(table: pa.Table, names: list[str], takes_lists: bool) -> list[list[Any]]:
    """For each of the columns, its cells as texts, or as lists of texts where it may hold those."""

    def as_texts(cell: Any) -> str | list[str]:
        return [cell_as_text(part) for part in cell] if isinstance(cell, list | tuple) else cell_as_text(cell)

    return [
        list(map(as_texts, lists_of(table[name]))) if holds_lists(table, name, takes_lists) else texts_of(table[name])
        for name in names
    ]


def holds_lists(table: pa.Table, name: str, takes_lists: bool = True) -> bool:
    """Whether the column holds lists of plain values, where those may be input. A text such as `[1]` is none."""
    if not (takes_lists or name_key(name) in WORD_LIST_NAMES):
        return False
    cells = [cell for cell in lists_of(table[name].slice(0, _SAMPLE_ROWS)) if not is_blank(cell)]
    are_lists = all(isinstance(cell, list | tuple) for cell in cells)
    return bool(cells) and are_lists and not any(isinstance(part, list | dict) for cell in cells for part in cell)


def has_columns(task: Task, column_names: Iterable[str]) -> bool:
    """Whether all of the task's saved input columns are there. A text serves a task that was trained on words."""
    names = list(column_names)
    wanted = task.text_columns or []
    if reads_words(task) and first_column(SURE_TEXT_NAMES, names, ""):
        return True
    return bool(wanted) and all(matching_columns(name, names) for name in [*wanted, *listed(task.choices_column)])


def require_named_columns(overrides: Mapping[str, Any], column_names: list[str], place: str) -> None:
    """A saved name may give way to a guess, but not one that the user has just typed."""
    for option in ("text_columns", "label_column", "id_column", "choices_column", "query_column"):
        for name in parted(listed(overrides.get(option)), column_names):
            require_column(name, column_names, place, option)


def label_columns(task: Task) -> list[str]:
    return listed(task.label_column)


def listed(named: object) -> list[str]:
    return [] if named is None else list(map(str, named)) if isinstance(named, list | tuple) else [str(named)]


def parted(names: list[str], columns: list[str]) -> list[str]:
    """`a,b` names two columns, unless one is called so."""
    return [part.strip() for name in names for part in ([name] if matching_columns(name, columns) else name.split(","))]


class _Profile:
    """What the cells of one column look like."""

    def __init__(self, field: pa.Field, column: pa.ChunkedArray) -> None:
        self.cells = [cell for cell in texts_of(column) if not is_blank(cell)]
        self.has_containers = holds_containers(field, self.cells)
        self.is_text = column.type == pa.string() and not self.has_containers
        self.distinct = set(self.cells)

    @cached_property
    def is_numeric(self) -> bool:
        return all(parse_number(cell) is not None for cell in self.distinct)

    @property
    def is_unique(self) -> bool:
        return len(self.distinct) == len(self.cells)

    @property
    def is_marks(self) -> bool:
        return all(parse_truth(cell) is not None for cell in self.distinct)

    @property
    def has_words(self) -> bool:
        return self.is_text and any(_WORD.search(cell) for cell in self.distinct)

    @property
    def is_prose(self) -> bool:
        # Scripts without spaces have about a word in every two characters.
        starts = [cell[:200] for cell in self.cells]
        words = sum(len(_WORD.findall(start)) + sum(char >= "\u0e00" for char in start) / 2 for start in starts)
        return self.is_text and words >= 3 * len(self.cells) > 0 and len(self.distinct) > min(len(self.cells) / 2, 100)


class ColumnChooser:
    """Finds a task's columns in a table. Under `strict`, a column that the task names must be there."""

    # Whether a text column of any name may hold lists of words.
    takes_words = False

    def __init__(self, table: pa.Table, place: str, pair_two_texts: bool = False) -> None:
        self.table, self.place, self.pair_two_texts = table, place, pair_two_texts
        self.names: list[str] = table.column_names

    @cached_property
    def _sample(self) -> pa.Table:
        # Rows from all over, since files are often sorted by label.
        step = math.ceil(len(self.table) / 20) or 1
        size = min(step, _SAMPLE_ROWS // 20)
        return pa.concat_tables([self.table.slice(at, size) for at in range(0, len(self.table) or 1, step)])

    def _profile(self, name: str) -> _Profile:
        return _Profile(self.table.schema.field(name), self._sample[name])

    @cached_property
    def profiles(self) -> dict[str, _Profile]:
        return {name: self._profile(name) for name in self.names}

    def _inner(self, keys: Iterable[str]) -> list[str]:
        """The fields of objects that have one of these names. No other such field is ever guessed."""
        return [name for name in self.names if self._is_inner(name) and name_key(name.rpartition(".")[2]) in keys]

    def _is_inner(self, name: str) -> bool:
        return "." in name and name.partition(".")[0] in self.names

    def _first_of_lists(self, names: Iterable[str]) -> str | None:
        return next(
            (found for name in names if (found := self._first([name])) and holds_lists(self.table, found)), None
        )

    def _first(self, names: Iterable[str]) -> str | None:
        return first_column(names, self.names, self.place)

    def _free(self, taken: Iterable[str | None]) -> list[str]:
        """The columns that are not taken, and are neither ids nor a row index."""
        keys = {name_key(name) for name in taken if name}
        return [
            name
            for name in self.names
            if not (name_key(name) in keys or is_id_name(name) or is_unnamed(name) or self._is_inner(name))
        ]

    def shows_kind(self, task: Task) -> bool:
        """Whether the table is plainly one for this family, where the task names no kind."""
        return False

    def texts(self, task: Task, strict: bool) -> list[str]:
        found = self._texts(task, strict)
        for name in found:
            is_text = not (self._profile(name).has_containers or pa.types.is_binary(self.table[name].type))
            if not is_text and not holds_lists(self.table, name, self.takes_words):
                raise UsageError(
                    f"In {self.place}, {name!r} holds lists, objects or bytes, not texts. Set text_columns, with dots "
                    "for a field inside an object, as in data.text. A column with lists of words is called tokens."
                )
        return found

    def input_texts(self, task: Task) -> list[str]:
        """The text columns of a file that is only to be answered."""
        return self.texts(task, strict=False)

    def _texts(self, task: Task, strict: bool) -> list[str]:
        saved = parted(task.text_columns or [], self.names)
        if saved and ((strict and not reads_words(task)) or all(matching_columns(name, self.names) for name in saved)):
            return [require_column(name, self.names, self.place, "text_columns") for name in saved]
        return self._unnamed_texts(task, saved, strict)

    def _unnamed_texts(self, task: Task, saved: list[str], strict: bool) -> list[str]:
        """The text columns where the task names none, or where the table lacks the `saved` ones."""
        found = self._guess_texts(task)
        if saved and len(found) != len(saved) and not (task.joins_texts and self.names == found == ["text"]):
            raise UsageError(
                f"The task {task.name!r} reads {listing(saved)}, but {self.place} has {listing(self.names)}. "
                "Rename its columns, or set column_names if it has no header."
            )
        for name in found:
            require_column(name, self.names, self.place, "text_columns")
            if len(name.split()) >= _WORDS_OF_A_TEXT or not (strict or self._has_evident_header(task)):
                raise self._no_header(name, "text_columns")
        return found

    def _has_evident_header(self, task: Task) -> bool:
        """With no label to give it away, a first row of data would pass for a header, and lose its answer."""
        known = {*TEXT_NAMES, *LABEL_NAMES, *ID_NAMES, *map(name_key, [*label_columns(task), task.id_column or "id"])}
        return self.table.schema.metadata != NAMED_BY_A_ROW or not known.isdisjoint(map(name_key, self.names))

    def _guess_texts(self, task: Task) -> list[str]:
        free = self._free([*label_columns(task), task.id_column, task.weight_column, *SURE_LABEL_NAMES])
        for pair in TEXT_PAIRS:
            if len(found := [name for key in pair for name in free if name_key(name) == key]) == 2:
                return found
        wordy = [name for name in free if self.profiles[name].has_words]
        sure = [name for name in free if name_key(name) in SURE_TEXT_NAMES]
        likely = [name for name in free if name_key(name) in TEXT_NAMES or self.profiles[name].is_prose]
        if self.pair_two_texts and len(wordy) == 2:
            return wordy
        not_labels = [name for name in wordy if name_key(name) not in LABEL_NAMES]
        found = sure or [name for name in likely if name_key(name) not in LABEL_NAMES] or likely
        found = found or self._inner(SURE_TEXT_NAMES) or not_labels or self._inner(TEXT_NAMES)
        found = found or [name for name in free if name_key(name) in WORD_LIST_NAMES]
        if queries := [name for name in wordy if name_key(name) == name_key(task.query_column)]:
            found = list(dict.fromkeys(queries + found))
        if (
            len(found) == 1
            or (len(found) == 2 and task.query_column)
            or (len(found) == 2 == len(task.text_columns or []))
        ):
            return found
        cause = f"{listing(name[:40] for name in found)} could each be the text" if found else "no column holds text"
        cure = f"Call the right one {listing(task.text_columns)}" if task.text_columns else "Set text_columns"
        raise UsageError(
            f"In {self.place}, {cause} (the columns are {listing(name[:40] for name in self.names)}). "
            f"{cure}, or set column_names if the file has no header."
        )

    def labels(self, task: Task, texts: list[str], strict: bool) -> list[str]:
        """The label columns, or none where the table has nothing that could be one."""
        saved = parted(label_columns(task), self.names)
        if saved and (strict or all(matching_columns(name, self.names) for name in saved)):
            found = [require_column(name, self.names, self.place, "label_column") for name in saved]
            if both := set(found) & set(texts):
                raise UsageError(f"{listing(both)} is both a text and the label. Correct label_column or text_columns.")
            return found
        return self._unnamed_labels(task, saved, texts)

    def _unnamed_labels(self, task: Task, saved: list[str], texts: list[str]) -> list[str]:
        if saved:
            # Any other column may be another task's label.
            return [name for name in self._free(texts) if is_label_name(name, task.name)][:1]
        found = self._guess_labels(task, texts)
        for name in found:
            require_column(name, self.names, self.place, "label_column")
            cells = {label_key(cell) for cell in self.profiles[name].distinct}
            if len(found) == 1 and (label_key(name) in cells - LABEL_NAMES or parse_number(name) is not None):
                raise self._no_header(name, "label_column")
        return found

    def _guess_labels(self, task: Task, texts: list[str]) -> list[str]:
        free = self._free([*texts, task.id_column, task.query_column, task.weight_column])
        for keys in ({name_key(task.name)}, {"label"}, SURE_LABEL_NAMES):
            if len(found := [name for name in free if name_key(name) in keys]) == 1:
                return found
        inner = self._inner(SURE_LABEL_NAMES)
        parents = {name.partition(".")[0] for name in (*texts, *inner)} | (
            {"data"} if "data.text" in self.names else set()
        )
        filled = [name for name in free if self.profiles[name].cells and name not in {*parents, *_TOOLS_FIELDS}]
        marks = [name for name in filled if self.profiles[name].is_marks]
        if len(marks) > 1 and self._takes_marks(task, are_all=marks == filled):
            return marks
        # A label repeats, unless it is a score.
        varied = [name for name in filled if len(self.profiles[name].distinct) > 1]
        likely = [name for name in varied if self.profiles[name].is_numeric or not self.profiles[name].is_unique]
        found = [name for name in filled if name_key(name) in LABEL_NAMES] or inner + likely or filled
        if len(found) > 1:
            raise UsageError(
                f"In {self.place}, {listing(found)} could each be the label. Set label_column to one of them, "
                "or to a list if each is the 0/1 column of one label."
            )
        return found

    def _takes_marks(self, task: Task, are_all: bool) -> bool:
        """Whether several 0/1 columns are the task's labels. `are_all` says that no other column could be."""
        return False

    def id(self, task: Task, taken: list[str], strict: bool) -> str | None:
        if task.id_column is not None:
            if strict:
                return require_column(task.id_column, self.names, self.place, "id_column")
            if found := find_column(task.id_column, self.names, self.place):
                return found
        free = [name for name in self.names if name not in taken]
        named = [name for key in ID_NAMES for name in free if name_key(name) == key]
        unique = [name for name in free if is_id_name(name) and self.profiles[name].is_unique]
        # Ids numbered 1 and 2 belong to the texts of a pair, not to the row.
        unique = [name for name in unique if not any(char.isdigit() for char in name)]
        return named[0] if named else unique[0] if len(unique) == 1 else None

    def naming(self, task: Task, columns: Columns) -> Task:
        """The task with the names of these columns."""
        label_column = columns.labels if len(columns.labels) > 1 else next(iter(columns.labels), task.label_column)
        return replace(
            task, text_columns=columns.texts, label_column=label_column, id_column=columns.id or task.id_column
        )

    def _no_header(self, name: str, option: str) -> UsageError:
        return UsageError(
            f"{self.place} seems to have no header: {name[:60]!r} looks like data. "
            f"Set column_names, or set {option} if that is the column's name."
        )
