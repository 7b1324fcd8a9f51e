"""Answering a question that is put on the spot. Each sort of model has an `Asker` of its own."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..modeling.answering import Answerer
from ..modeling.base_model import UnifyModel
from ..modeling.errors import UsageError
from ..modeling.heads.sentence import QUESTION_HEAD
from ..modeling.kinds.base import Record
from ..modeling.kinds.sentence.base import SentenceKind
from ..modeling.kinds.table import kind_of, unused_keys
from ..modeling.questions import asked_task
from ..modeling.task import ResolvedTask, Task

# What a refusal offers in place of the user's model.
SENTENCE_ENCODER = "a sentence encoder, such as sentence-transformers/all-MiniLM-L6-v2"
NLI_CHECKPOINT = "an NLI checkpoint, such as cross-encoder/nli-MiniLM2-L6-H768"


def passes_of(model: UnifyModel, task: Task) -> int:
    """How many times the encoder reads each text, for a task that a head of the model answers."""
    kind = kind_of(task)
    is_asked_apart = model.head_key(task) == QUESTION_HEAD and not model.shares_text
    return kind.width if is_asked_apart and isinstance(kind, SentenceKind) else 1


def as_one_text(texts: list[str], pairs: list[str] | None) -> list[str]:
    """For a model that never learnt to answer questions about pairs. They may be a subject and a body."""
    return texts if pairs is None else [f"{text} {pair}" for text, pair in zip(texts, pairs, strict=True)]


class Asker:
    """Asks the model's question head."""

    def __init__(self, answerer: Answerer) -> None:
        self.answerer, self.model = answerer, answerer.model

    @property
    def can_ask(self) -> bool:
        return QUESTION_HEAD in self.model.heads

    def task_of(
        self,
        question: str,
        labels: Sequence[str] | Mapping[str, str] | None = None,
        kind: str | None = None,
        ends: Sequence[float] | None = None,
        threshold: float | None = None,
    ) -> ResolvedTask:
        """Refuses what the model cannot answer. It runs neither that nor its tokenizer, so any thread may call it."""
        task = self.model.resolve(replace(asked_task(question, labels, kind, ends), threshold=threshold))
        self.require_answerable(task)
        if "threshold" in unused_keys(task):
            raise UsageError('threshold is for a yes-or-no question, or for kind="multi_label". Remove it.')
        if threshold is not None and not 0 <= threshold <= 1:
            raise UsageError(f"threshold is a probability, from 0 to 1, but is {threshold}.")
        return task

    def require_answerable(self, task: Task) -> None:
        if not self.can_ask:
            raise UsageError(
                "This model cannot be asked new questions. Use one that was trained with architecture: qa_head, or "
                f"{SENTENCE_ENCODER}, or {NLI_CHECKPOINT}."
            )

    def passes(self, task: Task) -> int:
        """How many times the encoder reads each text."""
        return passes_of(self.model, task)

    def records(self, task: Task, inputs: Iterable[Any]) -> list[Record]:
        return self.answerer.predict(task, inputs)
