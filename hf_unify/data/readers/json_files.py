"""JSON and JSON Lines, nested SQuAD included."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...modeling.errors import UsageError, listing
from ...modeling.kinds.words import is_one_tokenized_text
from ..source import Source
from ..tally import Tally
from .annotation_tools import plain_row
from .files import MAX_DOCUMENT_LENGTH, lines_of, open_text
from .records import MAX_DEPTH, Numbered, record_tables


def read_json(path: Path, source: Source, tally: Tally, batch_size: int) -> Iterator[pa.Table]:
    tally.unit, tally.options, items = "line", ["encoding"], None
    if not _has_record_lines(path, source):
        with open_text(path, source.encoding) as file:
            text = file.read(MAX_DOCUMENT_LENGTH + 1)
        if len(text) > MAX_DOCUMENT_LENGTH:
            raise UsageError(f"{path} has over {MAX_DOCUMENT_LENGTH:,} characters, the limit for JSON. Use JSON Lines.")
        tally.unit, items = "record", _document_items(_parse(text, path), path)

    def records(counts: Tally) -> Iterator[Numbered]:
        found = (
            _line_records(path, source, counts)
            if items is None
            else ((number, _record(item, f"{path}, record {number}")) for number, item in enumerate(items, 1))
        )
        return ((number, plain_row(record, number, counts)) for number, record in found)

    return record_tables(records, str(path), tally, batch_size)


def _parse(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff").rstrip(), strict=False)
    except RecursionError:
        raise UsageError(f"{path} is nested more than {MAX_DEPTH} deep, which is the limit. Flatten it.") from None
    except ValueError as error:
        line, cause = first_line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        raise UsageError(f"{path}, line {line} is not valid JSON: {cause}. Correct the line.") from None


def _has_record_lines(path: Path, source: Source) -> bool:
    with open_text(path, source.encoding) as file:
        lines = list(islice((line for line in lines_of(file, path, MAX_DOCUMENT_LENGTH) if not line.isspace()), 2))
    if len(lines) < 2:
        return not lines
    try:
        json.loads(lines[0].removeprefix("\ufeff"), strict=False)
    except ValueError, RecursionError:
        # A broken first record, unless the line only opens a document.
        return all(line.startswith("{") for line in lines)
    return True


def _line_records(path: Path, source: Source, tally: Tally) -> Iterator[Numbered]:
    with open_text(path, source.encoding) as file:
        for line, text in enumerate(lines_of(file, path), 1):
            if not text.strip():
                tally.add("empty_rows", line)
                continue
            record = _record(_parse(text, path, line), f"{path}, line {line}")
            for flat in _flatten_articles([record], path) if _is_article(record) else [record]:
                yield line, flat


def _record(item: Any, place: str) -> dict[str, Any]:
    if isinstance(item, str):
        return {"text": item}
    if isinstance(item, list) and [type(part) for part in item] == [str, dict]:  # spaCy's text and its annotations.
        item = {"text": item[0]} | item[1]
    if not isinstance(item, dict):
        raise UsageError(f'{place} is not an object. Write each row as {{"text": ..., "label": ...}}.')
    return item if all(key == key.strip() for key in item) else {key.strip(): value for key, value in item.items()}


def _document_items(document: Any, path: Path) -> list[Any]:
    """The rows of a list, of an object around one list, of an object of columns, or of a single record."""
    if isinstance(document, list):
        return list(_flatten_articles(document, path)) if document and _is_article(document[0]) else document
    if not isinstance(document, dict) or _is_article(document) or is_one_tokenized_text(document):
        return _document_items([document], path)
    values = list(document.values())
    if values and all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        if all(key.isdigit() for key in values[0]):  # What pandas writes by default.
            return [{name: column[row] for name, column in document.items()} for row in values[0]]
        return [{"id": key} | value for key, value in document.items()]
    lists = [key for key, value in document.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if lists and not document.keys() & {"question", "text"} and not isinstance(document.get("data"), dict):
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
