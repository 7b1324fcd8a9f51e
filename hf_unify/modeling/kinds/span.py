"""A span of the context, or no answer."""

import torch
from torch.nn import functional as F

from .base import Kind


class Span(Kind):
    metric_names = ("f1", "exact")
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
    reads_spans = True
    pipeline = "question-answering"
    target_dtype = torch.long

    def loss(self, logits: torch.Tensor, targets: torch.Tensor, by_question: bool) -> torch.Tensor:
        """Logits (windows, tokens, 2) and targets (windows, 2): the mean of the start and end cross-entropies."""
        # As in the stock classes, a position past the window is ignored.
        return F.cross_entropy(logits, targets.clamp(0, logits.shape[1]), ignore_index=logits.shape[1])
