"""Text classification as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from ..modeling.errors import UsageError
from ..modeling.task import Task
from .base import TASK, UnifyEstimator
from .labels import LabelCoding


class UnifyClassifier(ClassifierMixin, UnifyEstimator):
    """Fine-tunes an encoder on texts or pairs. `y` has a label for each row, a list of them, or a 0/1 column for each.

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
        class_weight: dict[Any, float] | str | None = None,
        label_descriptions: dict[Any, str] | None = None,
        label_smoothing_factor: float = 0.0,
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
        self.class_weight = class_weight
        self.label_descriptions = label_descriptions
        self.label_smoothing_factor = label_smoothing_factor
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.training_args = training_args
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        texts = self._training_texts(X, y)
        coding, numbers = LabelCoding.read(y)
        if len(coding.classes) < 2:
            raise UsageError(f"y has {len(coding.classes)} class, and a classifier needs two or more.")
        # No reader takes these for numbers, gaps or each other.
        codes = [f"#{number}" for number in range(len(coding.classes))]
        cells = [[codes[at] for at in row] if isinstance(row, list) else codes[row] for row in numbers]
        self._train(self._task(coding, codes), texts, cells, sample_weight)
        self._coding, self.classes_ = coding, coding.classes
        return self

    def _task(self, coding: LabelCoding, codes: list[str]) -> Task:
        weights: Any = self.class_weight
        if isinstance(weights, dict):
            weights = {codes[coding.number_of(label, "class_weight")]: weight for label, weight in weights.items()}
        descriptions = {
            coding.names[coding.number_of(label, "label_descriptions")]: text
            for label, text in (self.label_descriptions or {}).items()
        }
        # Not `binary`, whose fitted threshold would make `predict` differ from the likeliest class.
        kind = "classification" if coding.form == "labels" else "multi_label"
        options = {"class_weight": weights, "label_descriptions": descriptions or None}
        return Task(TASK, kind, labels=coding.names, label_values=codes, **options)

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), in the order of `classes_`."""
        shares = [[record["scores"][name] for name in self._coding.names] for record in self._records(X)]
        return np.array(shares).reshape(-1, len(self.classes_))

    def predict(self, X: Any) -> Any:
        """In the form and the type that `y` had. Several labels are those past the task's threshold."""
        said = [record["prediction"] for record in self._records(X)]
        numbers = {name: number for number, name in enumerate(self._coding.names)}
        if self._coding.form == "labels":
            return self.classes_[np.array([numbers[name] for name in said], dtype=int)]
        marks = np.zeros((len(said), len(numbers)), dtype=bool)
        for row, names in zip(marks, said, strict=True):
            row[[numbers[name] for name in names]] = True
        return self._coding.from_marks(marks)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, also of labels that scikit-learn's metrics refuse: lists of them, or several types."""
        said = self.predict(X)
        if self._coding.form == "sets" or self.classes_.dtype == object:
            return float(np.average(self._coding.are_equal(said, y), weights=sample_weight))
        return float(accuracy_score(y, said, sample_weight=sample_weight))
