"""Tags such as B-PER, and the entities that a sequence of them stands for."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..cells import label_key

OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIESLUM])[-_](.+)|([BIES])", re.IGNORECASE | re.DOTALL)
_OPENING = re.compile(r"[BISUbi][-_]|[BI]$")
# BILOU and BMES are BIOES under other letters.
_SYNONYMS = {"L": "E", "U": "S", "M": "I"}


class Tag(NamedTuple):
    prefix: str
    type: str

    @property
    def name(self) -> str:
        return f"{self.prefix}-{self.type}" if self.type else self.prefix


def is_outside(name: str) -> bool:
    return name in ("O", "o", "0")


def is_tag_name(name: str) -> bool:
    return name in ("O", "o") or bool(_PREFIXED.fullmatch(name))


def parse_tags(names: Iterable[str]) -> dict[str, Tag]:
    """All the names of one tag set. A bare type is a word inside an entity, or, in a set with no O, a whole one."""
    names = list(names)
    bare = "I" if any(map(is_outside, names)) else "S"

    # Otherwise e-mail is a type, and not the end of a mail.
    has_prefixes = any(map(_OPENING.match, names))

    def parse(name: str) -> Tag:
        if is_outside(name):
            return Tag(OUTSIDE, "")
        if not (has_prefixes and (match := _PREFIXED.fullmatch(name))):
            return Tag(bare, name)
        prefix = (match[1] or match[3]).upper()
        return Tag(_SYNONYMS.get(prefix, prefix), match[2] or "entity")

    return {name: parse(name) for name in names}


def entities_of(tags: Sequence[Tag]) -> list[tuple[int, int, str]]:
    """Each entity's first word, the word after its last, and its type. As in conlleval, a stray I- opens one."""
    entities: list[tuple[int, int, str]] = []
    is_open = False
    for at, (prefix, type_) in enumerate(tags):
        if is_open and prefix in "IE" and type_ == entities[-1][2]:
            entities[-1] = (entities[-1][0], at + 1, type_)
        elif prefix != OUTSIDE:
            entities.append((at, at + 1, type_))
        is_open = prefix in "BI"
    return entities


class TagSet:
    """The tags that a head has outputs for, in any of the schemes, and the orders that they may come in."""

    def __init__(self, names: Sequence[str]) -> None:
        self.tags = list(parse_tags(names).values())
        self._type_keys = {type_: label_key(type_) for _, type_ in self.tags}
        self.numbers = {(prefix, self._type_keys[type_]): at for at, (prefix, type_) in enumerate(self.tags)}
        begin, inside, end = (np.array([self.number(prefix, tag.type) for tag in self.tags]) for prefix in "BIE")
        goes_on, is_unfinished = (np.array([tag.prefix in prefixes for tag in self.tags]) for prefixes in ("IE", "BI"))
        self.may_open, self.may_close = ~goes_on | (begin < 0), ~is_unfinished | (end < 0)
        # For each tag, the two after which it goes on with an entity, or -1.
        self.follows = np.where(goes_on, [begin, inside], -1)

    def number(self, prefixes: str, type_: str) -> int:
        """That of the type's tag with the first of `prefixes` that the set has, or -1."""
        key = self._type_keys.get(type_) or label_key(type_)
        return next((self.numbers[prefix, key] for prefix in prefixes if (prefix, key) in self.numbers), -1)

    def of_entity(self, type_: str, words: int) -> list[int]:
        if words == 1:
            return [self.number("SBIE", type_)]
        first, inner, last = (self.number(prefixes, type_) for prefixes in ("BISE", "IBSE", "EIBS"))
        return [first, *[inner] * (words - 2), last]

    def is_valid(self, path: np.ndarray) -> bool:
        before, after = path[:-1], path[1:]
        steps = (self.may_close[before] & self.may_open[after]) | (self.follows[:, after] == before).any(0)
        return bool(steps.all() and self.may_open[path[0]] and self.may_close[path[-1]])

    def best_path(self, log_shares: np.ndarray) -> np.ndarray:
        """The likeliest valid tags for (words, tags), by Viterbi's algorithm. A tag has three forerunners to weigh."""
        path = log_shares.argmax(1)
        if not len(path) or self.is_valid(path):
            return path
        # A row has each tag's best total, then the best of those that may close an entity, and last one for -1.
        count, closing = len(self.tags), np.flatnonzero(self.may_close)
        totals = np.full((len(path), count + 2), -np.inf)
        totals[0, :count] = np.where(self.may_open, log_shares[0], -np.inf)
        options = np.vstack([np.where(self.may_open, count, -1), self.follows])
        for before, after, row in zip(totals, totals[1:, :count], log_shares[1:], strict=False):
            before[count] = before[closing].max()
            np.add(before[options].max(0), row, out=after)
        # Only the best path's forerunners are needed, so they are found on the way back.
        closed, by_tag, tag = closing[totals[:, closing].argmax(1)].tolist(), options.T.tolist(), count
        for at in reversed(range(len(path))):
            path[at] = tag = closed[at] if tag == count else tag
            tag = max(by_tag[tag], key=totals[at - 1].item)
        return path
