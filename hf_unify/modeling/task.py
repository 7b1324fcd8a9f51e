"""What a checkpoint knows about one task."""

import re
from dataclasses import FrozenInstanceError, asdict, dataclass, field, replace
from typing import Any, Self

from .errors import UsageError, require_choice

# What may differ between training and a later use of the model.
OVERRIDABLE = (
    *("text_columns", "label_column", "id_column", "choices_column", "query_column"),
    *("threshold", "max_seq_length", "long_texts", "doc_stride", "max_answer_length"),
)
LONG_TEXTS = ("windows", "start", "end")
_LEAST = {"weight": 0, "doc_stride": 0, "positive_weight": 1e-6, "temperature": 1e-6} | dict.fromkeys(
    ("max_seq_length", "max_question_length", "max_answer_length"), 1
)


@dataclass
class Task:
    """One task. Whatever is left as None is worked out, inherited or a default; docs/config.md describes each field."""

    name: str
    kind: str | None = None

    text_columns: list[str] | None = None
    text_separator: str | None = field(default=None, kw_only=True)
    label_column: str | list[str] | None = None
    id_column: str | None = None
    choices_column: str | list[str] | None = field(default=None, kw_only=True)
    query_column: str | None = field(default=None, kw_only=True)

    labels: list[str] | None = None
    # How files spell each of `labels`. A mapping passed as `labels` fills both.
    label_values: list[str] | None = None
    # Lets the training data add to `labels`, as when training goes on from a checkpoint.
    open_labels: bool = False
    label_descriptions: dict[str, str] | None = None
    label_separator: str | None = field(default=None, kw_only=True)
    decimal_mark: str | None = field(default=None, kw_only=True)
    positive_label: str | None = field(default=None, kw_only=True)
    unknown_label: str | None = field(default=None, kw_only=True)
    min_precision: float | None = field(default=None, kw_only=True)
    label_all_tokens: bool | None = field(default=None, kw_only=True)
    ordered: bool | None = None
    range: list[float] | None = None
    question: str | list[str] | None = None
    metric: str | None = None
    max_seq_length: int | None = None
    long_texts: str | None = field(default=None, kw_only=True)
    # Another task's name: these rows only evaluate that task's head.
    scored_as: str | None = None

    weight: float | None = None
    weight_column: str | None = field(default=None, kw_only=True)
    class_weight: list[float] | dict[str, float] | str | None = None
    positive_weight: float | None = None
    loss: str | None = None
    bounded: bool | None = None

    # Set by the user, or else fitted after training. `fitted` names the latter, which more training makes stale.
    threshold: float | None = None
    temperature: float | None = None
    logit_shift: float | None = None
    # The weights of a classifier's `sureness`. Where that is below 0, the answer is "none of these".
    sureness_weights: list[float] | None = field(default=None, kw_only=True)
    fitted: list[str] = field(default_factory=list)

    span_head: str | None = None
    head_options: dict[str, Any] = field(default_factory=dict)
    abstains: bool | None = None
    doc_stride: int | None = None
    max_question_length: int | None = None
    max_answer_length: int | None = None

    def __post_init__(self) -> None:
        # The name becomes part of file names, metric keys and flags.
        if not re.fullmatch(r"\w[\w-]*", str(self.name)):
            raise UsageError(f"The task name {self.name!r} may hold only letters, digits, '_' and '-'.")
        for key, least in _LEAST.items():
            if getattr(self, key) is not None and not getattr(self, key) >= least:
                raise UsageError(f"Task {self.name!r}: {key} must be {least:g} or more, but is {getattr(self, key)}.")
        if any(not phrasing.strip() for phrasing in self.phrasings):
            raise UsageError(f"Task {self.name!r}: a question is blank. Word it, or remove it.")
        if self.label_separator == "":
            raise UsageError(f"Task {self.name!r}: label_separator is empty. Give what stands between two labels.")
        require_choice("decimal_mark", self.decimal_mark or ".", ".,")
        require_choice("long_texts", self.long_texts or "windows", LONG_TEXTS)
        if self.min_precision is not None and not 0 < self.min_precision < 1:
            raise UsageError(
                f"Task {self.name!r}: min_precision must lie between 0 and 1, but is {self.min_precision}."
            )
        if isinstance(self.text_columns, str):
            self.text_columns = [self.text_columns]
        if isinstance(self.labels, dict):
            self.label_values, self.labels = list(self.labels), list(self.labels.values())
        if self.labels is not None:
            self.labels = [str(label) for label in self.labels]
        for key in ("positive_label", "unknown_label"):
            if getattr(self, key) is not None:
                setattr(self, key, str(getattr(self, key)))
        if self.label_values is not None:
            self.label_values = [str(value) for value in self.label_values]
        if self.range is not None:
            self.range = [float(end) for end in self.range]
            if len(self.range) != 2 or not self.range[0] < self.range[1]:
                raise UsageError(f"Task {self.name!r}: range must be [lowest, highest], but is {self.range}.")

    @property
    def phrasings(self) -> list[str]:
        """Each wording of the question. Prediction uses the first."""
        return [self.question] if isinstance(self.question, str) else list(self.question or [])

    @property
    def joins_texts(self) -> bool:
        return len(self.text_columns or ()) > 2 or self.text_separator is not None

    @property
    def takes_pairs(self) -> bool:
        return len(self.text_columns or ()) == 2 and not self.joins_texts

    @property
    def ends(self) -> list[float]:
        """A regression's lowest and highest score."""
        return self.range or [0.0, 1.0]

    def to_dict(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        defaults = asdict(Task(self.name))
        return {"name": self.name} | {
            key: value for key, value in asdict(self).items() if value not in (defaults[key], [])
        }

    def without_fit(self) -> Self:
        """Without the threshold and calibration that were fitted to earlier weights."""
        return replace(self, fitted=[], **dict.fromkeys(self.fitted))  # type: ignore[arg-type]


class ResolvedTask(Task):
    """A task as a model holds it: with its kind's defaults, and frozen. A None here means that a key does not apply."""

    kind: str
    labels: list[str]
    max_seq_length: int
    weight: float

    def __post_init__(self) -> None:
        self.labels = self.labels or []
        super().__post_init__()
        self._is_frozen = True

    def __setattr__(self, key: str, value: Any) -> None:
        if "_is_frozen" in vars(self):
            raise FrozenInstanceError(f"A model's task is frozen. Use model.set_task(replace(task, {key}=...)).")
        super().__setattr__(key, value)
