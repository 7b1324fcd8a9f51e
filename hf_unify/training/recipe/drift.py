"""Undoing, for questions that the head was not trained on, what training did to the encoder.

Training stretches the few directions that its tasks need, until they drown the rest of a text's meaning in a cosine.
That change is mostly linear, so a matrix can take it back, at no cost to the trained tasks or to a training step.
"""

import numpy as np
import torch

from ...modeling.answering import Answerer
from ...modeling.heads.sentence import QUESTION_HEAD, QuestionScorer
from .word_salad import common_words, word_salad

_TEXTS, _LONGEST = 300, 32
# As a share of a feature's mean square. It leaves alone the directions that the texts say little about.
_RIDGE = 0.3


class Drift:
    """Notes the features of made-up texts before training, to compare with those after."""

    def __init__(self, answerer: Answerer) -> None:
        self.model = model = answerer.model
        self.head: QuestionScorer = model.heads[QUESTION_HEAD]  # type: ignore[assignment]
        texts = word_salad(common_words(model.tokenizer), _TEXTS, np.random.default_rng(0))
        self.sequences = [model.featurizer.join(None, ids, None, _LONGEST) for ids in texts]
        self.before = self.head.corrected(self._features(answerer))

    def _features(self, answerer: Answerer) -> torch.Tensor:
        """(tokens, width). A matrix that suits each token suits their means, and there are far more of them."""
        return torch.cat(answerer.token_features(self.sequences)).to(self.model.device)

    def correct(self, answerer: Answerer) -> None:
        now = self._features(answerer)
        gram = now.T @ now
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean())
        self.head.correction = torch.linalg.solve(gram, now.T @ (self.before - now)).contiguous()
        self.model.config.has_correction = True
