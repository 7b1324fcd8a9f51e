"""Scoring texts as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array, column_or_1d

from ..modeling.errors import UsageError
from ..modeling.task import Task
from .base import TASK, UnifyEstimator


class UnifyRegressor(RegressorMixin, UnifyEstimator):
    """Fine-tunes an encoder to give a number for a text or a pair.

    A parameter left as None is chosen as `UnifyTrainer` chooses it. docs/python.md describes each.
    """

    def __init__(
        self,
        model_name_or_path: str | None = None,
        *,
        learning_rate: float | None = None,
        num_train_epochs: float | None = None,
        per_device_train_batch_size: int | None = None,
        max_seq_length: int | None = None,
        freeze_encoder: bool = False,
        loss: str = "l1",
        bounded: bool = True,
        validation_fraction: float | None = None,
        random_state: Any = 42,
        training_args: dict[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.model_name_or_path = model_name_or_path
        self.learning_rate = learning_rate
        self.num_train_epochs = num_train_epochs
        self.per_device_train_batch_size = per_device_train_batch_size
        self.max_seq_length = max_seq_length
        self.freeze_encoder = freeze_encoder
        self.loss = loss
        self.bounded = bounded
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.training_args = training_args
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        texts = self._training_texts(X, y)
        scores = column_or_1d(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), warn=True)
        if not np.ptp(scores):
            raise UsageError(f"y is {scores[0]:g} throughout (n_samples={len(scores)}). Give scores that differ.")
        self._train(Task(TASK, "regression", loss=self.loss, bounded=bool(self.bounded)), texts, scores, sample_weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return np.array([record["prediction"] for record in self._records(X)], dtype=np.float64)
