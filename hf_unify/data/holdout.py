"""Holds out validation rows: stratified, and with rows that belong together on one side."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
import pyarrow as pa

from .columns import texts_of


def text_hashes(tables: Iterable[pa.Table]) -> np.ndarray:
    """A number for each row that is equal where all cells are, but for case and spacing."""
    digests = bytearray()
    for table in tables:
        for cells in zip(*map(texts_of, table.columns), strict=True):
            text = "\0".join([" ".join(cell.split()) for cell in cells]).casefold()
            digests += blake2b(text.encode(), digest_size=8).digest()
    return np.frombuffer(digests, dtype=np.int64)


def hold_out(keys: list[np.ndarray], strata: list[np.ndarray], fraction: float, seed: int) -> np.ndarray:
    """Marks about `fraction` of the rows.

    Rows that are equal in any of `keys` stay together. Each of `strata` holds one task's class for every row, or -1
    for none; classes keep their shares, and each keeps a row in training.
    """
    groups = _groups(keys)
    # Numbered in a random order, so that "the first" below is a random one.
    groups = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    sizes = np.bincount(groups)
    by_group = np.argsort(groups, kind="stable")
    first_rows = by_group[np.cumsum(sizes) - sizes]

    free, useful = np.ones(len(sizes), dtype=bool), np.zeros(len(sizes), dtype=bool)
    for classes in strata:
        values, first = np.unique(classes[by_group], return_index=True)
        free[groups[by_group[first[values >= 0]]]] = False
        useful[groups[classes >= 0]] = True
    # A group far above the whole quota would swallow the split.
    free &= sizes <= max(2 * fraction * len(groups), sizes.min())

    _, stratum = np.unique(np.stack([classes[first_rows] for classes in strata]), axis=1, return_inverse=True)
    quotas = (np.bincount(stratum, weights=sizes) * fraction).tolist()
    held, owed, last = np.zeros(len(sizes), dtype=bool), 0.0, -1
    order = np.argsort(stratum, kind="stable")
    for group, at, size, is_free in zip(
        *(x.tolist() for x in (order, stratum[order], sizes[order], free[order])), strict=True
    ):
        if at != last:  # What rounding leaves of one stratum's quota passes to the next.
            owed, last = owed + quotas[at], at
        if is_free and size <= 2 * owed:
            held[group], owed = True, owed - size
    if not (held & useful).any() and (candidates := np.flatnonzero(free & useful)).size:
        held[candidates[sizes[candidates].argmin()]] = True
    return held[groups]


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
