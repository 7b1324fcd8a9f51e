"""The table of task kinds."""

from dataclasses import replace

from ..errors import require_choice
from ..task import ResolvedTask, Task
from .base import Kind
from .multiple_choice import MultipleChoice
from .sentence.base import SentenceKind
from .sentence.binary import Binary
from .sentence.classification import Classification
from .sentence.multi_label import MultiLabel
from .sentence.regression import Regression
from .span.kind import Span
from .tagging.kind import Tagging

KINDS: dict[str, type[Kind]] = {
    "classification": Classification,
    "binary": Binary,
    "multi_label": MultiLabel,
    "regression": Regression,
    "span": Span,
    "tagging": Tagging,
    "multiple_choice": MultipleChoice,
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


def as_of_format(task: Task, format_version: int) -> Task:
    """Before format 3, a long text was always cut, and a checkpoint did not say so."""
    is_cut = format_version < 3 and task.long_texts is None and "long_texts" in kind_of(task).keys
    return replace(task, long_texts="start") if is_cut else task


def resolve(task: Task, longest_input: int) -> ResolvedTask:
    """The task with its kind's defaults, and a `max_seq_length` that the encoder can take."""
    fields = kind_of(task).defaults | task.to_dict()
    fields["max_seq_length"] = min(fields["max_seq_length"], longest_input)
    return ResolvedTask(**fields)
