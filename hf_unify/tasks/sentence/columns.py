"""The columns of a sentence task."""

from ...data.columns import ColumnChooser
from ...modeling.task import Task


class SentenceColumns(ColumnChooser):
    def _takes_marks(self, task: Task, are_all: bool) -> bool:
        return task.kind == "multi_label" or (task.kind is None and are_all)
