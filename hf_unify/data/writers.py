"""Writes predictions, a batch at a time, as JSON Lines, as a table, or in the cs224n course's submission form."""

import csv
import json
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from ..modeling.errors import UsageError, listing, require_choice
from ..modeling.kinds.cells import is_blank
from .cache import replacing
from .names import distinct_names

# For each task, a record for each row.
Records = dict[str, list[dict[str, Any]]]

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_PLAIN_NUMBER = re.compile(r"\s*[+-](\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?\s*")
# As the course spells them.
_COURSE_HEADINGS = {
    **dict.fromkeys(("sentiment", "sst"), "Sentiment"),
    **dict.fromkeys(("paraphrase", "para", "quora"), "Is_Paraphrase"),
    **dict.fromkeys(("similarity", "sts"), "Similiary"),
}


class PredictionWriter(ABC):
    def __init__(self, file: IO[str]) -> None:
        self.file = file

    @abstractmethod
    def write(self, rows: pa.Table | None, ids: list[Any] | None, records: Records) -> None:
        """Adds a batch: the input's own columns, its ids if it has any, and each task's records."""


class _JsonLines(PredictionWriter):
    def write(self, rows: pa.Table | None, ids: list[Any] | None, records: Records) -> None:
        for row, answers in enumerate(zip(*records.values(), strict=True)):
            record = answers[0] if len(answers) == 1 else dict(zip(records, answers, strict=True))
            with_id = record if ids is None or is_blank(ids[row]) else {"id": ids[row]} | record
            self.file.write(_json(with_id) + "\n")


class _Table(PredictionWriter):
    def __init__(self, file: IO[str], delimiter: str = ",") -> None:
        super().__init__(file)
        self.writer = csv.writer(file, delimiter=delimiter)
        self.keys: list[str] | None = None

    def write(self, rows: pa.Table | None, ids: list[Any] | None, records: Records) -> None:
        given = {} if rows is None else rows.to_pydict()
        prefixes = [f"{task}_" if len(records) > 1 else "" for task in records]
        answers = [
            dict(cell for prefix, record in zip(prefixes, row, strict=True) for cell in _cells(record, prefix))
            for row in zip(*records.values(), strict=True)
        ]
        if self.keys is None:
            self.keys = list({key: None for answer in answers for key in answer}) or [
                f"{p}prediction" for p in prefixes
            ]
            self.writer.writerow(map(cell_text, distinct_names([*given, *self.keys])))
        for *own, answer in zip(*given.values(), answers, strict=True):
            self.writer.writerow(map(cell_text, [*own, *map(answer.get, self.keys)]))


class _Submission(PredictionWriter):
    started = False

    def write(self, rows: pa.Table | None, ids: list[Any] | None, records: Records) -> None:
        if len(records) != 1:
            raise UsageError(f"A submission is for one task, but the file fits {listing(records)}. Choose with --task.")
        ((task, answers),) = records.items()
        if ids is None or any(map(is_blank, ids)):
            raise UsageError("A submission needs an id in every row. Add a column called id to the file.")
        if not self.started:
            self.file.write(f"id \t Predicted_{_COURSE_HEADINGS.get(task.lower(), task.title())} \n")
            self.started = True
        for id_, answer in zip(ids, answers, strict=True):
            self.file.write(" , ".join(" ".join(cell_text(cell).split()) for cell in (id_, answer["prediction"])))
            self.file.write(" \n")


FORMS: dict[str, Callable[[IO[str]], PredictionWriter]] = {
    "jsonl": _JsonLines,
    "csv": _Table,
    "tsv": lambda file: _Table(file, "\t"),
    "submission": _Submission,
}


@contextmanager
def prediction_writer(path: str | os.PathLike[str], form: str | None = None) -> Iterator[PredictionWriter]:
    """A writer whose file takes the place of `path` only once it is whole. `-` is standard output."""
    target, to_stdout = Path(path).expanduser(), str(path) == "-"
    if form is None:
        form = "jsonl" if to_stdout else target.suffix.lower().removeprefix(".")
        if form not in FORMS:
            raise UsageError(f"The name {path} does not say what to write. End it in .jsonl, .csv or .tsv.")
    require_choice("form of output", form, FORMS)
    if to_stdout:
        yield FORMS[form](sys.stdout)
        return
    if target.is_dir():
        raise UsageError(f"{path} is a folder. Name a file to write.")
    with ExitStack() as stack:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            # Renaming would replace a pipe or a device, such as /dev/stdout, and a link with it.
            is_special = target.exists() and not target.is_file()
            temporary = target if is_special else stack.enter_context(replacing(target.resolve()))
            file = stack.enter_context(temporary.open("w", encoding="utf-8", newline=""))
        except OSError as error:
            raise UsageError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None
        yield FORMS[form](file)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _cells(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """A record's fields as columns, with one for each label's score."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{key}_")
        else:
            # Labels are joined with commas. Entities are JSON, also where there are none.
            yield prefix + key, "[]" if value == [] and "scores" not in record else value


def cell_text(value: Any) -> str:
    # Most cells are a label's score, which no spreadsheet takes for a formula.
    if isinstance(value, float) and value >= 0:
        return str(value)
    if isinstance(value, list) and all(isinstance(item, str) and not re.search(r"[,;|]", item) for item in value):
        value = ", ".join(value)
    text = "" if value is None else _json(value) if isinstance(value, list | dict) else str(value)
    # A spreadsheet shows a cell that starts with an apostrophe as text, and runs nothing in it.
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text
