"""A file's rows, with their answers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...data.columns import Columns, texts_of
from ...data.examples import Examples
from ...data.names import first_column
from ...data.rows import Rows
from ...data.source import Source
from ...data.tally import Tally
from ...modeling.errors import UsageError
from ...modeling.task import Task
from .answers import question_ids
from .targets import checked_answers, pair_with_other_contexts

# With fewer articles, holding one out would take too much.
_MIN_ARTICLES = 3


class SpanExamples(Examples):
    # The no-answer threshold needs rows that the saved model has not seen.
    may_fold = False
    # A context that was trained on gives away more than a question does.
    telling_texts = ("text_pair",)

    def __init__(self, task: Task, rows: Rows, columns: Columns, source: Source) -> None:
        super().__init__(task, rows, columns, source)
        if len(columns.texts) != 2:
            raise UsageError(f"Task {task.name!r}: a span task needs text_columns: [question, context].")
        self.answers = checked_answers(rows, columns, source)
        self.labelled = self.answers["scored"].is_valid().to_numpy()

    def trained_on(self, task: Task, targets: pa.ChunkedArray) -> Task:
        return replace(task, abstains=self._unanswerable(targets) > 0) if task.abstains is None else task

    def _unanswerable(self, targets: pa.ChunkedArray) -> int:
        return int((pc.list_value_length(targets).to_numpy() == 0).sum())

    def summary(self, targets: pa.ChunkedArray) -> dict[str, Any]:
        count = self._unanswerable(targets)
        return {"label_counts": {"answerable": len(targets) - count, "unanswerable": count}}

    def warnings(self, entry: dict[str, Any]) -> Iterator[str]:
        training, validation = (entry.get(split, {}).get("label_counts", {}) for split in ("train", "validation"))
        if training.get("unanswerable") == 0:
            yield (
                "No training question is unanswerable, so the model will never abstain. If it should, set "
                "make_unanswerable: 0.3 to make such questions by pairing questions with other contexts."
            )
        elif absent := [label for label, count in validation.items() if not count]:
            yield f"No validation question is {absent[0]}, so no threshold for abstaining can be tuned."

    def _target_key(self, role: str) -> str:
        return "trained" if role == "train" else "scored"

    def _targets(self, used: np.ndarray, role: str, first: int, size: int) -> pa.ChunkedArray:
        return self.answers[self._target_key(role)].slice(first, size).take(used - first)

    def _ids(self, batch: pa.Table, first: int) -> pa.Array:
        return pa.array(question_ids(batch, self.columns.id, first), pa.string())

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
                "weight": None if self.rows.weights is None else float(self.rows.weights[row]),
            }
            for row, other in pairs
        ]
