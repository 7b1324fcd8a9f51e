"""Which files go with which of the teacher's tasks, and their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import has_columns, input_cells, require_named_columns
from ..data.rows import Rows, load_rows
from ..data.source import Source
from ..inference.files import input_columns
from ..modeling.errors import UsageError, listing
from ..modeling.kinds.table import kind_of
from ..modeling.task import ResolvedTask
from ..tasks.file_arguments import labelled_tasks, task_and_path
from ..tasks.prepare import read_examples
from .made_up import Row

Tasks = Mapping[str, ResolvedTask]


@dataclass
class Files:
    """Each entry is `FILE` or `TASK=FILE`. `columns` may name the `text_columns` and `label_column` of a lone task."""

    texts: Sequence[str] = ()
    train: Sequence[str] = ()
    validation: Sequence[str] = ()
    source: Source = field(default_factory=Source)
    columns: dict[str, Any] = field(default_factory=dict)

    def unlabelled(self, tasks: Tasks) -> dict[str, list[Row]]:
        found: dict[str, list[Row]] = {name: [] for name in tasks}
        for entry in self.texts:
            named, path = task_and_path(entry, tasks)
            rows, errors = load_rows(path, self.source), []
            require_named_columns(self.columns | {"label_column": None}, rows.table.column_names, rows.place)
            fitting = [name for name, task in tasks.items() if has_columns(task, rows.table.column_names)]
            # Under other names, the columns go to every task that can tell which they are.
            names = [named] if named else fitting or list(tasks)
            for name in names:
                try:
                    found[name] += _inputs(tasks[name], rows)
                except UsageError as error:
                    errors.append(error)
            if len(errors) == len(names):
                raise errors[0]
        return found

    def labelled(self, entries: Sequence[str], tasks: Tasks, flag: str) -> dict[str, pa.Table]:
        """The examples that have a label."""
        paths: dict[str, list[str]] = {}
        for entry in entries:
            fitting, path = labelled_tasks(entry, tasks, self.source, flag)
            for name in fitting:
                paths.setdefault(name, []).append(path)
        return {name: self._examples(tasks[name], own) for name, own in paths.items()}

    def _examples(self, task: ResolvedTask, paths: list[str]) -> pa.Table:
        examples, counts = read_examples(task, paths, self.source, **self.columns)
        if not counts["labelled"]:
            raise UsageError(
                f"No row of {listing(paths)} has a label for task {task.name!r}. Call its column "
                f"{task.label_column or 'label'!r}, or give the file as --texts."
            )
        table = examples.with_format("arrow")[:]
        kept = [name for name in ("text", "text_pair", "target", "query") if name in table.column_names]
        return table.select(kept).filter(pc.is_valid(table["target"]))


def _inputs(task: ResolvedTask, rows: Rows) -> list[Row]:
    kind, (columns, _) = kind_of(task), input_columns(task, rows.table, rows.place)
    texts, pairs = kind.texts_and_pairs(input_cells(rows.table, columns, kind.takes_lists))
    if pairs is not None and kind.reads_tokens and not kind.takes_pairs:
        texts, pairs = texts + pairs, None
    return [(text, pairs[at] if pairs else None) for at, text in enumerate(texts) if text.strip()]
