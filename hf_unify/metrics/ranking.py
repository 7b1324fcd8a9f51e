"""How well one query's candidates are ordered."""

import numpy as np


def _last_ranks(values: np.ndarray) -> np.ndarray:
    """As scipy's rankdata with "max", whose checks take far longer than ranking a query's few rows."""
    return np.sort(values).searchsorted(values, "right")


def ranking_scores(scores: np.ndarray, gains: np.ndarray) -> dict[str, float]:
    """Of one query with some gain above 0. Equal scores take their last rank, so a file's order earns nothing."""
    ranks = _last_ranks(-scores)
    found = ranks[gains > 0]
    ideal = np.sort(gains)[::-1] / np.log2(np.arange(len(gains)) + 2)
    return {
        "map": float((_last_ranks(found) / found).mean()),
        "mrr": float(1 / found.min()),
        "ndcg": float((gains / np.log2(ranks + 1)).sum() / ideal.sum()),
    }
