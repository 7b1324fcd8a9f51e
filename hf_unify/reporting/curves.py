"""Learning curves from Trainer's log."""

from collections.abc import Mapping, Sequence
from typing import Any


def curve(history: Sequence[Mapping[str, Any]], key: str) -> list[tuple[float, float]]:
    return [(entry["step"], entry[key]) for entry in history if key in entry]
