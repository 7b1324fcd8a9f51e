"""Rows that no file holds: variants of the given ones, and stand-ins for a task that no file fits.

The teacher labels them, so they need not keep a text's meaning (Tang et al. 2019, arXiv:1903.12136).
"""

import json
from collections import defaultdict
from random import Random

from ..modeling.kinds.multiple_choice import MultipleChoice
from ..modeling.kinds.span.kind import Span
from ..modeling.kinds.table import kind_of
from ..modeling.kinds.words import split_words
from ..modeling.task import Task

# A text, and its second text where the task has one.
Row = tuple[str, str | None]

_CHANGED_WORDS = 0.15
_CANDIDATES, _WORDS_OF_A_CANDIDATE, _WORDS_OF_A_QUESTION = 4, 4, 8


def _words(text: str) -> list[str]:
    """Each with the spaces after it, so that joining them also suits scripts that have none."""
    starts = [start for _, (start, _) in split_words(text)] or [0]
    return [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]


def _piece(text: str, length: int, random: Random) -> str:
    words = _words(text)
    begin = random.randint(0, max(0, len(words) - length))
    return "".join(words[begin : begin + length]).strip()


def _variant(text: str, other: str, random: Random) -> str:
    """A part of the text, its start with the end of the other, or the text with some of the other's words."""
    words, others, way = _words(f"{text} "), _words(f"{other} "), random.randrange(3)
    if way == 0:
        return _piece(text, random.randint(len(words) // 2 + 1, len(words)), random)
    if way == 1:
        return "".join(words[: random.randint(1, len(words))] + others[random.randrange(len(others)) :]).strip()
    return "".join(random.choice(others) if random.random() < _CHANGED_WORDS else word for word in words).strip()


def variants(task: Task, rows: list[Row], count: int, seed: int) -> list[Row]:
    """Up to `count` new rows. Tasks with the same rows get the same variants."""
    random = Random(seed)
    made: list[Row] = []
    varies_second = not isinstance(kind_of(task), MultipleChoice | Span)
    for at in range(count):
        (text, pair), (other, other_pair) = rows[at % len(rows)], random.choice(rows)
        if pair is not None and other_pair is not None and varies_second and random.random() < 0.5:
            made.append((text, _variant(pair, other_pair, random)))
        else:
            made.append((_variant(text, other, random), pair))
    known = set(rows)
    return [row for row in dict.fromkeys(made) if row not in known]


def stand_ins(task: Task, texts: list[str], seed: int) -> list[Row]:
    """A row in the task's form for each text."""
    random, kind = Random(seed), kind_of(task)
    if not kind.takes_pairs:
        return [(text, None) for text in texts]
    holding = defaultdict(list)
    for text in texts:
        for word in _words(text):
            holding[word.strip().lower()].append(text)

    def related(text: str) -> str:
        """Unrelated texts alone would show only the low end of a similarity."""
        sharing = [found for word in _words(text) if len(found := holding[word.strip().lower()]) > 1]
        return random.choice(random.choice([texts, [text], min(sharing, key=len, default=texts)]))

    def row(text: str) -> Row:
        if isinstance(kind, Span):
            return _piece(related(text), _WORDS_OF_A_QUESTION, random) + "?", text
        if isinstance(kind, MultipleChoice):
            choices = [_piece(related(text), _WORDS_OF_A_CANDIDATE, random) for _ in range(_CANDIDATES)]
            return text, json.dumps(choices, ensure_ascii=False)
        other = related(text)
        return text, _variant(text, random.choice(texts), random) if other == text else other

    return list(map(row, texts))
