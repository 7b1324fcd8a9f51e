"""The columns of extractive question answering."""

import pyarrow as pa

from ...data.columns import ColumnChooser
from ...data.names import ANSWER_NAMES, CONTEXT_NAMES, START_NAMES, SURE_LABEL_NAMES, name_key, require_column
from ...modeling.task import Task


class SpanColumns(ColumnChooser):
    def _answers(self) -> str | None:
        # Haystack's annotation tool calls the answer `text`.
        is_haystacks = self._first(START_NAMES) and self._first(["context"])
        return self._first([*ANSWER_NAMES, *(["text"] if is_haystacks else [])])

    def shows_kind(self, task: Task) -> bool:
        if task.label_column is not None and name_key(task.label_column) not in (*ANSWER_NAMES, self._answers()):
            return False
        answers = self._answers()
        if answers and pa.types.is_struct(self.table[answers].type):
            return True
        labelled_otherwise = task.label_column is None and self._first(sorted(SURE_LABEL_NAMES))
        if labelled_otherwise or not (self._first(["question"]) and self._first(CONTEXT_NAMES)):
            return False
        if answers is None:
            return bool(self._first(["context"])) and not self._free(["question", "context", "title"])
        return not (self.profiles[answers].cells and self.profiles[answers].is_marks)

    def _unnamed_texts(self, task: Task, saved: list[str], strict: bool) -> list[str]:
        context = self._first(CONTEXT_NAMES) or "context"
        return [require_column(name, self.names, self.place, "text_columns") for name in ("question", context)]

    def _unnamed_labels(self, task: Task, saved: list[str], texts: list[str]) -> list[str]:
        return [name] if (name := self._answers()) else []
