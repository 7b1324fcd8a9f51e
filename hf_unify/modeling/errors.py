"""The error that stands for a user's mistake."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """A mistake that the user can mend. Commands print it as one message, with no traceback."""


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def listing(names: Iterable[object], most: int = 12) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def suggestion(name: object, options: Iterable[str]) -> str:
    """A sentence with the nearest of `options`, or else a list of them."""
    known = list(options)
    nearest = get_close_matches(str(name), known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {listing(known)}."


def require_choice(what: str, name: object, options: Iterable[str]) -> None:
    known = list(options)
    if name not in known:
        raise UsageError(f"Unknown {what} {name!r}. {suggestion(name, known)}")
