"""Which of a model's tasks a command's `FILE` or `TASK=FILE` is for."""

import os
from collections.abc import Mapping

from ..data.columns import has_columns, label_columns
from ..data.names import matching_columns
from ..data.rows import Rows, load_rows
from ..data.source import Source
from ..modeling.errors import UsageError, listing, require_choice
from ..modeling.task import Task
from .families import columns_class


def task_and_path(argument: str, tasks: Mapping[str, Task]) -> tuple[str | None, str]:
    """The task is None where the argument names none. A file's own name may hold a `=`."""
    name, equals, path = argument.partition("=")
    if not equals or (name not in tasks and os.path.exists(argument)):
        return None, argument
    require_choice("task", name, tasks)
    return name, path


def _has_labels(task: Task, rows: Rows) -> bool:
    columns = rows.table.column_names
    if not (has_columns(task, columns) and all(matching_columns(name, columns) for name in label_columns(task))):
        return False
    # A text serves a task that was trained on words, but the label beside it may be a classifier's.
    has_own_texts = all(matching_columns(name, columns) for name in task.text_columns or ())
    return has_own_texts or columns_class(task)(rows.table, rows.place).shows_kind(task)


def labelled_tasks(argument: str, tasks: Mapping[str, Task], source: Source, flag: str) -> tuple[list[str], str]:
    """The task that the argument names, or the only one, or else those whose columns the file has; and its path."""
    name, path = task_and_path(argument, tasks)
    if name is not None or len(tasks) == 1:
        return list(tasks) if name is None else [name], path
    rows = load_rows(path, source)
    if not (fitting := [name for name, task in tasks.items() if _has_labels(task, rows)]):
        raise UsageError(
            f"{path} has the columns {listing(rows.table.column_names)}, which fit none of the tasks "
            f"{listing(tasks)}. Name one: {flag} TASK={path}"
        )
    return fitting, path
