"""Heads that score a whole text.

After Yiorkadjis and Wang, "Unifying Different NLP Tasks with A Question-answering Model".
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from transformers.activations import get_activation

from ..configuration import COSINE_CENTRE
from ..encoder.encoding import Reads

# The key of the one head that a question-head model has for all its sentence tasks.
QUESTION_HEAD = "question"
_COSINE_SCALE = 20.0


def pooled(features: torch.Tensor, pooling: str) -> torch.Tensor:
    """The first tokens (rows, width), or summaries (rows, 2, width), to each row's one feature (rows, width)."""
    if pooling == "cls":
        return features if features.ndim == 2 else features[:, 0]
    # An encoder that was trained on cosines keeps the meaning in the mean's direction, and not in its length.
    return F.layer_norm(features[:, 1], features.shape[2:], eps=1e-12)


class SentenceHead(nn.Module):
    """Dropout, `layers` times Linear and an activation, and a linear output, on the pooled feature.

    The other options are for the heads of stock sequence-classification checkpoints.
    """

    def __init__(
        self,
        hidden_size: int,
        width: int,
        dropout: float,
        pooling: str = "cls",
        layers: int = 0,
        activation: str = "relu",
        norm_eps: float | None = None,
        mean_pooled: bool = False,
    ) -> None:
        super().__init__()
        self.pooling, self.mean_pooled = pooling, mean_pooled
        self.reads: Reads = "summary" if mean_pooled or pooling == "mean" else "first"
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(nn.Linear(hidden_size, hidden_size) for _ in range(layers))
        self.activation = get_activation(activation)
        self.norm = nn.Identity() if norm_eps is None else nn.LayerNorm(hidden_size, norm_eps)
        self.output = nn.Linear(hidden_size, width)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """What the head `reads`, or a summary, to (rows, width)."""
        hidden = self.dropout(features[:, 1] if self.mean_pooled else pooled(features, self.pooling))
        for layer in self.layers:
            hidden = self.activation(layer(hidden))
        return self.output(self.norm(hidden))


class QuestionScorer(nn.Module):
    """The one head of the shared layout. It scores any question against any text, each encoded on its own.

    The cosine of their means carries what the encoder already knows to unseen questions. Its learnt score is the pooled
    feature weighed by the question, as a head of the task's own would weigh it.
    """

    reads: Reads = "summary"
    RANK = 128
    # For new questions, a feature times this is added to the feature.
    correction: torch.Tensor | None

    def __init__(
        self, hidden_size: int, dropout: float, pooling: str, layers: int, centre: float, has_correction: bool
    ) -> None:
        super().__init__()
        self.text = SentenceHead(hidden_size, self.RANK, dropout, pooling, layers)
        self.question = nn.Linear(hidden_size, self.RANK + 1)
        self.centre = centre
        self.register_buffer("correction", torch.zeros(hidden_size, hidden_size) if has_correction else None)

    def similarities(self, texts: torch.Tensor, questions: torch.Tensor) -> torch.Tensor:
        """The part of a trained question's logits that needs no training."""
        return cosine_logits(meanings(texts) @ meanings(questions).T, self.centre)

    def corrected(self, features: torch.Tensor) -> torch.Tensor:
        return features if self.correction is None else features + features @ self.correction

    def corrected_similarities(self, texts: torch.Tensor, questions: torch.Tensor) -> torch.Tensor:
        """A new question's logits."""
        return cosine_logits(meanings(self.corrected(texts)) @ meanings(self.corrected(questions)).T)

    def forward(
        self, texts: torch.Tensor, questions: torch.Tensor, adds_cosine: bool, familiar: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Summaries (texts, 2, width) and (questions, 2, width) to (texts, questions).

        Questions that `familiar` (questions,) does not mark get the corrected cosine alone.
        """
        weights = self.question(meanings(questions))
        logits = F.linear(self.text(texts), weights[:, 1:], weights[:, 0])
        logits = logits + self.similarities(texts, questions) if adds_cosine else logits
        if familiar is None:
            return logits
        # In zero-shot training the bias takes up how common a label is, which the cosine should not learn.
        return logits.where(
            familiar, self.corrected_similarities(texts, questions) + (weights[:, 0] if self.training else 0)
        )


def cosine_logits(cosines: Any, centre: float = COSINE_CENTRE) -> Any:
    """Of a tensor or an array."""
    return _COSINE_SCALE * (cosines - centre)


def meanings(summaries: torch.Tensor) -> torch.Tensor:
    """Summaries (rows, 2, width) to unit vectors (rows, width)."""
    return F.normalize(summaries[:, 1], dim=1)
