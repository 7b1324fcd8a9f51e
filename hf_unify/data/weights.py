"""The `weight_column` of a training file."""

import re
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..modeling.errors import UsageError
from ..modeling.kinds.cells import is_blank, parse_number
from .cache import cached_table, fingerprint
from .columns import texts_of
from .names import require_column
from .rows import Rows
from .source import Source

_THOUSANDS = re.compile(r"\s*\+?[1-9]\d{0,2}[.,]\d{3}\s*")


def _maybe_thousands(cells: list[str]) -> str | None:
    """Such as `1,200`, unless the other cells show that its mark stands for decimals. A point does so by default."""
    unclear = [cell for cell in cells if _THOUSANDS.fullmatch(cell)]
    marks = {mark for cell in {*cells} - {*unclear} for mark in ".," if mark in cell} or {"."}
    return next((cell for cell in unclear if marks != {"," if "," in cell else "."}), None)


def weighted_rows(rows: Rows, weight_column: str, source: Source) -> Rows:
    """Without the rows of weight 0, so that they have no say in the labels, the range or the split either.

    The weights get a mean of 1: their unit must not change the balance with clipping, penalties and other tasks.
    """
    name = require_column(weight_column, rows.table.column_names, rows.place, "weight_column")
    cells = texts_of(rows.table[name])
    numbers = {cell: np.nan if is_blank(cell) else parse_number(cell) for cell in dict.fromkeys(cells)}
    for cell, number in numbers.items():
        if number is None or number < 0:
            raise UsageError(
                f"{rows.place_of(cells.index(cell))}: The weight {cell[:80]!r} in {name!r} is not a number of 0 or "
                "more. Correct the row."
            )
    if unclear := _maybe_thousands(list(numbers)):
        raise UsageError(
            f"{rows.place_of(cells.index(unclear))}: The weight {unclear!r} in {name!r} could have decimals or "
            "thousands. Write the weights with a decimal point, and with no mark between thousands."
        )
    weights = np.array([numbers[cell] for cell in cells])
    if not (weights > 0).any():
        raise UsageError(f"No row of {rows.place} has a weight above 0 in {name!r}. Correct weight_column.")
    kept = weights != 0
    weights = weights[kept] / np.nanmax(weights)
    weighted = replace(rows, weights=(weights / np.nanmean(weights)).astype(np.float32))
    if kept.all():
        return weighted
    key, tally = fingerprint("weighted", rows.fingerprint, kept), deepcopy(rows.tally)
    tally.add("without_weight", rows.line(int(kept.argmin())), int((~kept).sum()))
    table = cached_table(source, key, lambda: [rows.table.filter(pa.array(kept))])
    lines = rows.lines.filter(pa.array(kept))
    return replace(weighted, table=table, lines=lines, fingerprint=key, tally=tally, part_of=(rows, kept))
