"""What every task kind provides. A kind is one file here, and one line in `table.py`."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..encoder.precision import to_device
from ..errors import UsageError, listing, suggestion
from ..task import Task
from .cells import Cell, commonest_spellings, label_key, parse_number, spelling

Record = dict[str, Any]
# How many rows hold each distinct, non-blank label cell.
CellCounts = Mapping[Cell, int]

MAX_LABELS = 10_000
_LOGITS_AT_ONCE = 1_000_000


class Kind(ABC):
    """How one kind of task reads its labels, is trained and is scored."""

    # The first is the main metric, unless the task names another.
    metric_names: tuple[str, ...]
    # For the fields that neither the user nor a checkpoint has set.
    defaults: dict[str, Any] = {"max_seq_length": 256, "weight": 1.0}
    # The keys of a task that have an effect on this kind, beside those that any task has.
    keys: tuple[str, ...] = ()
    reads_spans = False
    # The name of the transformers pipeline that answers it.
    pipeline = "text-classification"
    target_dtype = torch.float32
    # Whether the kind has a logit, and so a question, for each label.
    asks_each_label = False

    def __init__(self, task: Task) -> None:
        self.task = task

    @property
    def main_metric(self) -> str:
        return self.task.metric or self.metric_names[0]

    def settle(self, training: CellCounts) -> Task:
        """The task, with its labels or range worked out from the data where the user gave none."""
        return self.task

    def for_label_counts(self, counts: np.ndarray) -> Task:
        """The task, with the main metric and the weights that suit these numbers of training rows by label."""
        return self.task

    def references(self, targets: Sequence[Any]) -> np.ndarray:
        """Rows' targets, as the array that the loss and the metrics take."""
        return np.asarray(targets)

    @abstractmethod
    def loss(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        """The mean loss of a batch. `by_question` says that each logit answers a yes-or-no question of its own."""


class SentenceKind(Kind):
    """A kind that gives a whole text, or pair, `width` logits."""

    width = 1
    keys: tuple[str, ...] = ("text_separator", "question", "head_options")

    @abstractmethod
    def read_label(self, cell: Cell) -> Any:
        """The target in a non-blank cell. A `UsageError` gives the cause and the cure; the caller adds the place."""

    @abstractmethod
    def default_question(self) -> str: ...

    @abstractmethod
    def predictions(self, logits: np.ndarray) -> np.ndarray:
        """Logits (rows, width) to what the metrics compare with `references`."""

    @abstractmethod
    def records(self, logits: np.ndarray) -> list[Record]:
        """Logits (rows, width) to the answers that users see."""

    def metric_inputs(self, metric: str, logits: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The predictions and references that this metric compares."""
        return self.predictions(logits), references

    def probe_loss(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """The rows' summed loss for a linear probe: smooth, and on the scale of a log likelihood."""
        return self.loss(logits, targets, by_question=False) * len(logits)

    def in_parts(self, rows: int) -> list[slice]:
        """Runs of rows whose logits can be copied at will, however many labels there are."""
        step = max(1, _LOGITS_AT_ONCE // self.width)
        return [slice(begin, begin + step) for begin in range(0, max(rows, 1), step)]

    @abstractmethod
    def majority(self, references: np.ndarray) -> np.ndarray:
        """The one prediction of a model that ignores the text."""

    def calibrate(self, logits: np.ndarray, references: np.ndarray) -> dict[str, float]:
        """Values for those of the task's threshold, temperature and logit shift that it has not set."""
        return {}

    def calibration_error(self, logits: np.ndarray, references: np.ndarray) -> float | None:
        return None

    def questions(self, phrasing: str) -> list[tuple[str, tuple[int, int]]]:
        """The `width` questions, each with the range of characters that tells it from the others."""
        return [(phrasing, (0, len(phrasing)))]


class LabelledKind(SentenceKind):
    """A kind whose answers come from a list of labels."""

    asks_each_label = True
    keys: tuple[str, ...] = (
        *SentenceKind.keys,
        "labels",
        "label_values",
        "label_descriptions",
        "class_weight",
        "temperature",
    )

    @property
    def labels(self) -> list[str]:
        return self.task.labels or []

    @property
    def width(self) -> int:  # type: ignore[override]
        return len(self.labels)

    def settle(self, training: CellCounts) -> Task:
        labels, values = self.task.labels or self.labels_in(training), self.task.label_values
        if self.task.labels and not values and not self.task.open_labels and self._are_indices(training):
            values = [str(index) for index in range(len(labels))]
        if self.task.labels and self.task.open_labels:
            added = [label for label in self.labels_in(training) if self.find_label(label) is None]
            labels, values = labels + added, values and values + added
        if len(labels) > MAX_LABELS:
            raise UsageError(f"There are {len(labels):,} labels, and the limit is {MAX_LABELS:,}. Check label_column.")
        if len(labels) < 2:
            raise UsageError(f"A task needs two labels or more, but has {listing(labels) or 'none'}. Set labels.")
        if twice := [key for key, count in Counter(map(spelling, labels)).items() if count > 1]:
            raise UsageError(f"labels holds {listing(twice)} more than once.")
        for described in self.task.label_descriptions or {}:
            if str(described) not in labels:
                raise UsageError(
                    f"label_descriptions has the unknown label {described!r}. {suggestion(described, labels)}"
                )
        settled = type(self)(replace(self.task, labels=labels, label_values=values, open_labels=False))
        return replace(settled.task, class_weight=settled.class_weights(training))

    def _are_indices(self, cells: CellCounts) -> bool:
        found, names = set(map(label_key, self.labels_in(cells))), set(map(label_key, self.labels))
        return bool(found) and found <= self._index_by_key.keys() - names

    def labels_in(self, cells: CellCounts) -> list[str]:
        """Each label in its most common spelling, in numeric or else alphabetical order."""
        labels = commonest_spellings(cells, label_key).values()
        numeric = all(parse_number(label) is not None for label in labels)
        return sorted(labels, key=(lambda label: parse_number(label) or 0.0) if numeric else str.casefold)

    def class_weights(self, training: CellCounts) -> list[float] | None:
        """`class_weight` as one number for each label."""
        weights = self.task.class_weight
        if weights == "balanced":
            counts = np.zeros(len(self.labels))
            for cell, count in training.items():
                counts[self.read_label(cell)] += count
            return (counts.sum() / len(counts) / counts.clip(min=1)).tolist()
        if isinstance(weights, dict):
            by_index = {self.label_index(label): float(weight) for label, weight in weights.items()}
            return [by_index.get(index, 1.0) for index in range(len(self.labels))]
        if isinstance(weights, str) or (weights is not None and len(weights) != len(self.labels)):
            raise UsageError(
                f"class_weight must be 'balanced', a mapping, or a number for each of {listing(self.labels)}."
            )
        return weights

    @cached_property
    def _index_by_key(self) -> dict[str, int]:
        known = {label_key(label): index for index, label in enumerate(self.labels)}
        known |= {label_key(value): index for index, value in enumerate(self.task.label_values or [])}
        # Named labels may also be given by number, unless that could be taken for a name.
        if all(parse_number(key) is None for key in known):
            known |= {str(index): index for index in range(len(self.labels))}
        return known

    @cached_property
    def _index_by_spelling(self) -> dict[str, dict[str, int]]:
        """For each key that several listed labels have, as `US` and `us` do, their places."""
        by_key: dict[str, dict[str, int]] = {}
        for index, label in enumerate(self.task.label_values or self.labels):
            by_key.setdefault(label_key(label), {})[spelling(label)] = index
        return {key: places for key, places in by_key.items() if len(places) > 1}

    def find_label(self, cell: Cell) -> int | None:
        key = label_key(cell)
        places = self._index_by_spelling.get(key)
        return self._index_by_key.get(key) if places is None else places.get(spelling(cell))

    def label_index(self, cell: Cell) -> int:
        index = self.find_label(cell)
        if index is None:
            raise UsageError(
                f"The label {spelling(cell)[:80]!r} is not one of {listing(self.task.label_values or self.labels)}. "
                "Correct the row, or list the label under labels and train with it."
            )
        return index

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    def class_weight_tensor(self, like: torch.Tensor) -> torch.Tensor | None:
        return None if self.task.class_weight is None else to_device(self.task.class_weight, like.device).to(like.dtype)

    @property
    def label_texts(self) -> list[str]:
        """Each label in words, with its description."""
        descriptions = {str(label): text for label, text in (self.task.label_descriptions or {}).items()}
        return [
            label.replace("_", " ") + (f" ({descriptions[label]})" if label in descriptions else "")
            for label in self.labels
        ]

    def default_question(self) -> str:
        return f"Is the {self.task.name.replace('_', ' ')} {{label}}?"

    def questions(self, phrasing: str) -> list[tuple[str, tuple[int, int]]]:
        if "{label}" not in phrasing and "{index}" not in phrasing:
            phrasing += " {label}"
        start = min(at for at in (phrasing.find("{label}"), phrasing.find("{index}")) if at >= 0)
        tail = len(phrasing) - max(phrasing.rfind("{label}"), phrasing.rfind("{index}")) - len("{label}")
        questions = []
        for index, name in enumerate(self.label_texts):
            # Not str.format: other braces in a question or a label stay text.
            text = phrasing.replace("{index}", str(index)).replace("{label}", name)
            questions.append((text, (start, len(text) - tail)))
        return questions
