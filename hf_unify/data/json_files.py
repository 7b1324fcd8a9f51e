"""JSON and JSON Lines, nested SQuAD included."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..modeling.errors import UsageError, listing
from .files import open_text
from .names import distinct_names
from .source import Source
from .tally import LINE, Tally

# A record's number and its fields.
Numbered = tuple[int, dict[str, Any]]

_TYPES = {
    "str": pa.string(),
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "list of str": pa.list_(pa.string()),
    "list of int": pa.list_(pa.int64()),
    "answers": pa.struct({"text": pa.list_(pa.string()), "answer_start": pa.list_(pa.int64())}),
}
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


def read_json(path: Path, source: Source, tally: Tally, batch_size: int) -> Iterator[pa.Table]:
    records: Callable[[Tally], Iterable[Numbered]]
    if _has_record_lines(path, source):
        tally.unit = "line"
        records = lambda counts: _line_records(path, source, counts)  # noqa: E731
    else:
        tally.unit = "record"
        with open_text(path, source.encoding) as file:
            items = _document_items(_parse(file.read(), path), path)
        records = lambda _: (  # noqa: E731
            (number, _record(item, f"{path}, record {number}")) for number, item in enumerate(items, 1)
        )
    # Any record may bring a new field or another type, so a first pass settles the columns.
    shapes: dict[str, set[str]] = {}
    for _, record in records(Tally()):
        for key, value in record.items():
            shapes.setdefault(key, set()).add(_shape(value))
    if not shapes:
        raise UsageError(f"{path} holds no records. It needs a JSON object for each text.")
    types = {key: _column_type(seen) for key, seen in shapes.items()}
    remaining = iter(records(tally))
    while batch := list(islice(remaining, batch_size)):
        columns = [_column([record.get(key) for _, record in batch], type_) for key, type_ in types.items()]
        yield pa.table([*columns, [line for line, _ in batch]], names=[*distinct_names(types), LINE])


def _parse(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff").rstrip(), strict=False)
    except (ValueError, RecursionError) as error:
        line, cause = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        raise UsageError(f"{path}, line {line} is not valid JSON: {cause}. Correct the line.") from None


def _has_record_lines(path: Path, source: Source) -> bool:
    with open_text(path, source.encoding) as file:
        lines = list(islice((line for line in file if line.strip()), 2))
    if len(lines) < 2:
        return not lines
    try:
        json.loads(lines[0].removeprefix("\ufeff"), strict=False)
    except (ValueError, RecursionError):
        # A broken first record, unless the line only opens a document.
        return all(line.startswith("{") for line in lines)
    return True


def _line_records(path: Path, source: Source, tally: Tally) -> Iterator[Numbered]:
    with open_text(path, source.encoding) as file:
        for line, text in enumerate(file, 1):
            if not text.strip():
                tally.add("empty_rows", line)
                continue
            record = _record(_parse(text, path, line), f"{path}, line {line}")
            for flat in _flatten_articles([record], path) if _is_article(record) else [record]:
                yield line, flat


def _record(item: Any, place: str) -> dict[str, Any]:
    if isinstance(item, str):
        return {"text": item}
    if not isinstance(item, dict):
        raise UsageError(f'{place} is not an object. Write each row as {{"text": ..., "label": ...}}.')
    return item if all(key == key.strip() for key in item) else {key.strip(): value for key, value in item.items()}


def _document_items(document: Any, path: Path) -> list[Any]:
    """The rows of a list, of an object around one list, of an object of columns, or of a single record."""
    if isinstance(document, list):
        return list(_flatten_articles(document, path)) if document and _is_article(document[0]) else document
    if not isinstance(document, dict) or _is_article(document):
        return _document_items([document], path)
    values = list(document.values())
    if values and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if all(key.isdigit() for key in values[0]):  # What pandas writes by default.
            return [{name: column[row] for name, column in document.items()} for row in values[0]]
        return [{"id": key} | value for key, value in document.items()]
    lists = [key for key, value in document.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if lists and "question" not in document:
        if len(lists) > 1:
            raise UsageError(f"{path} holds the lists {listing(lists)}. Save each as a file of its own.")
        return _document_items(document[lists[0]], path)
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return [] if document.get("data") == [] else [document]


def _is_article(item: Any) -> bool:
    paragraphs = item.get("paragraphs") if isinstance(item, dict) else None
    return isinstance(paragraphs, list) and all(isinstance(paragraph, dict) for paragraph in paragraphs)


def _flatten_articles(articles: list[Any], path: Path) -> Iterator[dict[str, Any]]:
    for number, article in enumerate(articles, 1):
        try:
            for paragraph in article["paragraphs"]:
                for entry in paragraph["qas"]:
                    answers = entry.get("answers", [] if entry.get("is_impossible") else None)
                    if isinstance(answers, list):
                        answers = {
                            "text": [answer["text"] for answer in answers],
                            "answer_start": [answer.get("answer_start") for answer in answers],
                        }
                    yield {
                        "id": entry.get("id"),
                        "title": article.get("title"),
                        "question": entry["question"],
                        "context": paragraph["context"],
                        "answers": answers,
                    }
        except (KeyError, TypeError, AttributeError) as error:
            cause = f"lacks the key {error}" if isinstance(error, KeyError) else "is not nested as SQuAD is"
            raise UsageError(
                f"{path}, article {number} {cause}. It needs paragraphs, each with a context and qas, "
                "each with a question and answers, each with a text."
            ) from None


def _shape(value: Any) -> str:
    if isinstance(value, str):
        return "str"
    if _is_missing(value):
        return "missing"
    if isinstance(value, list):
        inside = {_shape(item) for item in value} - {"missing"}
        return "list of " + " and ".join(sorted(inside))
    if isinstance(value, dict) and value.keys() == {"text", "answer_start"}:
        texts, starts = _shape(value["text"]), _shape(value["answer_start"])
        return "answers" if texts in ("list of str", "list of ") and starts in ("list of int", "list of ") else "dict"
    return "long" if isinstance(value, int) and abs(value) >= 2**63 else type(value).__name__


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _column_type(shapes: set[str]) -> pa.DataType:
    """The type that all values of a field share, or else text."""
    shapes = shapes - {"missing"}
    if any(shape.startswith("list of ") for shape in shapes - {"list of "}):
        shapes -= {"list of "}
    return _TYPES.get(shapes.pop(), pa.string()) if len(shapes) == 1 else pa.string()


def _column(values: list[Any], type_: pa.DataType) -> pa.Array:
    if type_ == pa.string():
        values = [
            value if isinstance(value, str) else None if _is_missing(value) else json.dumps(value, ensure_ascii=False)
            for value in values
        ]
    try:
        return pa.array(values, type_, from_pandas=True)
    except UnicodeEncodeError:
        # JSON can spell half an emoji, as in a text that was cut short; UTF-8 cannot.
        mended = _HALF_CHARACTER.sub("\ufffd", json.dumps(values, ensure_ascii=False))
        return pa.array(json.loads(mended), type_, from_pandas=True)
