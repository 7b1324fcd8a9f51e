"""For each task, the rows that the student trains on, and those that judge it."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset

from ..data.cache import fingerprint
from ..data.holdout import RowGroups, text_hashes
from ..evaluation.training_rows import TrainingRows
from ..modeling.errors import UsageError
from ..modeling.kinds.multiple_choice import MultipleChoice
from ..modeling.kinds.table import kind_of
from ..modeling.task import ResolvedTask
from ..tasks.families import examples_class
from .files import Files, Tasks
from .made_up import Row, stand_ins, variants

logger = logging.getLogger(__name__)

# The share and the most rows that are held out. Labels do more for a score than for a student that has a teacher.
_OF_LABELLED, _OF_UNLABELLED = (0.2, 1000), (0.1, 500)
# Variants fill a task up to these many rows, with at most so many of each given one.
_ENOUGH_ROWS, _MOST_VARIANTS = 8000, 7
_FEW_ROWS = 1000


@dataclass
class TransferSet:
    """`training` opens with its `labelled` rows, and ends with its variants. In `held_out`, a target may be null."""

    labelled: pa.Table
    training: list[Row]
    held_out: pa.Table
    is_made_up: bool


def table_of(rows: list[Row], targets: list[Any] | None = None) -> pa.Table:
    """Rows as examples."""
    columns = {"text": pa.array([text for text, _ in rows], pa.string())}
    if rows and rows[0][1] is not None:
        columns["text_pair"] = pa.array([pair for _, pair in rows], pa.string())
    return pa.table(columns | {"target": pa.array(targets or [None] * len(rows))})


def rows_of(table: pa.Table) -> list[Row]:
    pairs = table["text_pair"].to_pylist() if "text_pair" in table.column_names else [None] * len(table)
    return list(zip(table["text"].to_pylist(), pairs, strict=True))


def as_examples(table: pa.Table) -> Dataset:
    """With a fingerprint of its content, as the cache of tokens goes by that."""
    return Dataset(table.replace_schema_metadata(), fingerprint=fingerprint(table.to_pydict()))


def _hashes(table: pa.Table, names: Iterable[str] = ("text", "text_pair")) -> np.ndarray:
    return text_hashes([table.select([name for name in names if name in table.column_names])])


def _without(table: pa.Table, hashes: np.ndarray) -> pa.Table:
    return table.filter(pa.array(~np.isin(_hashes(table), hashes), pa.bool_()))


def _held_out(
    task: ResolvedTask, table: pa.Table, quota: tuple[float, int], taught: TrainingRows, seed: int
) -> pa.Table:
    """Whole contexts and queries. The teacher's score is honest only on rows that it was not trained on."""
    if len(table) < 2:
        return table.slice(0, 0)
    hashes, wanted = _hashes(table), min(quota[0] * len(table), quota[1])
    seen = np.isin(hashes, taught.hashes) & ("target" in table.column_names and not table["target"].null_count)
    seen &= (~seen).sum() >= wanted / 2
    keys = table["query"].to_numpy() if "query" in table.column_names else None
    keys = _hashes(table, examples_class(task).telling_texts) if keys is None else keys
    groups = RowGroups([keys if np.ptp(keys) else hashes], [np.zeros(len(table), dtype=int)], seed, seen)
    return table.filter(pa.array(groups.held_out(min(1.0, wanted / (~seen).sum()))))


def _all_texts(tasks: Tasks, rows: dict[str, list[Row]]) -> list[str]:
    sides = {name: 1 if isinstance(kind_of(task), MultipleChoice) else 2 for name, task in tasks.items()}
    texts = (text for name, own in rows.items() for row in own for text in row[: sides[name]])
    return [text for text in dict.fromkeys(texts) if text and text.strip()]


def transfer_sets(
    tasks: Tasks, files: Files, taught: TrainingRows, variant_count: int | None, seed: int
) -> dict[str, TransferSet]:
    """`taught` lists the teacher's training rows. No task trains on a row that any task holds out."""
    given, validation = files.unlabelled(tasks), files.labelled(files.validation, tasks, "--validation_file")
    labelled = dict.fromkeys(tasks, table_of([])) | files.labelled(files.train, tasks, "--train_file")
    own_rows = {name: rows_of(labelled[name]) + given[name] for name in tasks}
    unlabelled, held_out = {}, {}
    for name, task in tasks.items():
        scored = validation.get(name) or _held_out(task, labelled[name], _OF_LABELLED, taught, seed)
        if len({pair is None for _, pair in own_rows[name] + rows_of(scored)}) > 1:
            raise UsageError(f"Task {name!r} got both single texts and pairs. Give it files of one form.")
        rows = given[name] if own_rows[name] else _stand_ins(task, _all_texts(tasks, own_rows), seed)
        known = np.concatenate([_hashes(labelled[name]), _hashes(scored)])
        unlabelled[name] = _without(table_of(list(dict.fromkeys(rows))), known)
        # Made-up rows say less of a student than a few real ones.
        suffices = len(scored) >= (_OF_UNLABELLED[1] if own_rows[name] else 1)
        more = table_of([]) if suffices else _held_out(task, unlabelled[name], _OF_UNLABELLED, taught, seed)
        held_out[name] = pa.concat_tables([scored, more], promote_options="default")

    sets, held = {}, np.concatenate([_hashes(table) for table in held_out.values()])
    for name, task in tasks.items():
        with_labels = _without(labelled[name], held)
        rows = rows_of(with_labels) + rows_of(_without(unlabelled[name], held))
        if not rows and name in validation and own_rows[name]:
            raise UsageError(
                f"Every text of task {name!r} is held out, as those of --validation_file are never trained on. Add "
                "other texts, or give that file as --train_file alone."
            )
        if not rows or not len(held_out[name]):
            raise UsageError(
                f"Task {name!r} has too few different texts to train on some and test on others. Add more."
            )
        if len(rows) < _FEW_ROWS:
            logger.warning("%s: only %d texts to learn from. A student keeps more with thousands.", name, len(rows))
        count = min(_MOST_VARIANTS * len(rows), _ENOUGH_ROWS - len(rows))
        made = variants(task, rows, count if variant_count is None else variant_count * len(rows), seed)
        rows += rows_of(_without(table_of(made), held))
        sets[name] = TransferSet(with_labels, rows, held_out[name], not own_rows[name] and kind_of(task).takes_pairs)
    return sets


def _stand_ins(task: ResolvedTask, texts: list[str], seed: int) -> list[Row]:
    if kind_of(task).takes_pairs:
        logger.warning(
            "%s: no file has its inputs, so it learns from rows that are made up of the other texts. Real ones teach "
            "it far more: --texts %s=FILE",
            *(task.name,) * 2,
        )
    return stand_ins(task, texts, seed)
