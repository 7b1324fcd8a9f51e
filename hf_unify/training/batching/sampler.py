"""Which rows make each batch. The order depends only on the seed and the epoch."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class BatchPlan(NamedTuple):
    task: str
    rows: list[int]
    # Scales the batch's mean loss, so that each row of an update counts the same however rows fall into batches.
    weight: float
    # For the batch's own random choices.
    seed: int
    # Each task's share of the rows in this batch's update, on all ranks.
    update_shares: dict[str, float]


def task_shares(sizes: dict[str, int], mixing: str, temperature: float) -> dict[str, float]:
    """Each task's part of an epoch's rows."""
    largest = max(sizes.values(), default=1)
    weights = {
        name: 1.0 if mixing == "equal" else (size / largest) ** (1 / temperature) for name, size in sizes.items()
    }
    return {name: weight / sum(weights.values()) for name, weight in weights.items()}


class TaskBatchSampler:
    """Batches of one task each, for all ranks: accelerate deals them out in turn. A `RowGroup` counts as one task.

    It must have no `batch_size` attribute, or accelerate tops up short batches with rows of other tasks.
    """

    def __init__(
        self,
        sizes: dict[str, int],
        shares: dict[str, float],
        rows_a_batch: int,
        seed: int,
        ranks: int = 1,
        accumulation: int = 1,
        drop_short: bool = False,
    ) -> None:
        self.sizes, self.rows_a_batch, self.seed = sizes, rows_a_batch, seed
        self.ranks, self.accumulation, self.epoch = ranks, accumulation, 0
        self.draws = {name: max(1, round(share * sum(sizes.values()))) for name, share in shares.items()}
        if drop_short:
            self.draws = {name: count - count % rows_a_batch or count for name, count in self.draws.items()}

    def __len__(self) -> int:
        batches = sum(-(-count // self.rows_a_batch) for count in self.draws.values())
        return batches + -batches % self.ranks

    def _rows(self, name: str) -> np.ndarray:
        """This epoch's stretch of the task's endless run of shuffles, so that no row is drawn again before the rest."""
        size, count = self.sizes[name], self.draws[name]
        first, skipped = divmod(self.epoch * count, size)
        shuffles = [
            np.random.default_rng([self.seed, zlib.crc32(name.encode()), lap]).permutation(size)
            for lap in range(first, first + -(-(skipped + count) // size))
        ]
        return np.concatenate(shuffles)[skipped : skipped + count]

    def __iter__(self) -> Iterator[list[BatchPlan]]:
        random = np.random.default_rng([self.seed, self.epoch])
        rows = {name: self._rows(name) for name in self.draws}
        queues = {
            name: iter(np.split(drawn, range(self.rows_a_batch, len(drawn), self.rows_a_batch)))
            for name, drawn in rows.items()
        }
        # Every task opens the epoch, so that even a short run reaches each head.
        others = [name for name, count in self.draws.items() for _ in range((count - 1) // self.rows_a_batch)]
        order = [*random.permutation(list(self.draws)).tolist(), *random.permutation(others).tolist()]
        batches = [(name, next(queues[name]).tolist()) for name in order]
        counts = [len(chosen) for _, chosen in batches]
        # Every rank must take as many steps. The batches that even them out carry no weight, and repeat one of
        # their own update: a zero gradient for another task's head would still move it, by momentum and decay.
        counts += [0] * (len(self) - len(batches))
        batches += [batches[-1]] * (len(self) - len(batches))
        step = self.ranks * self.accumulation
        for begin in range(0, len(batches), step):
            update = counts[begin : begin + step]
            parts = [
                (*batch, count / sum(update))
                for batch, count in zip(batches[begin : begin + step], update, strict=True)
            ]
            shares = dict.fromkeys(self.draws, 0.0)
            for name, _, share in parts:
                shares[name] += share
            for name, chosen, share in parts:
                yield [BatchPlan(name, chosen, share * len(update), int(random.integers(2**31)), shares)]
