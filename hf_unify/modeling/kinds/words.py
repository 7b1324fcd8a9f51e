"""Texts that come as lists of words, and the words of a text."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tokenizers import Regex
from tokenizers.pre_tokenizers import Split

from ..task import Task

WORD_LIST_NAMES = ("tokens", "words")

_THAI_AND_KIN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_HAN_AND_KANA = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_UNSPACED = re.compile(f"[{_THAI_AND_KIN}{_HAN_AND_KANA}\u3001-\u303f\uff01-\uff65]")
# In these scripts, a run of letters holds several words, or in Korean a name and its particle.
RUNS_ON = re.compile(f"[{_THAI_AND_KIN}\uac00-\ud7af]")
_WORDS = Split(Regex(rf"[\p{{L}}\p{{M}}\p{{N}}\p{{Cf}}&&[^{_HAN_AND_KANA}]]+|\S"), "removed", invert=True)


def is_one_tokenized_text(columns: Mapping[str, Any]) -> bool:
    """Whether a mapping of lists is one row with its words, and not a column of texts."""
    words = columns.get("tokens")
    return isinstance(words, list) and bool(words) and all(isinstance(word, str) and " " not in word for word in words)


def join_words(words: Sequence[str]) -> tuple[str, list[int]]:
    """The text as its script would be typed, and where each word starts in it."""
    if all(len(word) <= 1 for word in words) and any(_UNSPACED.match(word) or RUNS_ON.match(word) for word in words):
        # Such a file has a line for each character, also for each space and each letter of a Latin name.
        return "".join(word or " " for word in words), list(range(len(words)))
    parts, starts, length = [], [], 0
    for before, word in zip(["", *words], words, strict=False):
        is_spaced = length and not (_UNSPACED.match(before[-1:]) and _UNSPACED.match(word))
        parts.append(f" {word}" if is_spaced else word)
        length += len(parts[-1])
        starts.append(length - len(word))
    return "".join(parts), starts


def split_words(text: str) -> list[tuple[str, tuple[int, int]]]:
    """Each run of letters and digits and each other character, with its place. `Oslo,` splits as `Oslo ,` does."""
    return list(_WORDS.pre_tokenize_str(text))


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """A stretch of the text, without the spaces at its ends."""
    piece = text[start:end]
    return start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())


def reads_words(task: Task) -> bool:
    """Whether its one text column has the name of a list of words."""
    return [name.lower() in WORD_LIST_NAMES for name in task.text_columns or ()] == [True]
