"""Undoing, for questions that the head was not trained on, what training did to the encoder.

Training stretches the few directions that its tasks need, until they drown the rest of a text's meaning in a cosine.
That change is mostly linear, so a matrix can take it back, at no cost to the trained tasks or to a training step.
"""

import torch

from ...modeling.answering import Answerer
from ...modeling.qa_head_model import QAHeadModel
from ..word_salad import sampled_features

# As a share of a feature's mean square. It leaves alone the directions that the texts say little about.
_RIDGE = 0.3
# A zero-shot run is meant to change the cosines. Half of that change keeps its gain, and spares tasks unlike its own.
_ZERO_SHOT_SHARE = 0.5


class Drift:
    """Notes the features of made-up texts before training. A matrix that suits each token suits their means."""

    def __init__(self, model: QAHeadModel, answerer: Answerer) -> None:
        self.model, self.before = model, model.scorer.corrected(sampled_features(answerer))

    def correct(self, answerer: Answerer) -> None:
        now = sampled_features(answerer)
        gram = now.T @ now
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean())
        back = torch.linalg.solve(gram, now.T @ (self.before - self.model.scorer.corrected(now)))
        self.model.add_correction(back * (_ZERO_SHOT_SHARE if self.model.trains_zero_shot else 1.0))
