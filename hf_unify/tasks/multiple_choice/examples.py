"""A file's rows, each with the number of its right candidate."""

import re
from collections import Counter
from dataclasses import replace
from string import ascii_lowercase
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ...data.cache import fingerprint
from ...data.columns import Columns, lists_of, texts_of
from ...data.examples import Examples
from ...data.names import first_column
from ...data.rows import Rows
from ...data.source import Source
from ...modeling.errors import UsageError
from ...modeling.kinds.cells import is_blank, label_key
from ...modeling.kinds.multiple_choice import candidates_in
from ...modeling.task import Task


def _place(key: str, marks: list[str]) -> int | None:
    """`marks` are a row's names for its candidates, in their order."""
    return marks.index(key) if key in marks else None


class MultipleChoiceExamples(Examples):
    """A label is the right candidate's text, or its mark: one of `label_values`, a number from 0 or 1, or a letter."""

    def __init__(self, task: Task, rows: Rows, columns: Columns, source: Source) -> None:
        super().__init__(task, rows, columns, source)
        pairs = (
            pair for _, batch in rows.batches(columns.texts) for pair in self.texts_in(batch)["text_pair"].to_pylist()
        )
        self.choices = [candidates_in(pair) for pair in pairs]
        self.cells = texts_of(rows.table[columns.labels[0]]) if columns.labels else [""] * len(rows)
        # The Hub marks a secret label with -1.
        self.labelled = np.array([not is_blank(cell) for cell in self.cells]) & ({*self.cells} != {"-1"})
        self.targets = np.full(len(rows), -1)
        if self.labelled.any():
            self.targets[self.labelled] = self._read_labels(np.flatnonzero(self.labelled).tolist())

    @classmethod
    def read(cls, task: Task, splits: dict[str, tuple[Rows, Columns]], source: Source) -> dict[str, Self]:
        found = {}
        for split, (rows, columns) in splits.items():
            found[split] = cls(task, rows, columns, source)
            task = found[split].task
        return found

    def _readings(self, rows: list[int]) -> dict[str, list[int | None]]:
        """For each way to write the labels, the place that it gives each row's."""
        keys, counts = [label_key(self.cells[row]) for row in rows], [len(self.choices[row]) for row in rows]
        schemes = {"numbers from 0": [str(at) for at in range(max(counts))]}
        schemes |= {"numbers from 1": [str(at + 1) for at in range(max(counts))], "letters": list(ascii_lowercase)}
        values = [label_key(value) for value in self.task.label_values or ()]
        if values and not any(marks[: len(values)] == values[: len(marks)] for marks in schemes.values()):
            schemes = {"label_values": values}
        # Of the ways that fit, the first is taken. A column such as option1 says where the numbers start.
        first = values[:1] or re.findall(r"\d+$", self.columns.texts[len(self.task.text_columns or [""]) :][0])
        schemes = dict(sorted(schemes.items(), key=lambda scheme: scheme[1][:1] != first))
        readings = {
            name: [_place(key, marks[:count]) for key, count in zip(keys, counts, strict=True)]
            for name, marks in schemes.items()
        }
        if own := first_column(["choices.label"], self.rows.table.column_names, self.rows.place):
            marks = lists_of(self.rows.table[own])
            readings = {
                own: [_place(key, list(map(label_key, marks[row] or ()))) for key, row in zip(keys, rows, strict=True)]
            } | readings
        readings["texts"] = [
            self.choices[row].index(self.cells[row])
            if self.cells[row] in self.choices[row]
            else _place(key, list(map(label_key, self.choices[row])))
            for key, row in zip(keys, rows, strict=True)
        ]
        return readings

    def _read_labels(self, rows: list[int]) -> list[int | None]:
        readings = self._readings(rows)
        name = min(readings, key=lambda name: readings[name].count(None))
        places, texts = readings[name], readings.get("texts", [None])
        if None in places:
            row = rows[places.index(None)]
            raise UsageError(
                f"{self.rows.place_of(row)}: The label {self.cells[row][:80]!r} names none of the row's "
                f"{len(self.choices[row])} candidates, where the other labels are {name}. Correct the row."
            )
        if None not in texts and texts != places and not self.task.label_values:
            raise UsageError(
                f"The labels of {self.rows.place} could be the candidates' texts, or {name}. Write them as letters, or "
                "set label_values to the marks of the first two candidates, such as [0, 1]."
            )
        if name.startswith("numbers") and not self.task.label_values:
            # Another file's few rows may not show where the numbers start.
            self.task = replace(self.task, label_values=["0", "1"] if name.endswith("0") else ["1", "2"])
        return places

    def _target_key(self, role: str) -> object:
        return fingerprint(self.targets)

    def _targets(self, used: np.ndarray, role: str, first: int, size: int) -> pa.Array:
        return pa.array(self.targets[used], mask=~self.labelled[used])

    def summary(self, targets: pa.ChunkedArray) -> dict[str, Any]:
        return {
            "label_counts": {f"candidate {at}": count for at, count in sorted(Counter(targets.to_pylist()).items())}
        }
