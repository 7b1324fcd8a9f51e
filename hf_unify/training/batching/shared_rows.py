"""Tasks that label the same rows, and so can share a batch and its pass through the encoder."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from statistics import fmean

import numpy as np
from datasets import Dataset

from ...data.tokens import row_runs
from ...modeling.base_model import UnifyModel

# Tasks share batches if each labels at least this part of the other's rows.
_LEAST_OVERLAP = 0.5

# For each of some tasks, its own number for each of the rows that any of them labels, or -1.
Places = dict[str, np.ndarray]


@dataclass
class RowGroup:
    """The rows of one data set, with the tasks that train on them."""

    places: Places
    # How many of its rows an epoch draws.
    draws: float
    # Makes up for the tasks' being drawn together, where `mixing` would draw one more often than another.
    weights: dict[str, float]

    def __len__(self) -> int:
        return len(next(iter(self.places.values())))


def _row_numbers(rows: Dataset) -> dict[tuple[int, int], int]:
    """By the hash of a row's tokens, and how many equal rows came before it. A false match only costs a sequence."""
    names = [name for name in ("text_ids", "pair_ids") if name in rows.column_names]
    seen: Counter[int] = Counter()
    numbers: dict[tuple[int, int], int] = {}
    for _, part in row_runs(rows.select_columns([*names, "length"]), range(len(rows))):
        for texts in zip(*(part[name] for name in names), strict=True):
            key = hash(tuple(map(tuple, texts)))
            numbers[key, seen[key]] = len(numbers)
            seen[key] += 1
    return numbers


def tasks_on_the_same_rows(model: UnifyModel, rows: dict[str, Dataset]) -> list[Places]:
    # A question before the text makes each sequence the task's own, and cached features need no pass.
    sizes = {
        name: len(own)
        for name, own in rows.items()
        if model.prefixes(model.tasks[name]) == [None] and "features" not in own.column_names
    }
    numbers = cache(lambda name: _row_numbers(rows[name]))

    def overlap(first: str, name: str) -> bool:
        fewer, more = sorted((sizes[first], sizes[name]))
        least = _LEAST_OVERLAP * more
        return fewer >= least and len(numbers(first).keys() & numbers(name).keys()) >= least

    members: dict[str, list[str]] = {}
    for name in sizes:
        members.setdefault(next((first for first in members if overlap(first, name)), name), []).append(name)

    def places(names: list[str]) -> Places:
        keys = dict.fromkeys(key for name in names for key in numbers(name))
        return {name: np.array([numbers(name).get(key, -1) for key in keys]) for name in names}

    return [places(names) for names in members.values() if len(names) > 1]


def row_groups(sizes: dict[str, int], shares: dict[str, float], sharing: list[Places]) -> dict[str, RowGroup]:
    """By the name of each one's first task. A task's rows beyond those in `sharing` are its own."""
    groups, total = {}, sum(sizes.values())
    for name in sizes:
        common = next((places for places in sharing if name in places), {name: np.zeros(0, dtype=int)})
        if name != next(iter(common)):
            continue
        own = {task: np.arange(places.max(initial=-1) + 1, sizes[task]) for task, places in common.items()}
        places = {
            task: np.concatenate(
                [common[task], *(rows if one == task else np.full_like(rows, -1) for one, rows in own.items())]
            )
            for task in common
        }
        laps = {task: shares[task] * total / sizes[task] for task in common}
        mean = fmean(laps.values())
        groups[name] = RowGroup(places, mean * len(places[name]), {task: laps[task] / mean for task in common})
    return groups
