"""What every task kind provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import nn

from ..configuration import UnifyConfig
from ..task import Task
from ..text.featurizer import Featurizer, TokenRows
from .cells import Cell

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
    # Whether the head has an output for each label.
    has_label_outputs = False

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

    def settle(self, training: CellCounts) -> Task:
        """The task, checked, and with its labels or range worked out from the data where the user gave none."""
        return self.task

    def idle_keys(self, is_asked: bool) -> dict[str, str]:
        """Those of `keys` that have no effect with the question head, or without it, each with the reason."""
        return {}

    def as_in_stock_scripts(self) -> Task:
        """The task as transformers' example script would train it."""
        return self.task

    @abstractmethod
    def tokenize(self, featurizer: Featurizer, texts: Texts, pairs: Texts | None, targets: Any = None) -> TokenRows:
        """The rows to train on or answer. A kind that makes several of one text numbers them in `example`."""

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

    @abstractmethod
    def window_outputs(
        self, logits: torch.Tensor, windows: TokenRows, featurizer: Featurizer, top_k: int
    ) -> Iterable[np.ndarray]:
        """What `records` needs of each window's logits. `logits` is (windows, length, width), in fp32 on the CPU."""

    @abstractmethod
    def records(self, outputs: list[list[np.ndarray]], texts: Texts, pairs: Texts | None, top_k: int) -> list[Record]:
        """The answers that users see. `outputs` has those of each text's windows."""


def by_example(outputs: Iterable[np.ndarray], examples: Iterable[int]) -> list[list[np.ndarray]]:
    """Windows' outputs, grouped by the text that they are of."""
    pairs = zip(examples, outputs, strict=True)
    return [[output for _, output in group] for _, group in groupby(pairs, lambda pair: pair[0])]
