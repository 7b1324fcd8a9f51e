"""The table of task kinds."""

from ..errors import require_choice
from ..task import Task
from .base import Kind, SentenceKind
from .binary import Binary
from .classification import Classification
from .multi_label import MultiLabel
from .regression import Regression
from .span import Span

KINDS: dict[str, type[Kind]] = {
    "classification": Classification,
    "binary": Binary,
    "multi_label": MultiLabel,
    "regression": Regression,
    "span": Span,
}


def kind_of(task: Task) -> Kind:
    require_choice("task kind", task.kind, KINDS)
    return KINDS[str(task.kind)](task)


def unused_keys(task: Task) -> set[str]:
    """The keys that the task sets, and that only other kinds have a use for."""
    return {key for kind in KINDS.values() for key in kind.keys if key in task.to_dict()} - {*kind_of(task).keys}


def sentence_kind_of(task: Task) -> SentenceKind:
    kind = kind_of(task)
    assert isinstance(kind, SentenceKind)
    return kind
