"""Asking an encoder that has no trained head: a label's score is its cosine with the text."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..modeling.answering import Answerer
from ..modeling.configuration import CROWDED_COSINE
from ..modeling.errors import UsageError
from ..modeling.heads.sentence import cosine_logits
from ..modeling.inputs import split_inputs
from ..modeling.kinds.base import Record
from ..modeling.kinds.sentence.labelled import LabelledKind
from ..modeling.kinds.table import kind_of
from ..modeling.task import Task
from .asking import NLI_CHECKPOINT, SENTENCE_ENCODER, Asker, as_one_text

# Each word has nothing to do with any of the texts.
_UNRELATED_WORDS = ("geology", "tennis", "bank loan", "cooking", "opera", "vaccine", "farming", "tax law")
_UNRELATED_TEXTS = (
    "The ferry leaves at seven and stops twice.",
    "I cannot sign in since the last update.",
    "Where did you put my blue umbrella?",
    "Her second novel is set in a small northern town.",
)
_TEXTS_AT_ONCE = 1024


class NoAsker(Asker):
    """For an encoder that was not trained to give like texts like vectors."""

    can_ask = False

    def require_answerable(self, task: Task) -> None:
        raise UsageError(
            f"{self.model.encoder.name_or_path} is not a sentence encoder, as it has no sentence-transformers files, "
            f"so its answers would be noise. Use {SENTENCE_ENCODER}, or {NLI_CHECKPOINT}. Or train it first."
        )


class CosineAsker(Asker):
    """Asks the question head where that reads the encoder rightly, and otherwise compares the vectors of `embed`.

    `is_plain_mean` says that those vectors are the mean of the tokens, with no prompt and no Dense module.
    """

    def __init__(self, answerer: Answerer, embed: Callable[[Iterable[str]], np.ndarray], is_plain_mean: bool) -> None:
        super().__init__(answerer)
        self.embed = embed
        self.unrelated_cosine = float((embed(_UNRELATED_TEXTS) @ embed(_UNRELATED_WORDS).T).mean())
        self.asks_head = is_plain_mean and self.unrelated_cosine < CROWDED_COSINE
        if self.asks_head:
            # To a model without tasks every question is new, and is answered by the cosine alone.
            self.model.config.untrained_heads = []
        self._last_labels: tuple[list[str], np.ndarray] | None = None

    def require_answerable(self, task: Task) -> None:
        if not kind_of(task).has_label_outputs:
            raise UsageError(
                "A sentence encoder that has not been trained on questions can only tell which labels a text is "
                f"like, so give labels. For a yes or no, or a score, use {NLI_CHECKPOINT}. "
                "For how alike two texts are, use embed."
            )

    def records(self, task: Task, inputs: Iterable[Any]) -> list[Record]:
        kind, texts = kind_of(task), as_one_text(*split_inputs(task, inputs))
        if self.asks_head:
            return super().records(task, texts)
        assert isinstance(kind, LabelledKind)
        labels, records = self._label_vectors(kind.label_texts), []
        for begin in range(0, len(texts), _TEXTS_AT_ONCE):
            cosines = self.embed(texts[begin : begin + _TEXTS_AT_ONCE]) @ labels.T
            spread = (cosines - self.unrelated_cosine) / max(1 - self.unrelated_cosine, 1e-6)
            records += kind.records(cosine_logits(spread))
        return records

    def _label_vectors(self, labels: list[str]) -> np.ndarray:
        """A server asks the same of each batch."""
        if self._last_labels is None or self._last_labels[0] != labels:
            self._last_labels = labels, self.embed(labels)
        return self._last_labels[1]
