"""A question of a decision request as a task, and that task's record as a probability for each option."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from transformers.decision import Question

from ..base_model import UnifyModel
from ..errors import UsageError
from ..inputs import split_inputs
from ..kinds.base import Record
from ..kinds.cells import whole_characters
from ..kinds.sentence.single_label import SingleLabelKind
from ..kinds.table import kind_of
from ..questions import asked_task
from ..task import Task

# One text, or a pair.
StateTexts = tuple[str, ...]


def as_text(content: Any) -> str:
    """A request may hold any JSON where it could hold a text."""
    text = content if isinstance(content, str) else "" if content is None else json.dumps(content, ensure_ascii=False)
    return whole_characters(text)


def _state_texts(state: Any, trained: Task | None) -> StateTexts:
    if isinstance(state, Mapping) and set(state) == {"text", "text_pair"}:
        state = [as_text(state["text"]), as_text(state["text_pair"])]
    is_pair = isinstance(state, list | tuple) and len(state) == 2 and all(isinstance(part, str) for part in state)
    columns = (trained and trained.text_columns) or []
    has_columns = bool(columns) and isinstance(state, Mapping) and all(column in state for column in columns)
    if trained is not None and (has_columns or trained.takes_pairs):
        texts, pairs = split_inputs(trained, [state])
        return (*texts, *(pairs or []))
    return tuple(state) if is_pair else (as_text(state),)


def _new_task(question: Question) -> Task:
    wording = as_text(question.instructions).strip() or f"{question.name.replace('_', ' ')}?"
    described = dict(zip(question.options, map(as_text, question.descriptions), strict=True))
    if question.type == "choice":
        return asked_task(wording, described)
    if question.type == "score":
        return asked_task(wording, list(described.values()))
    if any(described.values()):
        return asked_task(wording, [described["false"] or "no", described["true"] or "yes"])
    return asked_task(wording)


def _is_asked_by(trained: Task, new: Task, question: Question) -> bool:
    """Whether the question has the task's wording, or else its name, and asks for what the task gives."""
    if not (question.instructions in trained.phrasings if question.instructions else question.name == trained.name):
        return False
    kind = kind_of(trained)
    if trained.bounded is not None:
        return question.type == "score" and trained.bounded
    if question.type == "noul":
        return trained.kind == new.kind and not kind.has_label_outputs
    is_same_choice = isinstance(kind, SingleLabelKind) and set(kind.labels) == set(new.labels or [])
    return is_same_choice and new.label_descriptions in ({}, None, trained.label_descriptions)


@dataclass
class Decision:
    """`task` is None for a question with one option. `labels` are the task's names for the options, in their order."""

    question: Question
    task: Task | None = None
    texts: StateTexts = ()
    labels: tuple[str, ...] = ()
    record: Record | None = None

    def probabilities(self) -> list[float]:
        if self.task is None or (record := self.record) is None:
            return [1.0]
        if "scores" in record:
            return [record["scores"][label] for label in self.labels]
        # A trained score is spread over the two levels beside it, so that their mean is that score.
        (low, high), count = self.task.ends, len(self.question.options)
        place = (record["prediction"] - low) / (high - low) * (count - 1)
        return [max(0.0, 1 - abs(place - level)) for level in range(count)]


def decision_of(model: UnifyModel, question: Question, state: Any) -> Decision:
    """A question that the model was trained on is answered as its task is, calibration included."""
    if len(question.options) == 1:
        return Decision(question)
    try:
        new = _new_task(question)
        trained = next((task for task in model.tasks.values() if _is_asked_by(task, new, question)), None)
        texts = _state_texts(state, trained)
    except UsageError as error:
        raise UsageError(f"Question {question.name!r}: {error}") from error
    task = (
        model.resolve(new) if trained is None else replace(trained, question=question.instructions or trained.question)
    )
    # A yes-or-no task lists its no first.
    no_and_yes = task.labels or []
    labels = [no_and_yes[option == "true"] for option in question.options] if question.type == "noul" else new.labels
    return Decision(question, task, texts, tuple(labels or ()))
