"""A text as words of tokens, their tags, and the windows that they are read in."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from ...errors import UsageError
from ...text.featurizer import Featurizer
from ..words import RUNS_ON, split_words
from .tags import OUTSIDE, TagSet

IGNORED = -100
# The tokens that a window reads on each side of those that it tags.
_MARGIN = 32
TAGGED_COLUMNS = ("text_ids", "length", "places", "starts", "ends", "target")


class WordTokens(NamedTuple):
    """`firsts` has each word's first token, and `starts` and `ends` its characters."""

    ids: list[int]
    firsts: list[int]
    starts: list[int]
    ends: list[int]


def _word_tokens(text: str, ids: list[int], words: list[int], offsets: list[tuple[int, int]]) -> WordTokens:
    found = WordTokens(ids, [], [], [])
    for at, (start, end) in enumerate(offsets):
        goes_on = at > 0 and words[at] == words[at - 1]
        # Where letters run on, each token is a word, unless it is a further byte of one character.
        if goes_on and found.starts[-1] < found.ends[-1] <= start:
            goes_on = not (RUNS_ON.match(text, start) or RUNS_ON.match(text, start - 1))
        if goes_on:
            found.ends[-1] = max(end, found.ends[-1])
        else:
            for column, value in zip(found[1:], (at, start, end), strict=True):
                column.append(value)
    return found


def word_tokens(featurizer: Featurizer, texts: Sequence[str], splits_itself: bool) -> Iterator[WordTokens]:
    """Each word is tokenized as if a space stood before it, so that how a text is spaced changes no token.

    With `splits_itself`, the tokenizer gets the text as it is, as in the stock pipeline.
    """
    if splits_itself:
        for text, encoding in zip(texts, featurizer.encodings(texts, offsets=True), strict=True):
            yield _word_tokens(text, featurizer.ids_of(encoding), encoding.word_ids, encoding.offsets)
        return
    split = [split_words(text) for text in texts]
    encodings = featurizer.encodings([[f" {word}" for word, _ in words] for words in split], True, are_words=True)
    for text, words, encoding in zip(texts, split, encodings, strict=True):
        places = (words[number][1][0] for number in encoding.word_ids)
        offsets = [
            (place + max(start - 1, 0), place + max(end - 1, 0))
            for place, (start, end) in zip(places, encoding.offsets, strict=True)
        ]
        yield _word_tokens(text, featurizer.ids_of(encoding), encoding.word_ids, offsets)


def token_tags(
    words: WordTokens, entities: list[dict[str, Any]] | None, tag_set: TagSet, all_tokens: bool
) -> np.ndarray:
    """An entity takes each word that it touches. Of two that meet in a word, the longer is trained on."""
    tags = np.full(len(words.ids), -1)
    if entities is None or not words.ids:
        return np.full_like(tags, IGNORED)
    bounds, is_free = [*words.firsts, len(words.ids)], np.ones(len(words.firsts), dtype=bool)
    outside = tag_set.number(OUTSIDE, "")
    tags[slice(None) if all_tokens else words.firsts] = outside
    for entity in sorted(entities, key=lambda entity: entity["start"] - entity["end"]):
        first, after = bisect_right(words.ends, entity["start"]), bisect_left(words.starts, entity["end"])
        if first < after and is_free[first:after].all():
            is_free[first:after] = False
            if all_tokens:
                tags[bounds[first] : bounds[after]] = tag_set.number("IBSE", entity["label"])
            tags[bounds[first:after]] = tag_set.of_entity(entity["label"], after - first)
    return np.where(tags < 0, IGNORED, tags)


def tagged_windows(
    featurizer: Featurizer, words: WordTokens, tags: np.ndarray, max_length: int
) -> Iterator[tuple[Any, ...]]:
    """Rows of `TAGGED_COLUMNS`. Each word is tagged in one window, in which `places` has its first token."""
    room, total, lead = max_length - featurizer.special_count(1), len(words.ids), len(featurizer.opening)
    if room < 1:
        raise UsageError(f"max_seq_length {max_length} leaves no room for the text. Raise it.")
    margin = min(_MARGIN, room // 4)
    count = 1 if total <= room else ceil(total / (room - 2 * margin))
    for begin, end in pairwise(at * total // count for at in range(count + 1)):
        first = max(0, begin - margin)
        ids, own = words.ids[first : end + margin], slice(*(bisect_left(words.firsts, at) for at in (begin, end)))
        target = np.full(lead + len(ids) + len(featurizer.closing), IGNORED)
        target[lead + begin - first : lead + end - first] = tags[begin:end]
        places = [lead + token - first for token in words.firsts[own]]
        yield ids, len(target), places, words.starts[own], words.ends[own], target.tolist()
