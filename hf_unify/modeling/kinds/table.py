"""The table of task kinds."""

from ..errors import require_choice
from ..task import ResolvedTask, Task
from .base import Kind
from .sentence.base import SentenceKind
from .sentence.binary import Binary
from .sentence.classification import Classification
from .sentence.multi_label import MultiLabel
from .sentence.regression import Regression
from .span.kind import Span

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


def resolve(task: Task, longest_input: int) -> ResolvedTask:
    """The task with its kind's defaults, and a `max_seq_length` that the encoder can take."""
    fields = kind_of(task).defaults | task.to_dict()
    fields["max_seq_length"] = min(fields["max_seq_length"], longest_input)
    return ResolvedTask(**fields)
