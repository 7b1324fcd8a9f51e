"""What the kinds that score a whole text share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import nn

from ...configuration import UnifyConfig
from ...errors import require_choice
from ...heads.sentence import SentenceHead
from ...task import Task
from ...text.featurizer import Featurizer, Joined, TokenRows
from ..base import Kind, Record, Texts
from ..cells import Cell
from .long_texts import text_windows, weighted_mean

RANKING_METRICS = ("map", "mrr", "ndcg")
_LOGITS_AT_ONCE = 1_000_000


class SentenceKind(Kind):
    """A kind that gives a whole text, or pair, `width` logits."""

    family = "sentence"
    width = 1
    keys: tuple[str, ...] = ("text_separator", "question", "head_options", "long_texts")
    defaults = Kind.defaults | {"long_texts": "windows"}
    # The kind's own metrics, without those of a ranking.
    row_metrics: tuple[str, ...]
    stock_class: str | None = "SequenceClassification"
    # Whether a new head can start from a linear probe on the frozen features.
    takes_probe = True
    problem_type = "single_label_classification"

    @property
    def metric_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*(RANKING_METRICS if self.task.query_column else ()), *self.row_metrics)

    @property
    def kept_tokens(self) -> int | None:
        """How many of a text's first tokens may be read, or None for all."""
        return None if self.task.long_texts in ("windows", "end") else self.max_length

    def as_in_stock_scripts(self) -> Task:
        return replace(self.task, long_texts=self.task.long_texts or "start")

    def idle_keys(self, is_asked: bool) -> dict[str, str]:
        return {"head_options": "the question head is shared. head_layers shapes it"} if is_asked else {}

    def tokenize(self, featurizer: Featurizer, texts: Texts, pairs: Texts | None, targets: Any = None) -> TokenRows:
        return featurizer.rows(texts, pairs, self.kept_tokens) | ({} if targets is None else {"target": targets})

    def sequences(
        self, featurizer: Featurizer, rows: TokenRows, questions: Sequence[list[int] | None]
    ) -> tuple[list[Joined], list[int] | None]:
        names: list[str] = [name for name in ("text_ids", "pair_ids") if name in rows]
        room = featurizer.room(self.max_length, "pair_ids" in rows, questions)
        if self.kept_tokens or max(rows["length"], default=0) - featurizer.special_count(len(names)) <= room:
            return super().sequences(featurizer, rows, questions)
        only_end = self.task.long_texts == "end"
        by_row = [
            text_windows(list(texts), room, featurizer.prefix_length, only_end)
            for texts in zip(*(rows[name] for name in names), strict=True)
        ]
        windows = {name: [ids for sides in by_row for ids in sides[at]] for at, name in enumerate(names)}
        return featurizer.sequences(windows, self.max_length, questions), [len(sides[0]) for sides in by_row]

    def window_weights(self, logits: torch.Tensor) -> torch.Tensor:
        """The logarithm of each window's say in its text's logits: (windows, 1), or one for each logit."""
        return torch.zeros_like(logits)

    def join_parts(self, logits: torch.Tensor, parts: list[int]) -> torch.Tensor:
        return weighted_mean(logits, self.window_weights(logits), parts)

    def new_outputs(self, rows: int) -> np.ndarray:
        return np.empty((rows, self.width), dtype=np.float32)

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

    def read_label(self, cell: Cell) -> Any:
        """The target in a non-blank cell. A `UsageError` gives the cause and the cure; the caller adds the place."""
        return cell

    @abstractmethod
    def default_question(self) -> str: ...

    @abstractmethod
    def predictions(self, logits: np.ndarray) -> np.ndarray:
        """Logits (rows, width) to what the metrics compare with `references`."""

    @abstractmethod
    def records(self, logits: np.ndarray) -> list[Record]:
        """Logits (rows, width) to the answers that users see."""

    def answers(self, outputs: np.ndarray, pairs: Texts | None) -> list[Record]:
        """The records, for a kind whose answer may quote its input."""
        return self.records(outputs)

    def relevance(self, logits: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a ranking: what orders the rows, and each one's true gain, which is 0 for an irrelevant row."""
        return logits[:, 0], references

    def metric_inputs(self, metric: str, logits: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The predictions and references that this metric compares."""
        return self.predictions(logits), references

    def trained_rows(self, references: np.ndarray) -> np.ndarray | slice:
        """Picks the rows whose label the head has an output for. Only those have a loss."""
        return slice(None)

    def probe_loss(self, logits: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor | None) -> torch.Tensor:
        """The rows' summed loss for a linear probe: smooth, and on the scale of a log likelihood."""
        if weights is not None:
            return self.row_losses(logits, targets, by_question=False) @ weights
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
