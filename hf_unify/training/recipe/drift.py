"""Undoing, for questions that the head was not trained on, what training did to the encoder.

Training stretches the few directions that its tasks need, until they drown the rest of a text's meaning in a cosine.
That change is mostly linear, so a matrix can take it back, at no cost to the trained tasks or to a training step.
"""

from functools import partial

import numpy as np
import torch
from datasets import Dataset

from ...data.tokens import column
from ...modeling.answering import Answerer
from ...modeling.kinds.table import kind_of
from ...modeling.qa_head_model import QAHeadModel
from ..word_salad import FEWEST_SAMPLED, sampled_features

# Of made-up texts. A small run gets fewer, as they would take longer than its training.
_MOST_SAMPLED = 1200
# The run's own texts show what happened to real ones. More of them would fit the matrix to their subject alone.
_OWN_SHARE = 0.125
# As a share of a feature's mean square. It leaves alone the directions that the texts say little about.
_RIDGE = 0.3
# A zero-shot run is meant to change the cosines. Half of that change keeps its gain, and spares tasks unlike its own.
_ZERO_SHOT_SHARE = 0.5


class Drift:
    """Notes the features of some texts before training. A matrix that suits each token suits their means."""

    def __init__(self, model: QAHeadModel, answerer: Answerer, by_task: dict[str, Dataset]) -> None:
        count = int(np.clip(sum(map(len, by_task.values())), FEWEST_SAMPLED, _MOST_SAMPLED))
        asked = [rows for name, rows in by_task.items() if not kind_of(model.tasks[name]).reads_tokens]
        own: list[list[int]] = []
        for at, rows in enumerate(asked):
            chosen = np.random.default_rng(at).permutation(len(rows))[: int(_OWN_SHARE * count / len(asked))]
            own += column(rows, "text_ids").take(chosen).to_pylist()
        self.features = partial(sampled_features, count=count, others=own)
        self.model, self.before = model, model.scorer.corrected(self.features(answerer))

    def correct(self, answerer: Answerer) -> None:
        now = self.features(answerer)
        gram = now.T @ now
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean())
        back = torch.linalg.solve(gram, now.T @ (self.before - self.model.scorer.corrected(now)))
        self.model.add_correction(back * (_ZERO_SHOT_SHARE if self.model.trains_zero_shot else 1.0))
