"""What every task kind provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import nn

from ..configuration import UnifyConfig
from ..encoder.packing import MASKED
from ..task import Task
from ..text.featurizer import Featurizer, Joined, TokenRows
from .cells import Cell
from .words import join_words

Record = dict[str, Any]
Texts = Sequence[str]
# How many rows hold each distinct, non-blank label cell.
CellCounts = Mapping[Cell, int]

MAX_LABELS = 10_000


class Kind(ABC):
    """One kind of task, from a row's texts to its record."""

    # The folder in hf_unify/tasks that reads this kind's files, and scores it.
    family: str
    # The name of the transformers pipeline that answers it, and a call's arguments for the model card.
    pipeline = "text-classification"
    example_input = '"A warm, funny film."'
    # Where transformers has a class for the kind, the end of its name.
    stock_class: str | None = None
    # The first is the main metric, unless the task names another. `other_metrics` have no interval.
    metric_names: tuple[str, ...]
    other_metrics: tuple[str, ...] = ()
    # For the fields that neither the user nor a checkpoint has set.
    defaults: dict[str, Any] = {"max_seq_length": 256, "weight": 1.0}
    # The keys of a task that have an effect on this kind, beside those that any task has.
    keys: tuple[str, ...] = ()
    target_dtype = torch.float32
    # Whether the head gives logits for each token. Any other kind can be put to the question head.
    reads_tokens = False
    # The keys that a Python caller's mapping may have in place of the task's own columns.
    usual_columns: tuple[list[str], ...] = (["question", "context"], ["text", "text_pair"], ["text"])
    # Whether an input cell may be any list of texts. Otherwise only a column such as `tokens` may, which holds words.
    takes_lists = False
    # Whether the head has an output for each label.
    has_label_outputs = False
    # Whether its targets are classes, which label smoothing can soften.
    takes_smoothing = True

    def __init__(self, task: Task) -> None:
        self.task = task

    @property
    def main_metric(self) -> str:
        return self.task.metric or self.metric_names[0]

    @property
    def labels(self) -> list[str]:
        return self.task.labels or []

    @property
    def max_length(self) -> int:
        return self.task.max_seq_length or self.defaults["max_seq_length"]

    @property
    def takes_pairs(self) -> bool:
        return self.task.takes_pairs

    @property
    def input_columns(self) -> list[str]:
        return self.task.text_columns or []

    def texts_and_pairs(self, columns: Sequence[Sequence[Any]]) -> tuple[list[str], list[str] | None]:
        """What the encoder reads of the input columns' cells: one text, a pair, or all of them joined."""
        texts = [[cell if isinstance(cell, str) else join_words(cell)[0] for cell in column] for column in columns]
        if len(texts) == 1 or (len(texts) == 2 and not self.task.joins_texts):
            return texts[0], texts[1] if len(texts) == 2 else None
        separator = " " if self.task.text_separator is None else self.task.text_separator
        return [separator.join(parts) for parts in zip(*texts, strict=True)], None

    def input_cells(self, cells: list[Any]) -> list[Any]:
        """What a Python caller gave for one input, as a cell for each column that `texts_and_pairs` takes."""
        return cells

    def settle(self, training: CellCounts) -> Task:
        """The task, checked, and with its labels or range worked out from the data where the user gave none."""
        return self.task

    def idle_keys(self, is_asked: bool) -> dict[str, str]:
        """Those of `keys` that have no effect with the question head, or without it, each with the reason."""
        return {}

    def as_in_stock_scripts(self) -> Task:
        """The task as transformers' example script would train it."""
        return self.task

    @property
    def token_settings(self) -> object:
        """What `tokenize` depends on beside `max_length`, for the cache."""
        return self.task.long_texts

    @abstractmethod
    def tokenize(self, featurizer: Featurizer, texts: Texts, pairs: Texts | None, targets: Any = None) -> TokenRows:
        """The rows to train on or answer. A kind that makes several of one text numbers them in `example`."""

    def sequences(
        self, featurizer: Featurizer, rows: TokenRows, questions: Sequence[list[int] | None]
    ) -> tuple[list[Joined], list[int] | None]:
        """The encoder's inputs, a row's side by side. Where a row has several parts, also the number of each row's."""
        return featurizer.sequences(rows, self.max_length, questions), None

    def join_parts(self, logits: torch.Tensor, parts: list[int]) -> torch.Tensor:
        """The logits of all the parts that `sequences` made, as those of their rows."""
        return logits

    def new_outputs(self, rows: int) -> np.ndarray:
        """Room for what a model gives for these many token rows."""
        return np.empty(rows, dtype=object)

    def references(self, targets: Sequence[Any]) -> np.ndarray:
        """The `target` of some rows, as the array that the loss takes."""
        return np.asarray(targets)

    @abstractmethod
    def check_head(self) -> None:
        """Refuses `head_options` that the head does not have."""

    @abstractmethod
    def build_head(self, hidden_size: int, config: UnifyConfig) -> nn.Module:
        """The task's own head. Its attribute `reads` says what it takes of the encoder's output."""

    @abstractmethod
    def loss(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        """The mean loss of a batch. `by_question` says that each logit answers a yes-or-no question of its own."""

    def row_losses(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        """(rows,): each row's `loss` as a batch of its own."""
        return torch.vmap(lambda row, target: self.loss(row[None], target[None], by_question))(logits, targets)

    def uniform_losses(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        """(rows,): the loss against a target that is spread evenly, which label smoothing mixes in."""
        losses = -(uniform_targets(logits) * logits.log_softmax(1)).sum(1)
        return losses.reshape(len(logits), -1).mean(1)

    def as_stock_logits(self, logits: torch.Tensor) -> torch.Tensor:
        """In the form that a function written for a transformers model expects."""
        return logits


class TokenKind(Kind):
    """A kind whose head scores each token. A long text becomes several windows, each a row of its own."""

    reads_tokens = True
    target_dtype = torch.long
    # The one linear layer of the `stock_class`.
    stock_layer = "classifier"

    @classmethod
    def stock_fields(cls, saved: dict[str, Any]) -> dict[str, Any]:
        """The task's fields, from the config.json of a `stock_class` checkpoint."""
        return {}

    def check_head(self) -> None:
        """A head has no options unless a kind says so."""

    def uniform_losses(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        if not self.has_label_outputs:
            return super().uniform_losses(logits, targets, by_question)
        has_label = targets >= 0
        return -(logits.log_softmax(2).mean(2) * has_label).sum(1) / has_label.sum(1).clamp(min=1)

    @abstractmethod
    def window_outputs(
        self, logits: torch.Tensor, windows: TokenRows, featurizer: Featurizer, top_k: int
    ) -> Iterable[np.ndarray]:
        """What `records` needs of each window's logits. `logits` is (windows, length, width), in fp32 on the CPU."""

    @abstractmethod
    def records(self, outputs: list[list[np.ndarray]], texts: Texts, pairs: Texts | None, top_k: int) -> list[Record]:
        """The answers that users see. `outputs` has those of each text's windows."""


def uniform_targets(logits: torch.Tensor) -> torch.Tensor:
    """Equal shares along the second axis, without padding and the labels that were not asked about."""
    is_scored = logits > MASKED / 2
    return is_scored / is_scored.sum(1, keepdim=True)


def by_example(outputs: Iterable[np.ndarray], examples: Iterable[int]) -> list[list[np.ndarray]]:
    """Windows' outputs, grouped by the text that they are of."""
    pairs = zip(examples, outputs, strict=True)
    return [[output for _, output in group] for _, group in groupby(pairs, lambda pair: pair[0])]
