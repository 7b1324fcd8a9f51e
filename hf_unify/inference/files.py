"""Predictions for a file, a batch of rows at a time."""

import logging
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..data.columns import has_columns, input_cells, require_named_columns
from ..data.readers.stream import BATCH_SIZE, paths_of, stream_rows
from ..data.source import Source
from ..data.tally import Tally
from ..data.writers import prediction_writer
from ..modeling.errors import UsageError, listing
from ..modeling.kinds.base import Record
from ..modeling.kinds.table import kind_of, unused_keys
from ..modeling.task import Task
from ..tasks.families import columns_class
from .predictor import Predictor

logger = logging.getLogger(__name__)

# A record holds a score for each label, at about 100 bytes each.
_SCORES_AT_ONCE = 500_000


def _fitting_names(predictor: Predictor, column_names: list[str], place: str, texts: list[str] | None) -> list[str]:
    """The only task, or else every trained one that reads the given `texts` or whose saved columns the file has."""
    tasks = list((predictor.model.trained_tasks or predictor.tasks).values())
    fitting = [
        task.name
        for task in tasks
        if len(tasks) == 1 or (len(texts) == len(task.text_columns or ()) if texts else has_columns(task, column_names))
    ]
    if not fitting:
        wanted = "; ".join(f"{task.name} reads {listing(task.text_columns or [])}" for task in tasks)
        raise UsageError(
            f"{place} has the columns {listing(column_names)}, which fit no task ({wanted}). Choose with --task."
        )
    return fitting


def input_columns(task: Task, first_batch: pa.Table, place: str) -> tuple[list[str], str | None]:
    """A file's names for a trained task's text columns, and its id column."""
    chooser = columns_class(task)(first_batch, place)
    texts = chooser.input_texts(task)
    return texts, chooser.id(task, texts, strict=False)


def predict_file(
    predictor: Predictor,
    names: list[str] | None,
    overrides: dict[str, Any],
    path: str,
    output: str,
    source: Source,
    form: str | None,
    top_k: int,
) -> None:
    target = Path(output).expanduser()
    if output != "-" and target.exists() and any(one.exists() and target.samefile(one) for one in paths_of(path)):
        raise UsageError(f"--output would replace the input, {path}. Name another file.")
    tally = Tally()
    labels = sum(len(task.labels) for task in predictor.tasks.values())
    batches = stream_rows(path, source, max(1, min(BATCH_SIZE, _SCORES_AT_ONCE // max(1, labels))), tally)
    first = next(batches)
    require_named_columns(overrides, first.column_names, path)
    names = names or _fitting_names(predictor, first.column_names, path, overrides.get("text_columns"))
    saved = [predictor.model.task_named(name) for name in names]
    if top_k > 1 and not any("max_answer_length" in kind_of(task).keys for task in saved):
        raise UsageError("top_k lists the answers of a span task. Remove it: other records have every label's score.")
    # A setting goes to the tasks that have a use for it. If none has, the first refuses it.
    unused = [unused_keys(replace(task, **overrides)) for task in saved]
    nowhere = set.intersection(*unused)
    tasks = [
        predictor.task_with(task.name, **{key: value for key, value in overrides.items() if key not in keys - nowhere})
        for task, keys in zip(saved, unused, strict=True)
    ]
    by_columns: dict[tuple[Any, ...], list[Task]] = {}
    for task in tasks:
        by_columns.setdefault(
            ((task.text_separator, kind_of(task).takes_lists), *input_columns(task, first, path)[0]), []
        ).append(task)
    id_column, rows = input_columns(tasks[0], first, path)[1], 0
    with prediction_writer(output, form) as writer:
        for batch in chain([first], batches):
            found: dict[str, list[Record]] = {}
            for (_, *columns), sharing in by_columns.items():
                kind = kind_of(sharing[0])
                texts = kind.texts_and_pairs(input_cells(batch, columns, kind.takes_lists))
                found |= predictor.answerer.records(sharing, *texts, top_k)
            ids = None if id_column is None else batch[id_column].to_pylist()
            writer.write(batch, ids, {task.name: found[task.name] for task in tasks})
            rows += batch.num_rows
    predictor.answerer.warn_of_cuts()
    for note in tally.notes():
        logger.info(note)
    logger.info("Wrote %s rows for %s.", f"{rows:,}", ", ".join(task.name for task in tasks))
