"""Questions and their answers, in any of the forms that SQuAD-like files have."""

import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ...data.columns import texts_of
from ...data.names import START_NAMES, first_column
from ...data.readers.stream import numbered_tables
from ...data.source import Source
from ...data.tally import LINE, Tally
from ...data.values import printed_container
from ...modeling.errors import UsageError
from ...modeling.kinds.cells import is_blank, parse_number, parse_truth
from ...modeling.task import Task
from .columns import SpanColumns

# An answer's text and, if the file gives one, its start.
Answer = tuple[str, int | None]


def read_golds(path: str | os.PathLike[str]) -> tuple[list[str], list[list[str]]]:
    """Each question's id, and the texts of its answers as the file gives them."""
    tally, task, place = Tally(), Task("squad", kind="span"), str(path)
    table = pa.concat_tables(numbered_tables(path, Source(), tally))
    chooser = SpanColumns(table, place)
    labels, id_column = chooser.labels(task, [], strict=False), chooser.id(task, [], strict=False)
    if not labels:
        raise UsageError(f"{place} has no answers. Give a SQuAD file, nested or flat, that has them.")
    golds = []
    for row, answers in enumerate(read_answers(table, labels[0], table[LINE], f"{place}, {tally.unit}")):
        if answers is None:
            raise UsageError(
                f"{place}, {tally.unit} {table[LINE][row]} has no answers. Give them, or [] if it is unanswerable."
            )
        golds.append([text for text, _ in answers])
    return question_ids(table, id_column, 0), golds


def question_ids(table: pa.Table, id_column: str | None, first_row: int) -> list[str]:
    """Each question's id, or else its index in the file."""
    ids = texts_of(table[id_column]) if id_column else [""] * len(table)
    return [id_ or str(row) for row, id_ in enumerate(ids, first_row)]


def read_answers(table: pa.Table, column: str, lines: pa.ChunkedArray, place: str) -> Iterator[list[Answer] | None]:
    """Each row's answers: an empty list for an unanswerable question, and None where the file does not say."""

    def cells(*names: str) -> list[Any]:
        found = first_column(names, table.column_names, place)
        return table[found].to_pylist() if found else [None] * len(table)

    rows = zip(table[column].to_pylist(), cells(*START_NAMES), cells("is_impossible"), strict=True)
    for row, (cell, start, impossible) in enumerate(rows):
        try:
            answers = _parse_answers(cell, start)
        except ValueError, KeyError, TypeError:
            raise UsageError(
                f"{place} {lines[row]}: the answers {str(cell)[:80]!r} are in no known form. "
                'Write {"text": [...], "answer_start": [...]}, or just the text of the answer.'
            ) from None
        yield [] if answers is None and impossible is not None and parse_truth(impossible) else answers


def _parse_answers(cell: Any, start: Any) -> list[Answer] | None:
    if is_blank(cell):
        return None
    if isinstance(cell, str) and (cell.startswith(("{'", '{"', "[{", '["', "['")) or cell == "[]"):
        if (cell := printed_container(cell)) is None:
            raise ValueError
        start = printed_container(start) or start if isinstance(start, str) else start
    if isinstance(cell, dict):
        cell, start = cell["text"], cell.get("answer_start", cell.get("start"))
    parts = cell if isinstance(cell, list) else [cell]
    starts = start if isinstance(start, list) else [start]
    answers: list[Answer] = []
    for part, at in zip(parts, starts + [None] * len(parts), strict=False):
        if isinstance(part, dict):
            answers += _parse_answers(part, None) or []
        elif not is_blank(part):  # Some sets write an unanswerable question as one empty answer.
            number = at if isinstance(at, int) else parse_number(at)
            answers.append((str(part), None if number is None else int(number)))
    return answers
