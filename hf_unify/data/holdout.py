"""Splits rows for scoring: stratified, and with rows that belong together on one side."""

from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2b

import numpy as np
import pyarrow as pa

from .columns import texts_of
from .readers.stream import BATCH_SIZE


def text_hashes(tables: Iterable[pa.Table]) -> np.ndarray:
    """A number for each row that is equal where all cells are, but for case and spacing."""
    digests = bytearray()
    for batch in (batch for table in tables for batch in table.to_batches(BATCH_SIZE)):
        for cells in zip(*map(texts_of, batch.columns), strict=True):
            text = "\0".join([" ".join(cell.split()) for cell in cells]).casefold()
            digests += blake2b(text.encode(), digest_size=8).digest()
    return np.frombuffer(digests, dtype=np.int64)


class RowGroups:
    """A file's rows, in groups that no split may part: those that are equal in any of `keys`.

    Each of `strata` holds one task's class for every row, or -1 for none. Classes keep their shares, and each keeps a
    row in training. Groups with a row that `trained_on` marks are never scored, unless there are no others.
    """

    def __init__(
        self,
        keys: list[np.ndarray],
        strata: list[np.ndarray],
        seed: int,
        trained_on: np.ndarray | None = None,
        held_before: np.ndarray | None = None,
    ) -> None:
        groups = _groups(keys)
        # Numbered in a random order, so that "the first" below is a random one.
        self.of_row = groups = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
        self.sizes = np.bincount(groups)
        self.strata, self.by_group = strata, np.argsort(groups, kind="stable")
        first_rows = self.by_group[np.cumsum(self.sizes) - self.sizes]
        _, self.stratum = np.unique(np.stack([classes[first_rows] for classes in strata]), axis=1, return_inverse=True)
        self.labelled = np.bincount(groups, np.max(strata, axis=0) >= 0) > 0
        self.unseen = np.bincount(groups, np.zeros(len(groups)) if trained_on is None else trained_on) == 0
        self.was_held = np.bincount(groups, np.zeros(len(groups)) if held_before is None else held_before) > 0
        if not (self.unseen & self.labelled).any():
            self.unseen[:] = True

    def _spare(self) -> np.ndarray:
        """Marks the groups that training can do without."""
        spare = self.unseen.copy()
        # A group that must stay anyway is the one to keep its class in training.
        rows = self.by_group[np.argsort(self.unseen[self.of_row[self.by_group]], kind="stable")]
        for classes in self.strata:
            values, first = np.unique(classes[rows], return_index=True)
            spare[self.of_row[rows[first[values >= 0]]]] = False
        return spare

    def held_out(self, fraction: float) -> np.ndarray:
        """Marks those that were held out before, up to `fraction` of all rows, and that share of the new ones."""
        sizes, stratum = self.sizes, self.stratum
        # A group far above the whole quota would swallow the split.
        free = self._spare() & (sizes <= max(2 * fraction * len(self.of_row), int(sizes.min())))
        held = free & self.was_held
        held &= np.cumsum(sizes * held) - sizes < fraction * len(self.of_row)
        quotas = (np.bincount(stratum, weights=sizes * (self.unseen & ~self.was_held)) * fraction).tolist()
        is_open, owed, last = free & ~self.was_held, 0.0, -1
        order = np.argsort(stratum, kind="stable")
        for group, at, size, is_free in zip(
            *(x.tolist() for x in (order, stratum[order], sizes[order], is_open[order])), strict=True
        ):
            if at != last:  # What rounding leaves of one stratum's quota passes to the next.
                owed, last = owed + quotas[at], at
            if is_free and size <= 2 * owed:
                held[group], owed = True, owed - size
        if not (held & self.labelled).any() and (candidates := np.flatnonzero(free & self.labelled)).size:
            held[candidates[sizes[candidates].argmin()]] = True
        return held[self.of_row]

    def folds(self, count: int) -> np.ndarray:
        """Each row's fold, or -1 for a row that every fold trains on."""
        order = np.argsort(self.stratum, kind="stable")
        order = order[(self.unseen & self.labelled)[order]]
        fold_of_group = np.full(len(self.sizes), -1)
        fold_of_group[order] = np.arange(len(order)) % count
        return fold_of_group[self.of_row]


def _groups(keys: list[np.ndarray]) -> np.ndarray:
    numbered = [np.unique(key, return_index=True, return_inverse=True)[1:] for key in keys]
    if len(keys) == 1:
        return numbered[0][1]
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # Each row is linked to the first row with the same key.
    rows = len(keys[0])
    links = (np.tile(np.arange(rows), len(keys)), np.concatenate([first[inverse] for first, inverse in numbered]))
    return connected_components(coo_array((np.ones(len(links[0])), links), shape=(rows, rows)), directed=False)[1]


def rarest_labels(label_sets: Sequence[Iterable[int]], counts: Iterable[int]) -> np.ndarray:
    """The class to split each set of labels by: its rarest one. `counts` has the rows that hold each set."""
    seen: Counter[int] = Counter()
    for labels, count in zip(label_sets, counts, strict=True):
        seen.update(dict.fromkeys(labels, count))
    none = max(seen, default=0) + 1
    return np.array([min(labels, key=seen.__getitem__, default=none) for labels in label_sets])
