"""What the package's `evaluate.Metric` subclasses share."""

from abc import ABC, abstractmethod
from typing import Any

import evaluate
import numpy as np
from datasets import Features, List, Value

from ..modeling.errors import UsageError


class InMemoryMetric(evaluate.Metric):
    """A metric that touches no file, unless several processes pool their rows through `num_process`."""

    def __init__(self, *, num_process: int = 1, **options: Any) -> None:
        options.setdefault("keep_in_memory", num_process == 1)
        super().__init__(num_process=num_process, **options)

    def _build_data_dir(self) -> str:
        # `evaluate` would create the folder even when it writes nothing there.
        return self._data_dir_root if self.keep_in_memory else super()._build_data_dir()

    def compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> dict[str, Any] | None:
        """Score `predictions` against `references`, together with any rows given to `add` or `add_batch`."""
        # With no rows to gather, the trip through Arrow and back would be nearly all of the cost.
        if self.num_process == 1 and self.writer is None and predictions is not None and references is not None:
            return self._compute(predictions=predictions, references=references, **options)
        return super().compute(predictions=predictions, references=references, **options)


class ArrayMetric(InMemoryMetric, ABC):
    """One score from two arrays of the same shape, under the class's name in snake case."""

    description: str
    # Whether 0/1 matrices (rows, labels) are taken beside vectors (rows,).
    takes_matrices = False

    @abstractmethod
    def score(self, predictions: np.ndarray, references: np.ndarray) -> float:
        """The score of one row or more; 0.0 where it is undefined."""

    def read(self, role: str, values: Any) -> np.ndarray:
        array = np.asarray(values)
        # A matrix of marks for thousands of labels would take eight times the memory.
        array = array if array.ndim == 2 and array.dtype.kind in "bi" else array.astype(np.float64)
        if array.ndim != 1 and not (array.ndim == 2 and self.takes_matrices):
            shapes = "(rows,) or (rows, labels)" if self.takes_matrices else "(rows,)"
            raise UsageError(f"{self.name} takes {role} of shape {shapes}, but got {array.shape}.")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise UsageError(f"{self.name} takes finite numbers, but the {role} hold NaN or infinity.")
        return array

    def _info(self) -> evaluate.MetricInfo:
        # Class ids too are float64, as Arrow would silently truncate a float given to an integer column.
        number = Value("float64")
        rows = [List(number), number] if self.takes_matrices else [number]
        return evaluate.MetricInfo(
            description=self.description,
            citation="",
            features=[Features({"predictions": row, "references": row}) for row in rows],
        )

    def _compute(self, *, predictions: Any, references: Any) -> dict[str, float]:
        predictions, references = self.read("predictions", predictions), self.read("references", references)
        if predictions.shape != references.shape:
            raise UsageError(
                f"{self.name} got predictions of shape {predictions.shape}, but references of shape {references.shape}."
            )
        return {self.name: float(self.score(predictions, references)) if references.size else 0.0}
