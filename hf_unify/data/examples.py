"""One file as one task sees it, and the `Dataset` of examples that is cut from it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from ..modeling.errors import UsageError, listing
from ..modeling.kinds.base import LabelledKind
from ..modeling.kinds.table import sentence_kind_of
from ..modeling.task import Task
from .cache import cached_dataset, fingerprint
from .columns import Columns, texts_of
from .labels.label_cells import LabelCells
from .names import first_column
from .rows import Rows
from .source import Source
from .spans import checked_answers, pair_with_other_contexts
from .squad import question_ids
from .tally import Tally

_SCORE_STRATA = 5
# With fewer articles, holding one out would take too much.
_MIN_ARTICLES = 3


class Cut(NamedTuple):
    examples: Dataset
    counts: dict[str, int]
    # Each example's index among the file's rows. Examples that were made come last, and have none.
    used: np.ndarray


class Examples(ABC):
    """Every row of a file with its texts and its target. `role` is "train", "validation" or "test"."""

    labelled: np.ndarray
    # Where the labels are probabilities, those of each row: (rows, labels).
    soft: np.ndarray | None = None

    def __init__(self, task: Task, rows: Rows, columns: Columns, source: Source) -> None:
        self.task, self.rows, self.columns, self.source = task, rows, columns, source

    def texts_in(self, batch: pa.Table) -> pa.Table:
        """`text`, and perhaps `text_pair`."""
        texts, pairs = self.task.texts_and_pairs([texts_of(batch[name]) for name in self.columns.texts])
        columns = {"text": texts} | ({} if pairs is None else {"text_pair": pairs})
        return pa.table({name: pa.array(column, pa.string()) for name, column in columns.items()})

    @abstractmethod
    def strata(self) -> np.ndarray:
        """For each row, the class whose share a split should keep, or -1 for no label."""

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

    def cut(self, chosen: np.ndarray, role: str, seed: int, tally: Tally) -> "Cut":
        """The examples among the rows that `chosen` marks. `tally` gets all that is left out."""
        if self.labelled.any():
            self._count(tally, "unlabelled", chosen & ~self.labelled)
        used = np.flatnonzero(self._usable(chosen, role, tally))
        if (cap := self.source.cap(role)) is not None and cap < len(used):
            tally.add("over_cap", count=len(used) - cap)
            # The first rows of a file that is sorted by label would hold only some of the labels.
            if role != "test" and self.source.shuffle_before_cap:
                used = np.random.default_rng(seed).permutation(used)
            used = np.sort(used[:cap])
        empty = np.zeros(len(self.rows), dtype=bool)
        empty[used] = self._empty_texts()[used]
        self._count(tally, "empty_texts", empty)
        if role == "train" and len(used) and empty[used].all():
            raise UsageError(
                f"Every row of {self.rows.place} has an empty text in {listing(self.columns.texts)}. "
                "Correct text_columns."
            )
        made = self._made(used, role, seed, tally)

        reading = vars(self.columns), self.task.text_separator
        key = fingerprint("examples", self.rows.fingerprint, reading, self._target_key(role), used, made, self.soft)
        dataset = cached_dataset(self.source, key, lambda: self._tables(used, role, made))
        counts = {"rows": int(chosen.sum()), "labelled": int((chosen & self.labelled).sum()), "used": len(dataset)}
        return Cut(dataset, counts | tally.counts, used)

    def _empty_texts(self) -> np.ndarray:
        blanks = []
        for name in self.columns.texts:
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
            if self.soft is not None:
                table = table.append_column("soft_target", pa.array(list(self.soft[here]), pa.list_(pa.float32())))
            if len(table) or not first:
                yield table
        if made:
            yield pa.Table.from_pylist(made, table.schema)


class SentenceExamples(Examples):
    def __init__(self, task: Task, cells: LabelCells, columns: Columns, source: Source) -> None:
        super().__init__(task, cells.rows, columns, source)
        self.codes, self.labelled = cells.codes, cells.codes >= 0
        self.distinct = cells.targets(task)
        kind = sentence_kind_of(task)
        # A kind's target has one type, which a file without labels cannot show.
        example = kind.read_label(kind.labels[0] if isinstance(kind, LabelledKind) else task.ends[0])
        self.targets = pa.array(self.distinct, pa.scalar(example).type)
        if cells.soft is not None and isinstance(kind, LabelledKind):
            self.soft = np.zeros((len(cells.soft), len(kind.labels)), dtype=np.float32)
            self.soft[:, [kind.label_index(name) for name in cells.names or ()]] = cells.soft

    def _targets(self, used: np.ndarray, role: str, first: int, size: int) -> pa.Array:
        return self.targets.take(pa.array(self.codes[used], mask=~self.labelled[used]))

    def _target_key(self, role: str) -> object:
        return fingerprint(str(self.targets.type), self.distinct, self.codes)

    def strata(self) -> np.ndarray:
        if pa.types.is_list(self.targets.type):
            rows = np.bincount(self.codes[self.labelled], minlength=len(self.distinct)).tolist()
            seen: Counter[int] = Counter()
            for labels, count in zip(self.distinct, rows, strict=True):
                seen.update(dict.fromkeys(labels, count))
            none = max(chain(seen, [0])) + 1
            classes = np.array([min(labels, key=seen.__getitem__, default=none) for labels in self.distinct])
        elif pa.types.is_floating(self.targets.type):
            scores = np.array(self.distinct)
            bands = min(_SCORE_STRATA, 1 + len(self.codes) // 20)
            classes = np.digitize(scores, np.quantile(scores[self.codes[self.labelled]], np.arange(1, bands) / bands))
        else:
            classes = np.array(self.distinct)
        return np.append(classes, -1)[self.codes]


class SpanExamples(Examples):
    def __init__(self, task: Task, rows: Rows, columns: Columns, source: Source) -> None:
        super().__init__(task, rows, columns, source)
        self.answers = checked_answers(rows, columns, source)
        self.labelled = self.answers["scored"].is_valid().to_numpy()

    def _target_key(self, role: str) -> str:
        return "trained" if role == "train" else "scored"

    def _targets(self, used: np.ndarray, role: str, first: int, size: int) -> pa.ChunkedArray:
        return self.answers[self._target_key(role)].slice(first, size).take(used - first)

    def _ids(self, batch: pa.Table, first: int) -> pa.Array:
        return pa.array(question_ids(batch, self.columns.id, first), pa.string())

    def strata(self) -> np.ndarray:
        return np.where(self.labelled, 0, -1)

    def kept_together(self) -> list[list[str]]:
        context = [self.columns.texts[1]]
        title = first_column(["title"], self.rows.table.column_names, self.rows.place)
        has_articles = title and len(set(texts_of(self.rows.table[title])) - {""}) >= _MIN_ARTICLES
        return [[str(title)], context] if has_articles else [context]

    def _usable(self, chosen: np.ndarray, role: str, tally: Tally) -> np.ndarray:
        self._count(tally, "answers_moved", chosen * self.answers["moved"].to_numpy())
        self._count(tally, "answers_not_in_context", chosen * self.answers["lost"].to_numpy())
        ids = pa.array(question_ids(self.rows.table, self.columns.id, 0)).filter(chosen)
        tally.add("repeated_ids", count=len(ids) - len(ids.unique()))
        usable = super()._usable(chosen, role, tally)
        lost = self.labelled & self.answers[self._target_key(role)].is_null().to_numpy()
        self._count(tally, "questions_left_out", usable & lost)
        return usable & ~lost

    def _made(self, used: np.ndarray, role: str, seed: int, tally: Tally) -> list[dict[str, object]]:
        if role == "test" or not self.source.make_unanswerable:
            return []
        table, (question, context) = self.rows.table, self.columns.texts
        share = self.source.make_unanswerable
        pairs = pair_with_other_contexts(table[context], self.answers["scored"], used, share, seed)
        tally.add("made_unanswerable", count=len(pairs))
        if len(pairs) < round(share * len(used)):
            tally.remarks.append("there are too few other contexts for as many questions as make_unanswerable asks")
        return [
            {
                "id": f"{question_ids(table.slice(row, 1), self.columns.id, row)[0]}-unanswerable",
                "text": texts_of(table[question].slice(row, 1))[0],
                "text_pair": texts_of(table[context].slice(other, 1))[0],
                "target": [],
            }
            for row, other in pairs
        ]
