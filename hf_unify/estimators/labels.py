"""A classifier's `y` as class numbers, and back. The trainer never sees the labels, as it would merge `US` and `us`."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from ..modeling.errors import UsageError
from ..modeling.kinds.cells import label_key

_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


def _key(label: Any) -> tuple[str, Any]:
    """Tells 1, 1.0, True and "1" apart, and sorts them."""
    label = label.item() if isinstance(label, np.generic) else label
    return type(label).__name__, label


def _as_array(y: Any) -> np.ndarray:
    """Given a list of several types, numpy would turn them into one."""
    if sparse.issparse(y):
        return np.asarray(y.toarray())
    if not isinstance(y, list | tuple):
        return np.asarray(y)
    is_plain = len({_key(label)[0] for label in y}) == 1 and not isinstance(y[0], _COLLECTIONS)
    return np.asarray(y) if is_plain else np.fromiter(y, dtype=object, count=len(y))


def _are_marks(rows: np.ndarray) -> bool:
    """Whether a list of lists is a 0/1 matrix, and not each row's labels."""
    is_table = len(set(map(len, rows))) == 1 and not any(isinstance(row, set | frozenset) for row in rows)
    return is_table and len(rows[0]) > 0 and all(cell in (0, 1) for cell in chain(*rows))


def _classes_in(labels: np.ndarray) -> np.ndarray:
    if (missing := pd.isna(labels)).any():
        raise UsageError(f"y contains NaN or None, first as label {missing.argmax()}. Leave those rows out.")
    if labels.dtype != object:
        assert_all_finite(labels, input_name="y")
        classes = np.unique(labels)
        # Only the type is of interest, and this many repeats keep scikit-learn from warning of many classes.
        check_classification_targets(classes.repeat(3) if labels.dtype.kind == "f" else [0])
        return classes
    by_key = {_key(label): label for label in labels}
    try:
        order = sorted(by_key)
    except TypeError:  # Such as the members of an Enum.
        order = list(by_key)
    return np.fromiter((by_key[key] for key in order), dtype=object, count=len(order))


@dataclass
class LabelCoding:
    classes: np.ndarray
    # "labels" has one for each row, "sets" any number, and "marks" a 0/1 column for each class.
    form: str
    # What each class is called in the model.
    names: list[str]
    mark_type: np.dtype[Any] | None = None

    @classmethod
    def read(cls, y: Any) -> tuple[Self, list[Any]]:
        """The coding, and each row's class number, or its list of those."""
        values = _as_array(y)
        are_lists = values.ndim == 1 and len(values) > 0 and all(isinstance(row, _COLLECTIONS) for row in values)
        if are_lists and _are_marks(values):
            values, are_lists = np.array(values.tolist()), False
        if values.ndim == 2 and values.shape[1] > 1:
            if pd.isna(values).any() or not np.isin(values, (0, 1)).all():
                raise UsageError("A y of several columns must hold only 0 and 1. For several tasks, use UnifyTrainer.")
            classes = np.arange(values.shape[1])
            coding = cls(classes, "marks", _names(getattr(y, "columns", classes)), values.dtype)
            return coding, [np.flatnonzero(row).tolist() for row in values]
        if are_lists:
            labels = _as_array(list(chain(*values)))
        else:
            labels = values if values.ndim == 1 else column_or_1d(values, warn=True)
        classes = _classes_in(labels)
        coding = cls(classes, "sets" if are_lists else "labels", _names(classes))
        numbers = coding.numbers()
        if are_lists:
            return coding, [sorted({numbers[_key(label)] for label in row}) for row in values]
        return coding, [numbers[_key(label)] for label in labels]

    def numbers(self) -> dict[tuple[str, Any], int]:
        return {_key(label): number for number, label in enumerate(self.classes)}

    def number_of(self, label: Any, option: str) -> int:
        equal = [at for at, own in enumerate(self.classes.tolist()) if label in (own, self.names[at])]
        if not equal:
            raise UsageError(f"{option} names {label!r}, which is not among the classes {self.names[:20]}.")
        return self.numbers().get(_key(label), equal[0])

    def from_marks(self, marks: np.ndarray) -> Any:
        """(rows, classes) of booleans, in the form that a multi-label `y` had."""
        return marks.astype(self.mark_type) if self.form == "marks" else [self.classes[row].tolist() for row in marks]

    def are_equal(self, said: Any, y: Any) -> list[bool]:
        rows = zip(said, _as_array(y).reshape(len(said)), strict=True)
        if self.form == "sets":
            return [{*map(_key, one)} == {*map(_key, other)} for one, other in rows]
        return [_key(one) == _key(other) for one, other in rows]


def _names(classes: Iterable[Any]) -> list[str]:
    """Their own, which help a model with few rows. Where the trainer could not tell those apart, their numbers."""
    names = list(map(str, classes))
    keys = set(map(label_key, names)) - {""}
    return names if len(keys) == len(names) else list(map(str, range(len(names))))
