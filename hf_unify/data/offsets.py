"""Offsets into a text, as annotation tools count them."""

import re


def locate(text: str, start: int | None, context: str) -> int:
    """Where `text` starts in its context, near `start`, in characters, or -1 if it is not there."""
    start = max(start or 0, 0)
    if context.startswith(text, start):
        return start
    # JavaScript and Java tools count UTF-16 units, and some others count bytes.
    for encoding, size in (("utf-16-le", 2), ("utf-8", 1)):
        converted = len(context.encode(encoding)[: start * size].decode(encoding, errors="ignore"))
        if context.startswith(text, converted):
            return converted
    found = (match.start() for match in re.finditer(f"(?={re.escape(text)})", context))

    def inside_a_word(at: int) -> bool:
        return context[at - 1 : at].isalnum() or context[at + len(text) : at + len(text) + 1].isalnum()

    return min(found, key=lambda at: (inside_a_word(at), abs(at - start)), default=-1)
