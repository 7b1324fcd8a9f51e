"""A cell of character spans, as doccano, Label Studio, Prodigy and spaCy write them."""

from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from ...data.offsets import locate
from ...modeling.errors import UsageError
from ...modeling.kinds.cells import is_blank, parse_number, spelling
from ...modeling.kinds.words import RUNS_ON, split_words, trimmed


class MarkedSpan(NamedTuple):
    start: int
    end: int
    label: str
    # What the tool says that the span holds, if it does.
    text: str | None = None


def _span(item: Any) -> MarkedSpan | None:
    if isinstance(item, dict):
        start, end = (item.get(side, item.get(f"{side}_offset", item.get(f"{side}_char"))) for side in ("start", "end"))
        label = next(
            (item[key] for key in ("label", "labels", "type", "entity", "entity_group", "tag") if key in item), None
        )
        item = (start, end, label[0] if isinstance(label, list) and len(label) == 1 else label, item.get("text"))
    if not isinstance(item, list | tuple) or len(item) not in (3, 4):
        return None
    start, end, label, text = parse_number(item[0]), parse_number(item[1]), item[2], [*item, None][3]
    if start is None or end is None or is_blank(label) or isinstance(label, list | dict):
        return None
    return MarkedSpan(int(start), int(end), spelling(label), text if isinstance(text, str) else None)


def marked_spans(cell: Any) -> list[MarkedSpan] | None:
    """None for a cell in any other form."""
    if not isinstance(cell, list | tuple):
        return None
    spans = list(takewhile(bool, map(_span, cell)))
    return [span for span in spans if span] if len(spans) == len(cell) else None


def placed(span: MarkedSpan, text: str) -> MarkedSpan:
    """With offsets in Python's characters, and without spaces at its ends."""
    start = span.start if span.text is None else locate(span.text, span.start, text)
    end = span.end if span.text is None else start + len(span.text)
    first, last = trimmed(text, start, end)
    if not (0 <= start <= first < last and end <= len(text)):
        raise UsageError(
            f"The {span.label} span from {span.start} to {span.end} does not fit the text, which has {len(text):,} "
            "characters. Correct the row."
        )
    return MarkedSpan(first, last, span.label)


def count_overlapping(spans: list[MarkedSpan]) -> int:
    """Those that training leaves out for a longer one."""
    is_free, count = np.ones(max((span.end for span in spans), default=0), dtype=bool), 0
    for start, end, *_ in sorted(spans, key=lambda span: span.start - span.end):
        if is_free[start:end].all():
            is_free[start:end] = False
        else:
            count += 1
    return count


def count_in_a_word(spans: list[MarkedSpan], text: str) -> int:
    def cuts(at: int) -> bool:
        around = text[max(at - 1, 0) : at + 1]
        return len(around) == 2 and not RUNS_ON.search(around) and [word for word, _ in split_words(around)] == [around]

    return sum(cuts(span.start) or cuts(span.end) for span in spans)
