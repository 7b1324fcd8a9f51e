"""What the kinds with one label a row share: the class that F1 is about, and the care for rare classes."""

import re
from dataclasses import replace

import numpy as np

from ...errors import UsageError, listing, suggestion
from ...task import Task
from ..base import CellCounts
from ..cells import Cell, label_key, parse_truth
from .labelled import LabelledKind

OF_ONE_CLASS = ("f1", "precision", "recall", "roc_auc")
_NEGATION = re.compile(r"(not?|non|un|ir)[\W_]*")
_OPPOSITES = {"negative": False, "positive": True, "neg": False, "pos": True}
# Where one label has this share of the rows, always giving it is too accurate for accuracy to judge a model.
_DOMINANT_SHARE = 0.8
# Of two labels that do not say which is the yes, one with less than this share is the one that users look for.
_MINORITY_SHARE = 0.4
# A label with less than this part of an even share of the rows is weighted up to it, by a factor of at most _HEAVIEST.
_RARE, _HEAVIEST = 0.5, 50


def stated_yes(labels: list[str]) -> int | None:
    """Which of two labels is the yes, where their words say so."""
    keys = [label_key(label) for label in labels]
    truths = [_OPPOSITES.get(key, parse_truth(key)) for key in keys]
    if set(truths) == {False, True}:
        return truths.index(True)
    for yes, no in ((0, 1), (1, 0)):
        if keys[no].endswith(keys[yes]) and _NEGATION.fullmatch(keys[no].removesuffix(keys[yes])):
            return yes
    return None


class SingleLabelKind(LabelledKind):
    def read_label(self, cell: Cell) -> int:
        return self.label_index(cell)

    @property
    def positive(self) -> int | None:
        """The label that `positive_label` names, or else the yes of two."""
        if (named := self.task.positive_label) is not None:
            if (index := self.find_label(named)) is None:
                raise UsageError(f"positive_label {named!r} is not a label. {suggestion(named, self.labels)}")
            return index
        if len(self.labels) != 2:
            return None
        stated = stated_yes(self.labels)
        return 1 if stated is None else stated

    def settle(self, training: CellCounts) -> Task:
        settled = type(self)(super().settle(training))
        positive = settled.chosen_positive(training)
        return settled.task if positive is None else replace(settled.task, positive_label=settled.labels[positive])

    def chosen_positive(self, training: CellCounts) -> int | None:
        if self.task.positive_label is None and len(self.labels) == 2 and stated_yes(self.labels) is None:
            if self.task.query_column and training:
                raise UsageError(f"Set positive_label to say which of {listing(self.labels)} marks a relevant row.")
            first = sum(count for cell, count in training.items() if self.find_label(cell) == 0)
            return 0 if 0 < first < _MINORITY_SHARE * sum(training.values()) else 1
        return self.positive

    def for_label_counts(self, counts: np.ndarray, row_weights: np.ndarray) -> Task:
        """`row_weights` has the summed weight of each label's rows. A label that they lift needs no second lift."""
        task, shares = self.task, counts / counts.sum()
        if task.metric is None and not task.query_column and shares.max() >= _DOMINANT_SHARE:
            seeks_the_rare_one = len(counts) == 2 and self.positive != shares.argmax()
            task = replace(task, metric="f1" if seeks_the_rare_one else "macro_f1")
        # Left alone, the loss is lowest for a model that hardly ever gives a rare label.
        weights = (_RARE * counts.mean() / np.maximum(counts, row_weights).clip(min=1)).clip(1, _HEAVIEST)
        is_open = task.class_weight is None and task.positive_weight is None and self.task.metric != "accuracy"
        if is_open and weights[counts > 0].max() > 1:
            task = replace(task, class_weight=(weights / (weights @ shares)).round(4).tolist())
        return task

    def majority(self, references: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(references).argmax())
