"""A multiple-choice task's logits, as scores."""

from functools import cached_property

import numpy as np
import torch
from markupsafe import Markup
from torch.nn.utils.rnn import pad_sequence

from ...modeling.encoder.packing import MASKED
from ...modeling.kinds.multiple_choice import candidates_in
from ...reporting.diagnosis import mistakes_table
from ..sentence.outcome import SentenceOutcome


class MultipleChoiceOutcome(SentenceOutcome):
    @cached_property
    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        rows = [torch.from_numpy(self.outputs[row]) for row in self.labelled]
        references = self.kind.references([self.targets[row] for row in self.labelled])
        return pad_sequence(rows, batch_first=True, padding_value=MASKED).numpy(), references

    def diagnosis(self) -> list[Markup]:
        records, pairs, truths = self.records(), self.values("text_pair"), self.scored[1]
        said = [records[row] for row in self.labelled]
        strengths = np.array([one["score"] * (one["index"] != truth) for one, truth in zip(said, truths, strict=True)])

        def true(at: int) -> str:
            return candidates_in(pairs[self.labelled[at]])[truths[at]]

        return [mistakes_table(self, strengths, "Score", true, lambda at: said[at]["prediction"])]
