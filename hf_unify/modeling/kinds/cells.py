"""What a label cell says, however it is spelt."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

# A cell as a reader hands it over: text, a number, a bool, None, or a tuple of these.
Cell = Any

_YES = {"1", "true", "yes", "y", "t"}
_NO = {"0", "-1", "false", "no", "n", "f"}
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_WHOLE = re.compile(r"([+-]?\d{1,30})(?:\.0*)?")
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE]\+\d\d")
_DELIMITER = re.compile(r"[,;|\n]")
_INVISIBLE = re.compile("[\u200b\ufeff]")


def is_blank(cell: Cell) -> bool:
    return (
        cell is None or (isinstance(cell, float) and math.isnan(cell)) or (isinstance(cell, str) and not cell.strip())
    )


def whole_characters(text: str) -> str:
    """Python and JSON can spell half an emoji, as in a text that was cut short. UTF-8, and so a tokenizer, cannot."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _plain(cell: Cell, form: Literal["NFC", "NFKC"] = "NFC") -> str:
    text = str(cell)
    if not text.isascii():  # Spellings that look alike on a screen.
        text = _INVISIBLE.sub("", unicodedata.normalize(form, text).replace("\N{MINUS SIGN}", "-"))
    return " ".join(text.split())


def parse_number(cell: Cell) -> float | None:
    """The finite number in a cell, with a decimal point or a decimal comma."""
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    text = _plain(cell, "NFKC")
    number = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
    return number if math.isfinite(number) else None


def spelling(cell: Cell) -> str:
    """A label as it is shown: without stray spaces, and `1` for `1.0`."""
    text = _plain(cell)
    if _SCIENTIFIC.fullmatch(text):
        text = str(float(text))
    whole = _WHOLE.fullmatch(text)
    # Leading zeros belong to a code such as 007.
    return whole[1].lstrip("+") if whole else text


def label_key(cell: Cell) -> str:
    """What all spellings of one label have in common."""
    return spelling(_plain(cell, "NFKC")).casefold()


def commonest_spellings(counts: Mapping[Cell, int], meaning: Callable[[Cell], Any]) -> dict[Any, str]:
    """For each `meaning` among the cells, how most rows spell it."""
    spellings: dict[Any, Counter[str]] = {}
    for cell, count in counts.items():
        spellings.setdefault(meaning(cell), Counter())[spelling(cell)] += count
    return {meant: min(seen, key=lambda text: (-seen[text], text)) for meant, seen in spellings.items()}


def parse_truth(cell: Cell) -> bool | None:
    key = label_key(cell)
    return True if key in _YES else False if key in _NO else None


def are_yes_and_no(cells: Iterable[Cell]) -> bool:
    """Whether the cells say both, and nothing else. -1 beside 0 is a third label, not another way to say no."""
    keys = set(map(label_key, cells))
    return set(map(parse_truth, keys)) == {False, True} and not {"0", "-1"} <= keys


def split_labels(cell: Cell, separator: str | None = None) -> list[Cell]:
    """The labels in a multi-label cell: a tuple, or text such as `a, b` or `a|b`."""
    if isinstance(cell, str):
        parts = _DELIMITER.split(cell) if separator is None else cell.split(separator)
    else:
        parts = list(cell) if isinstance(cell, list | tuple) else [cell]
    return [part for part in parts if not is_blank(part)]
