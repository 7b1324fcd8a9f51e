"""A span of the context, or no answer."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from ...configuration import UnifyConfig
from ...heads.span_table import SPAN_HEADS, check_span_head
from ...text.featurizer import Featurizer, TokenRows
from ..base import Kind, Record, Texts, TokenKind
from .decoding import span_answer, window_table
from .windows import make_windows


class Span(TokenKind):
    family = "span"
    pipeline = "question-answering"
    example_input = 'question="Where does the ferry stop?", context="The ferry stops at Skagen."'
    metric_names = ("f1", "exact")
    other_metrics = (
        *("exact_match", "best_f1", "best_exact", "crossfit_f1"),
        *("HasAns_f1", "HasAns_exact", "NoAns_f1", "NoAns_exact"),
    )
    defaults = Kind.defaults | {
        "max_seq_length": 384,
        "max_question_length": 64,
        "max_answer_length": 30,
        "span_head": "linear",
    }
    keys = (
        "threshold",
        "span_head",
        "head_options",
        "abstains",
        "doc_stride",
        "max_question_length",
        "max_answer_length",
    )
    takes_pairs = True
    stock_class, stock_layer = "QuestionAnswering", "qa_outputs"

    @property
    def null_threshold(self) -> float:
        """By how much "no answer" must beat the best span. A task that never saw such a question always answers."""
        if self.task.threshold is not None:
            return self.task.threshold
        return 0.0 if self.task.abstains is not False else float(np.finfo(np.float32).max)

    @property
    def token_settings(self) -> object:
        return self.task.doc_stride, self.task.max_question_length

    def tokenize(self, featurizer: Featurizer, texts: Texts, pairs: Texts | None, targets: Any = None) -> TokenRows:
        return make_windows(featurizer, self.task, self.max_length, texts, pairs or [], targets)

    def check_head(self) -> None:
        check_span_head(self.task)

    def build_head(self, hidden_size: int, config: UnifyConfig) -> nn.Module:
        self.check_head()
        return SPAN_HEADS[str(self.task.span_head)](hidden_size, **self.task.head_options)

    def loss(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        """Logits (windows, tokens, 2) and targets (windows, 2): the mean of the start and end cross-entropies."""
        # As in the stock classes, a position past the window is ignored.
        return F.cross_entropy(logits, targets.clamp(0, logits.shape[1]), ignore_index=logits.shape[1])

    def window_outputs(
        self, logits: torch.Tensor, windows: TokenRows, featurizer: Featurizer, top_k: int
    ) -> np.ndarray:
        """Each window's `window_table`, with its loss in the third cell of the first row."""
        begins = [featurizer.second_start(question) for question in windows["text_ids"]]
        table = window_table(
            logits, begins, windows["starts"], windows["ends"], self.task.max_answer_length or 0, top_k
        )
        table[:, 0, 2] = -logits.log_softmax(1).gather(1, torch.tensor(windows["target"])[:, None]).mean((1, 2)).numpy()
        return table

    def records(self, outputs: list[list[np.ndarray]], texts: Texts, pairs: Texts | None, top_k: int) -> list[Record]:
        answers = (span_answer(tables, context, top_k) for tables, context in zip(outputs, pairs or [], strict=True))
        return [answer.record(self.null_threshold, top_k) for answer in answers]
