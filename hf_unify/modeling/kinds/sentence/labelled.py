"""A list of labels, and finding a cell's label in it."""

from abc import abstractmethod
from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from ...encoder.precision import to_device
from ...errors import UsageError, listing, suggestion
from ...task import Task
from ..base import MAX_LABELS, CellCounts
from ..cells import Cell, commonest_spellings, label_key, parse_number, spelling
from .base import SentenceKind


class LabelledKind(SentenceKind):
    """A kind whose answers come from a list of labels."""

    has_label_outputs = True
    other_metrics: tuple[str, ...] = ("calibration_error",)
    keys: tuple[str, ...] = (
        *SentenceKind.keys,
        "labels",
        "label_values",
        "label_descriptions",
        "class_weight",
        "temperature",
    )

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

    def stock_scaling(self) -> tuple[float, float]:
        return 1 / (self.task.temperature or 1.0), self.task.logit_shift or 0.0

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
