"""A file's rows, with a sentence task's targets."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.cache import fingerprint
from ...data.columns import Columns, texts_of
from ...data.examples import Examples, no_labels
from ...data.holdout import rarest_labels, text_hashes
from ...data.names import require_column
from ...data.rows import Rows
from ...data.source import Source
from ...modeling.errors import UsageError, listing
from ...modeling.kinds.base import MAX_LABELS
from ...modeling.kinds.cells import is_blank, label_key, spelling
from ...modeling.kinds.sentence.classification import Classification
from ...modeling.kinds.sentence.labelled import LabelledKind
from ...modeling.kinds.table import kind_of, sentence_kind_of
from ...modeling.task import Task
from .label_cells import LabelCells, read_label_cells
from .settle import refuse_scores_outside_range, settle_labels

_SCORE_STRATA = 5


def _merged_spellings(task: Task, main: LabelCells) -> list[str]:
    labels = task.labels or []
    by_key = {label_key(label): label for label in labels}
    spelt = {spelling(part) for cell in main.cells for part in (cell if isinstance(cell, tuple) else [cell])}
    merged = [
        f"{text!r} as {by_key[label_key(text)]!r}" for text in sorted(spelt - {*labels}) if label_key(text) in by_key
    ]
    return [f"reads {', '.join(merged[:6])}; list both under labels to keep them apart"] if merged else []


class SentenceExamples(Examples):
    def __init__(
        self, task: Task, rows: Rows, columns: Columns, source: Source, cells: LabelCells | None = None
    ) -> None:
        super().__init__(task, rows, columns, source)
        cells = cells or read_label_cells(rows, columns.labels, task)
        self.codes, self.labelled = cells.codes, cells.codes >= 0
        self.distinct = cells.targets(task)
        kind = sentence_kind_of(task)
        # A kind's target has one type, which a file without labels cannot show.
        example = kind.read_label(kind.labels[0] if isinstance(kind, LabelledKind) else task.ends[0])
        self.targets = pa.array(self.distinct, pa.scalar(example).type)
        if cells.soft is not None and isinstance(kind, LabelledKind):
            soft = np.zeros((len(cells.soft), len(kind.labels)), dtype=np.float32)
            soft[:, [kind.label_index(name) for name in cells.names or ()]] = cells.soft
            self.extras["soft_target"] = pa.array(list(soft), pa.list_(pa.float32()))
        self.soft = cells.soft
        if task.query_column is not None and self.labelled.any() and "query_column" in kind.keys:
            if len(columns.texts) != 2:
                raise UsageError(
                    f"Task {task.name!r}: query_column is for pairs. Set text_columns: [query, candidate]."
                )
            kind.relevance(kind.new_outputs(0), np.zeros(0, dtype=int))
            query = require_column(task.query_column, rows.table.column_names, rows.place, "query_column")
            if (blanks := self.labelled & np.array([is_blank(cell) for cell in texts_of(rows.table[query])])).any():
                raise UsageError(f"{rows.place_of(int(blanks.argmax()))} has no {query!r}. Give every row its query.")
            self.extras["query"] = pa.array(text_hashes(batch for _, batch in rows.batches([query])))

    @classmethod
    def read(cls, task: Task, splits: dict[str, tuple[Rows, Columns]], source: Source) -> dict[str, Self]:
        (first, (rows, columns)), *others = splits.items()
        main = read_label_cells(rows, columns.labels, task)
        if not main.cells and first != "test":
            raise no_labels(rows, columns)
        if first == "train":
            refuse_scores_outside_range(task, main)
        is_new, task = not task.open_labels, settle_labels(task, main)
        found = {first: cls(task, rows, columns, source, main)}
        found[first].notes += _merged_spellings(task, main)
        # With the labels known, another split does not take one of them, such as -1, for a gap.
        known = replace(task, labels=task.labels or [label_key(cell) for cell in main.cells[:MAX_LABELS]])
        for split, (rows, columns) in others:
            found[split] = cls(task, rows, columns, source, read_label_cells(rows, columns.labels, known))
        kind = sentence_kind_of(task)
        is_named = first == "train" and is_new and task.unknown_label is not None and isinstance(kind, Classification)
        if is_named and not any(kind.read_label(task.unknown_label) in one.distinct for one in found.values()):
            raise UsageError(f"Task {task.name!r}: no row has the unknown_label {task.unknown_label!r}. Correct it.")
        return found

    def summary(self, targets: pa.ChunkedArray) -> dict[str, Any]:
        if pa.types.is_floating(targets.type):
            scores = targets.to_numpy()
            return {"scores": {"min": float(scores.min()), "mean": float(scores.mean()), "max": float(scores.max())}}
        indices, labels = (
            pc.list_flatten(targets) if pa.types.is_list(targets.type) else targets,
            kind_of(self.task).labels,
        )
        counts = np.bincount(indices.to_numpy(), minlength=len(labels)).tolist()
        return {"label_counts": dict(zip([*labels, str(self.task.unknown_label)], counts, strict=False))}

    def warnings(self, entry: dict[str, Any]) -> Iterator[str]:
        yield from super().warnings(entry)
        labels = kind_of(self.task).labels
        alike = Counter(re.sub(r"[\s_.\-]", "", label).casefold() for label in labels if label[:1].isalpha())
        if twins := [key for key, count in alike.items() if count > 1]:
            yield f"Spellings of {listing(twins)} that differ in punctuation are separate labels. Use one of them."
        if "train" in entry and {"-1", "0"} <= {*labels}:
            yield "-1 is trained as a label of its own. If it stands for 'no label', leave those cells blank."

    def _targets(self, used: np.ndarray, role: str, first: int, size: int) -> pa.Array:
        return self.targets.take(pa.array(self.codes[used], mask=~self.labelled[used]))

    def _target_key(self, role: str) -> object:
        return fingerprint(
            str(self.targets.type), self.distinct, self.codes, self.soft, self.task.labels if self.extras else None
        )

    def strata(self) -> np.ndarray:
        if pa.types.is_list(self.targets.type):
            classes = rarest_labels(
                self.distinct, np.bincount(self.codes[self.labelled], minlength=len(self.distinct)).tolist()
            )
        elif pa.types.is_floating(self.targets.type):
            scores = np.array(self.distinct)
            bands = min(_SCORE_STRATA, 1 + len(self.codes) // 20)
            classes = np.digitize(scores, np.quantile(scores[self.codes[self.labelled]], np.arange(1, bands) / bands))
        else:
            classes = np.array(self.distinct)
        return np.append(classes, -1)[self.codes]
