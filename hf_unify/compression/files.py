"""Which files go with which of the teacher's tasks, and their rows."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..data.columns import has_columns, input_cells, label_columns, require_named_columns
from ..data.names import matching_columns
from ..data.rows import Rows, load_rows
from ..data.source import Source
from ..inference.files import input_columns
from ..modeling.errors import UsageError, listing, require_choice
from ..modeling.kinds.table import kind_of
from ..modeling.task import ResolvedTask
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

    def _readers(self, entry: str, tasks: Tasks, fits: Callable[[ResolvedTask, list[str]], bool]) -> tuple[Tasks, str]:
        """The task that the entry names, or else those that fit its columns; and its path."""
        name, equals, path = entry.partition("=")
        if equals and (name in tasks or not os.path.exists(entry)):
            require_choice("task", name, tasks)
            return {name: tasks[name]}, path
        names = load_rows(entry, self.source).table.column_names
        return {name: task for name, task in tasks.items() if len(tasks) == 1 or fits(task, names)}, entry

    def unlabelled(self, tasks: Tasks) -> dict[str, list[Row]]:
        found: dict[str, list[Row]] = {name: [] for name in tasks}
        for entry in self.texts:
            fitting, path = self._readers(entry, tasks, has_columns)
            rows, errors = load_rows(path, self.source), []
            require_named_columns(self.columns | {"label_column": None}, rows.table.column_names, rows.place)
            # Under other names, the columns go to every task that can tell which they are.
            for name, task in (fitting or tasks).items():
                try:
                    found[name] += _inputs(task, rows)
                except UsageError as error:
                    errors.append(error)
            if len(errors) == len(fitting or tasks):
                raise errors[0]
        return found

    def labelled(self, entries: Sequence[str], tasks: Tasks) -> dict[str, pa.Table]:
        """The examples that have a label."""
        paths: dict[str, list[str]] = {}
        for entry in entries:
            fitting, path = self._readers(entry, tasks, _has_labels)
            if not fitting:
                raise UsageError(f"{path} has the columns of none of {listing(tasks)}. Name its task: TASK={path}")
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


def _has_labels(task: ResolvedTask, names: list[str]) -> bool:
    wanted = [*(task.text_columns or ()), *label_columns(task)]
    return has_columns(task, names) and all(matching_columns(name, names) for name in wanted)


def _inputs(task: ResolvedTask, rows: Rows) -> list[Row]:
    kind, (columns, _) = kind_of(task), input_columns(task, rows.table, rows.place)
    texts, pairs = kind.texts_and_pairs(input_cells(rows.table, columns, kind.takes_lists))
    if pairs is not None and kind.reads_tokens and not kind.takes_pairs:
        texts, pairs = texts + pairs, None
    return [(text, pairs[at] if pairs else None) for at, text in enumerate(texts) if text.strip()]
