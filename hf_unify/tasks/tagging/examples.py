"""A file's rows, each with its entities as spans of characters."""

import re
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import Columns, cell_as_text, input_cells, lists_of, texts_of
from ...data.examples import Examples, no_labels
from ...data.holdout import rarest_labels
from ...data.names import first_column
from ...data.rows import Rows
from ...data.source import Source
from ...data.tally import Tally
from ...modeling.errors import UsageError, listing
from ...modeling.kinds.base import MAX_LABELS
from ...modeling.kinds.cells import commonest_spellings, is_blank, label_key, spelling
from ...modeling.kinds.tagging.kind import Tagging
from ...modeling.kinds.tagging.tags import Tag, entities_of, is_outside, parse_tags
from ...modeling.kinds.words import join_words, trimmed
from ...modeling.task import Task
from .spans import MarkedSpan, count_in_a_word, count_overlapping, marked_spans, placed

_TARGET = pa.list_(pa.struct({"start": pa.int64(), "end": pa.int64(), "label": pa.string()}))
# A file has a tag for each word, but few different ones.
_spelling, _label_key = lru_cache(MAX_LABELS)(spelling), lru_cache(MAX_LABELS)(label_key)


class TaggingExamples(Examples):
    def __init__(self, task: Task, rows: Rows, columns: Columns, source: Source) -> None:
        super().__init__(task, rows, columns, source)
        if len(columns.texts) != 1 or len(columns.labels) > 1:
            raise UsageError(f"Task {task.name!r}: a tagging task has one text column and one label column.")
        [inputs], cells = input_cells(rows.table, columns.texts, takes_lists=True), self._label_cells()
        by_word = [None if marked_spans(cell) is not None else self._tag_names(cell) for cell in cells]
        self.tags = self._tags({name for names in by_word for name in names or ()})
        self.entities: list[list[MarkedSpan] | None] = []
        self.faults = np.zeros((3, len(rows)), dtype=int)
        starts = []
        for row, (words, cell, names) in enumerate(zip(inputs, cells, by_word, strict=True)):
            text, places = _words_in(words)
            starts.append([start for start, _ in places])
            try:
                self.entities.append(self._of_tags(names, places) if names else self._of_spans(cell, text, row))
            except UsageError as error:
                raise UsageError(f"{rows.place_of(row)}: {error}") from None
            if cell == [] and isinstance(words, list) and words and self.tags:
                raise UsageError(f"{rows.place_of(row)} has {len(words)} words and no tags. Give each word one.")
        self.labelled = np.array([spans is not None for spans in self.entities])
        self.extras["word_starts"] = pa.array(starts, pa.list_(pa.int32()))

    @classmethod
    def read(cls, task: Task, splits: dict[str, tuple[Rows, Columns]], source: Source) -> dict[str, Self]:
        (first, (rows, columns)), *others = splits.items()
        names = rows.class_names(columns.labels[0]) if columns.labels and not task.labels else None
        in_order = names or (None if task.open_labels or first != "train" else task.labels) or []
        if names or (any(map(is_outside, in_order)) and not task.label_values):
            task = replace(task, labels=in_order, label_values=list(map(str, range(len(in_order)))))
        main = cls(task, rows, columns, source)
        if not main.labelled.any() and first != "test":
            raise no_labels(rows, columns)
        # Training gives a stock head our own way to read words, and may add to its tags.
        given = replace(main.task, head_options={}) if first == "train" and Tagging(task).is_stock else main.task
        try:
            main.task = Tagging(given).settle(Counter(span.label for spans in main.entities for span in spans or ()))
        except UsageError as error:
            raise UsageError(f"Task {task.name!r}, {rows.place}: {error} Check label_column.") from None
        if first == "train" and (new := main._new_types()).any():
            raise UsageError(
                f"{rows.place_of(int(new.argmax()))} has a type of entity that labels lacks. List it there."
            )
        return {first: main} | {split: cls(main.task, *file, source) for split, file in others}

    def _label_cells(self) -> list[Any]:
        """None for a row that nobody has tagged. In a tool's export, one that was seen and has no spans is tagged."""
        table = self.rows.table
        if not self.columns.labels:
            return [None] * len(table)
        cells = [None if is_blank(cell) else cell for cell in lists_of(table[self.columns.labels[0]])]
        if "answer" in table.column_names and {*texts_of(table["answer"])} <= {"accept", "reject", "ignore"}:
            return [
                (cell or []) if answer == "accept" else None
                for cell, answer in zip(cells, texts_of(table["answer"]), strict=True)
            ]
        if "Comments" in table.column_names and (count := sum(not cell for cell in cells)):
            self.notes.append(
                f"reads {count:,} rows without a span as having no entity; remove any that nobody has annotated"
            )
        if seen := first_column(["annotator", "Comments"], table.column_names, self.rows.place):
            return [
                [] if cell is None and mark is not None else cell
                for cell, mark in zip(cells, table[seen].to_pylist(), strict=True)
            ]
        return cells

    def _tag_names(self, cell: Any) -> list[str] | None:
        names = cell.split() if isinstance(cell, str) else cell
        is_flat = isinstance(names, list | tuple) and not any(isinstance(name, list | tuple | dict) for name in names)
        return [_spelling(cell_as_text(name)) for name in names] if is_flat else None

    def _tags(self, names: set[str]) -> dict[str, Tag]:
        """What each of the file's names for a tag stands for."""
        if not all(name.lstrip("-").isdigit() for name in names):
            tags = parse_tags(names)
            types = commonest_spellings(Counter(tag.type for tag in tags.values()), label_key)
            return {name: tag._replace(type=types[label_key(tag.type)]) for name, tag in tags.items()}
        task, by_class = self.task, self.rows.class_names(self.columns.labels[0]) if names else None
        in_order = by_class or task.labels or []
        # The order of tags that were worked out from names says nothing of any file's numbers.
        values = (
            list(map(str, range(len(in_order))))
            if by_class or (Tagging(task).is_stock and not task.label_values)
            else task.label_values
        )
        numbered = dict(zip(values or (), parse_tags(in_order).values(), strict=False))
        if unknown := sorted(names - numbered.keys()):
            raise UsageError(
                f"The tags of {self.rows.place} are numbers, and nothing names {listing(unknown, 4)}. Set labels to "
                "the tags in their order, such as [O, B-PER, I-PER]."
            )
        return numbered if names else {}

    def _of_tags(self, names: list[str], places: list[tuple[int, int]]) -> list[MarkedSpan]:
        if len(names) != len(places):
            raise UsageError(f"There are {len(places)} words and {len(names)} tags. Give each word one.")
        if "" in names:
            raise UsageError("A tag is blank. Write O for a word outside all entities.")
        entities = entities_of([self.tags[name] for name in names])
        return [MarkedSpan(places[first][0], places[after - 1][1], type_) for first, after, type_ in entities]

    def _of_spans(self, cell: Any, text: str, row: int) -> list[MarkedSpan] | None:
        if cell is None:
            return None
        if (given := marked_spans(cell)) is None:
            raise UsageError(f'{str(cell)[:80]!r} holds neither tags nor spans. Write a span as [start, end, "label"].')
        spans = sorted({placed(span, text) for span in given})
        moved = sum(span.text is not None and text[span.start : span.end] != span.text for span in given)
        self.faults[:, row] = count_overlapping(spans), count_in_a_word(spans, text), moved
        return spans

    def _new_types(self) -> np.ndarray:
        """For each row, its entities of a type that the task has no tag for."""
        known = self._types.keys()
        return np.array([sum(_label_key(span.label) not in known for span in spans or ()) for spans in self.entities])

    @property
    def _types(self) -> dict[str, str]:
        return {label_key(tag.type): tag.type for tag in parse_tags(self.task.labels or ()).values() if tag.type}

    def _usable(self, chosen: np.ndarray, role: str, tally: Tally) -> np.ndarray:
        faults = ("spans_overlapping", "spans_in_a_word", "spans_moved", "spans_of_new_types")
        for what, counts in zip(faults, [*self.faults, self._new_types()], strict=True):
            self._count(tally, what, chosen * counts)
        return super()._usable(chosen, role, tally)

    def _target_key(self, role: str) -> object:
        return sorted(self.tags.items()), self._types

    def _targets(self, used: np.ndarray, role: str, first: int, size: int) -> pa.Array:
        types = self._types

        def target(span: MarkedSpan) -> dict[str, Any]:
            return {"start": span.start, "end": span.end, "label": types.get(_label_key(span.label), span.label)}

        rows = (self.entities[row] for row in used)
        return pa.array([None if spans is None else list(map(target, spans)) for spans in rows], _TARGET)

    def strata(self) -> np.ndarray:
        numbers = {key: at for at, key in enumerate(self._types)}
        types = [[numbers[_label_key(span.label)] for span in spans or ()] for spans in self.entities]
        return np.where(self.labelled, rarest_labels(types, [1] * len(types)), -1)

    def summary(self, targets: pa.ChunkedArray) -> dict[str, Any]:
        found = Counter(pc.struct_field(pc.list_flatten(targets), "label").to_pylist())
        return {"label_counts": dict.fromkeys(self._types.values(), 0) | found}


def _words_in(cell: str | list[str]) -> tuple[str, list[tuple[int, int]]]:
    """The text, and where each of the file's own words lies in it."""
    if isinstance(cell, str):
        return cell, [word.span() for word in re.finditer(r"\S+", cell)]
    text, starts = join_words(cell)
    return text, [trimmed(text, start, start + len(word)) for start, word in zip(starts, cell, strict=True)]
