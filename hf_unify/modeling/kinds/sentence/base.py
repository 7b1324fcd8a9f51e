"""What the kinds that score a whole text share."""

from abc import abstractmethod
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import nn

from ...configuration import UnifyConfig
from ...errors import require_choice
from ...heads.sentence import SentenceHead
from ...text.featurizer import Featurizer, TokenRows
from ..base import Kind, Record, Texts
from ..cells import Cell

_LOGITS_AT_ONCE = 1_000_000


class SentenceKind(Kind):
    """A kind that gives a whole text, or pair, `width` logits."""

    family = "sentence"
    width = 1
    keys: tuple[str, ...] = ("text_separator", "question", "head_options")
    stock_class: str | None = "SequenceClassification"
    problem_type = "single_label_classification"

    def idle_keys(self, is_asked: bool) -> dict[str, str]:
        return {"head_options": "the question head is shared. head_layers shapes it"} if is_asked else {}

    def tokenize(self, featurizer: Featurizer, texts: Texts, pairs: Texts | None, targets: Any = None) -> TokenRows:
        return featurizer.rows(texts, pairs, self.max_length) | ({} if targets is None else {"target": targets})

    def check_head(self) -> None:
        known = list(signature(SentenceHead).parameters)[4:]
        for option in self.task.head_options:
            require_choice(f"head option of task {self.task.name!r}:", option, known)

    def build_head(self, hidden_size: int, config: UnifyConfig) -> nn.Module:
        options: dict[str, Any] = {"layers": config.head_layers} | self.task.head_options
        return SentenceHead(hidden_size, self.width, config.head_dropout, config.pooling, **options)

    def stock_scaling(self) -> tuple[float, float]:
        """The factor and the shift that turn our logits into those that the stock pipeline reads."""
        return 1.0, 0.0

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
