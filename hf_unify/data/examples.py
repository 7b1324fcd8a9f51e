"""One file as one task sees it, and the `Dataset` of examples that is cut from it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from ..modeling.errors import UsageError, listing
from ..modeling.kinds.table import kind_of
from ..modeling.task import Task
from .cache import cached_dataset, fingerprint
from .columns import Columns, input_cells, listed, texts_of
from .rows import Rows
from .source import Source
from .tally import Tally


class Cut(NamedTuple):
    examples: Dataset
    counts: dict[str, int]
    # Each example's index among the file's rows. Examples that were made come last, and have none.
    used: np.ndarray


class Examples(ABC):
    """Every row of a file with its texts and its target. `role` is "train", "validation" or "test"."""

    labelled: np.ndarray
    # Whether a small file can be scored by folds, and so train on all its rows.
    may_fold = True
    # A validation row is one that training has seen if these are the same.
    telling_texts: tuple[str, ...] = ("text", "text_pair")

    def __init__(self, task: Task, rows: Rows, columns: Columns, source: Source) -> None:
        self.task, self.rows, self.columns, self.source = task, rows, columns, source
        self.notes: list[str] = []
        # Further columns of the examples, each with a cell for every row of the file.
        self.extras: dict[str, pa.Array] = {} if rows.weights is None else {"weight": pa.array(rows.weights)}

    @classmethod
    def read(cls, task: Task, splits: dict[str, tuple[Rows, Columns]], source: Source) -> dict[str, Self]:
        """Each split's examples. Their `task` is settled: the first split shows what the user left open."""
        settled = kind_of(task).settle({})
        return {split: cls(settled, rows, columns, source) for split, (rows, columns) in splits.items()}

    def trained_on(self, task: Task, targets: pa.ChunkedArray) -> Task:
        """The task, with whatever follows from the targets that it will be trained on."""
        return task

    def summary(self, targets: pa.ChunkedArray) -> dict[str, Any]:
        """For the data report: `label_counts` or `scores` of some targets."""
        return {}

    def warnings(self, entry: dict[str, Any]) -> Iterator[str]:
        """What looks wrong in the task's entry of the data report."""
        counts = entry.get("train", {}).get("label_counts", {})
        if absent := [label for label, count in counts.items() if not count]:
            yield f"No training row has {listing(absent)}, so the model cannot learn it. Add rows."

    def texts_in(self, batch: pa.Table) -> pa.Table:
        """`text`, and perhaps `text_pair`."""
        kind = kind_of(self.task)
        texts, pairs = kind.texts_and_pairs(input_cells(batch, self.columns.texts, kind.takes_lists))
        columns = {"text": texts} | ({} if pairs is None else {"text_pair": pairs})
        return pa.table({name: pa.array(column, pa.string()) for name, column in columns.items()})

    def strata(self) -> np.ndarray:
        """For each row, the class whose share a split should keep, or -1 for no label."""
        return np.where(self.labelled, 0, -1)

    @abstractmethod
    def _targets(self, used: np.ndarray, role: str, first: int, size: int) -> pa.Array | pa.ChunkedArray:
        """The targets of `used`, which lie among the `size` rows from `first` on."""

    @abstractmethod
    def _target_key(self, role: str) -> object:
        """Whatever the targets depend on, beside the file and the columns."""

    def kept_together(self) -> list[list[str]]:
        """Sets of columns. Rows that are equal in all columns of a set belong on one side of a split."""
        return [self.columns.texts]

    def _usable(self, chosen: np.ndarray, role: str, tally: Tally) -> np.ndarray:
        return chosen if role == "test" else chosen & self.labelled

    def _ids(self, batch: pa.Table, first: int) -> pa.Array | pa.ChunkedArray:
        if self.columns.id is None:
            return pa.nulls(len(batch), pa.string())
        ids = batch[self.columns.id]
        return ids if pa.types.is_integer(ids.type) else pa.array([id_ or None for id_ in texts_of(ids)], pa.string())

    def _made(self, used: np.ndarray, role: str, seed: int, tally: Tally) -> list[dict[str, object]]:
        """Examples to add to those of the file."""
        return []

    def _count(self, tally: Tally, what: str, counts: np.ndarray) -> None:
        tally.add(what, self.rows.line(int(np.argmax(counts > 0))), counts.sum())

    def cut(self, chosen: np.ndarray, role: str, seed: int, tally: Tally) -> Cut:
        """The examples among the rows that `chosen` marks. `tally` gets all that is left out."""
        if self.rows.weights is not None and (blanks := self.labelled & np.isnan(self.rows.weights)).any():
            raise UsageError(
                f"{self.rows.place_of(int(blanks.argmax()))} has no weight in {self.task.weight_column!r}. "
                "Give it one, or 0 to leave it out."
            )
        if self.labelled.any():
            self._count(tally, "unlabelled", chosen & ~self.labelled)
        used = np.flatnonzero(self._usable(chosen, role, tally))
        if (cap := self.source.cap(role)) is not None and cap < len(used):
            usable = len(used)
            # The first rows of a file that is sorted by label would hold only some of the labels.
            if role != "test" and self.source.shuffle_before_cap:
                used = np.random.default_rng(seed).permutation(used)
            used = np.sort(self._first_rows(used, cap))
            tally.add("over_cap", count=usable - len(used))
        empty = np.zeros(len(self.rows), dtype=bool)
        empty[used] = self._empty_texts()[used]
        self._count(tally, "empty_texts", empty)
        if role == "train" and len(used) and empty[used].all():
            raise UsageError(
                f"Every row of {self.rows.place} has an empty text in {listing(self.columns.texts)}. "
                "Correct text_columns."
            )
        made = self._made(used, role, seed, tally)

        reading = (
            vars(self.columns),
            self.task.text_separator,
            self.task.query_column,
            self.task.choices_column,
            type(self).__name__,
            *listed(self.task.weight_column),
        )
        key = fingerprint(
            "examples", self.rows.fingerprint, reading, self._target_key(role), used, made, list(self.extras)
        )
        dataset = cached_dataset(self.source, key, lambda: self._tables(used, role, made))
        counts = {"rows": int(chosen.sum()), "labelled": int((chosen & self.labelled).sum()), "used": len(dataset)}
        return Cut(dataset, counts | tally.counts, used)

    def _first_rows(self, rows: np.ndarray, cap: int) -> np.ndarray:
        """Of a ranking, whole queries: with fewer candidates, a query would be easier."""
        if "query" not in self.extras:
            return rows[:cap]
        queries = self.extras["query"].to_numpy()[rows]
        _, firsts, query, sizes = np.unique(queries, return_index=True, return_inverse=True, return_counts=True)
        order = firsts.argsort()
        return rows[np.isin(query, order[: max(1, sizes[order].cumsum().searchsorted(cap, "right"))])]

    def _empty_texts(self) -> np.ndarray:
        blanks = []
        for name in self.columns.texts[: len(self.task.text_columns or self.columns.texts)]:
            column = self.rows.table[name]
            if column.type == pa.string():
                column = pc.if_else(pc.or_(pc.utf8_is_space(column), pc.equal(column, "")), None, True)
            blanks.append(column.is_null().to_numpy())
        return np.asarray((np.all if self.task.joins_texts else np.any)(blanks, axis=0))

    def _tables(self, used: np.ndarray, role: str, made: list[dict[str, object]]) -> Iterator[pa.Table]:
        names = [*self.columns.texts, *filter(None, [self.columns.id])]
        for first, batch in self.rows.batches(names):
            here = used[slice(*np.searchsorted(used, [first, first + len(batch)]))]
            table = self.texts_in(batch.take(here - first)).add_column(
                0, "id", self._ids(batch, first).take(here - first)
            )
            table = table.append_column("target", self._targets(here, role, first, len(batch)))
            for name, cells in self.extras.items():
                table = table.append_column(name, cells.take(here))
            if len(table) or not first:
                yield table
        if made:
            yield pa.Table.from_pylist(made, table.schema)


def no_labels(rows: Rows, columns: Columns) -> UsageError:
    return UsageError(
        f"No row of {rows.place} has a label in {listing(columns.labels)}. "
        "Correct label_column, or give the file as test_file to get predictions for it."
    )
