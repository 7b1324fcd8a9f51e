"""How well one query's candidates are ordered."""

import numpy as np
from scipy import stats


def ranking_scores(scores: np.ndarray, gains: np.ndarray) -> dict[str, float]:
    """Of one query with some gain above 0. Equal scores take their last rank, so a file's order earns nothing."""
    is_relevant, ranks = gains > 0, stats.rankdata(-scores, "max")
    found = ranks[is_relevant]
    ideal = np.sort(gains)[::-1] / np.log2(np.arange(len(gains)) + 2)
    return {
        "map": float((stats.rankdata(found, "max") / found).mean()),
        "mrr": float(1 / found.min()),
        "ndcg": float((gains / np.log2(ranks + 1)).sum() / ideal.sum()),
    }
