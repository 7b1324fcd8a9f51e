"""The scores of a sentence task."""

from collections.abc import Iterable

import numpy as np

from . import load_metric

# The metrics that are better when lower, with the power of the scores' unit that they are in.
ERRORS = {"mae": 1, "mse": 2}


def compute_metrics(names: Iterable[str], predictions: np.ndarray, references: np.ndarray) -> dict[str, float]:
    """Each named metric of class ids (rows,), real numbers (rows,) or 0/1 matrices (rows, labels).

    A score that is undefined, such as the correlation of a constant, is 0.0.
    """
    return {name: load_metric(name).compute(predictions=predictions, references=references)[name] for name in names}
