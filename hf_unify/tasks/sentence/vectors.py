"""Label cells that give a number for each label: 0/1 marks, or probabilities."""

from typing import Any, NamedTuple

import numpy as np

from ...data.values import Scores
from ...modeling.errors import UsageError, listing
from ...modeling.kinds.cells import Cell, parse_number
from ...modeling.task import Task

# Probabilities that were rounded to two digits add up to 1 within this.
_ROUNDING = 0.03


class Vectors(NamedTuple):
    """`numbers` is (cells, labels), with NaN for a cell that gives no labels."""

    names: list[str]
    numbers: np.ndarray

    @property
    def is_soft(self) -> bool:
        return bool(((self.numbers > 0) & (self.numbers < 1)).any())

    def label_cells(self, kind: str | None) -> list[Cell]:
        """Each cell's label, or its tuple of labels, or None."""
        known = ~np.isnan(self.numbers).any(1)
        is_choice = bool(np.allclose(self.numbers[known].sum(1), 1, atol=_ROUNDING))
        if kind != "multi_label" and is_choice:
            return [self.names[row.argmax()] if has else None for row, has in zip(self.numbers, known, strict=True)]
        return [
            tuple(self.names[at] for at in np.flatnonzero(row >= 0.5)) if has else None
            for row, has in zip(self.numbers, known, strict=True)
        ]


def with_gaps(marks: np.ndarray) -> np.ndarray:
    """-1 says no where 1 is the only other mark. Beside 0, it says that the label is not known."""
    says_no = (marks == 1).any() and not (marks == 0).any()
    return np.where(marks == -1, 0.0 if says_no else np.nan, marks)


def _number(part: Cell) -> float | None:
    return float(part) if isinstance(part, bool) else parse_number(part)


def find_vectors(cells: list[Cell], task: Task) -> Vectors | None:
    """None unless the cells are all scores by name, or all lists that could not be the numbers of labels."""
    filled = [cell for cell in cells if cell is not None]
    if any(isinstance(cell, Scores) for cell in filled):
        if not all(isinstance(cell, Scores) for cell in filled):
            raise UsageError("Some labels are objects of scores, and some are not. Write them all in one form.")
        names = list(dict.fromkeys(name for cell in filled for name in cell.names))
        by_name = [cell and dict(zip(cell.names, cell.values, strict=True)) for cell in cells]
        rows: list[Any] = [scores and [scores.get(name, 0.0) for name in names] for scores in by_name]
    else:
        if not filled or not all(isinstance(cell, tuple) for cell in filled):
            return None
        rows = [[_number(part) for part in cell or ()] for cell in cells]
        lists = [row for row in rows if row]
        if strays := [cell for cell, row in zip(cells, rows, strict=True) if None in row]:
            if sum(None not in row and len(set(row)) < len(row) for row in lists) > len(lists) / 2:
                raise UsageError(f"Most rows have a mark for each label, but one has {list(strays[0])}. Correct it.")
            return None
        if not lists:
            return None
        values, lengths = {value for row in lists for value in row}, {len(row) for row in lists}
        are_shares = any(0 < value < 1 for value in values)
        # Label numbers do not repeat within a row, and 0 and 1 would not both be on every row.
        repeats = any(len(set(row)) < len(row) for row in lists)
        if not (are_shares or repeats or (lengths == {2} and values == {0, 1})):
            return None
        if len(lengths) > 1:
            raise UsageError(
                f"The lists of numbers have the lengths {listing(sorted(lengths), 4)}, so they are no mark for each "
                "label. If they tag the words of a text, set kind: tagging."
            )
        [length] = lengths
        names = task.labels or [str(at) for at in range(length)]
        if len(names) != length:
            raise UsageError(f"Each row has {length} numbers, but labels names {len(names)}. Name one for each.")
    numbers = with_gaps(np.array([row or [np.nan] * len(names) for row in rows], dtype=np.float32))
    if ((numbers < 0) | (numbers > 1)).any():
        raise UsageError(
            "Each row has a number for each label, but not all lie from 0 to 1. Write marks or probabilities, or make "
            "each number a regression task of its own."
        )
    return Vectors(names, numbers)
