"""A request as jobs for the model. Whatever can be found wrong without the model is found here."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from fastapi import HTTPException

from ..inference.predictor import Predictor
from ..modeling.heads.sentence import QUESTION_HEAD
from ..modeling.inputs import input_rows, split_inputs
from ..modeling.kinds.base import Record
from ..modeling.kinds.multiple_choice import candidates_in
from ..modeling.kinds.sentence.base import SentenceKind
from ..modeling.kinds.table import kind_of
from ..modeling.questions import asked_task
from ..modeling.task import Task
from ..modeling.text.featurizer import runs_of
from .limits import MAX_SEQUENCES, Limits
from .schemas import AskQuery, Inputs, PredictQuery

# A text, or a pair.
Row = tuple[str, ...]
Answer = Callable[[list[Row]], list[Record]]

# The size of a batch, and so of a job. A larger batch is no faster, and keeps other requests waiting.
_CPU_SEQUENCES, _DEVICE_SEQUENCES = 64, 512
# A text counts as a further sequence for each of these.
_SEQUENCE_CHARACTERS = 1000


@dataclass
class Job:
    """Jobs with equal keys can share a call of `answer`. `size` is the share of a batch that this one fills."""

    key: Hashable
    answer: Answer
    rows: list[Row]
    size: float


def predict_jobs(predictor: Predictor, query: PredictQuery, limits: Limits) -> list[Job]:
    task = predictor.task_with(query.task, **({} if query.threshold is None else {"threshold": query.threshold}))
    predictor.answerer.require_trained(task)

    def answer(rows: list[Row]) -> list[Record]:
        texts, *pairs = map(list, zip(*rows, strict=True))
        return predictor.answerer.records([task], texts, pairs[0] if pairs else None, query.top_k)[task.name]

    return _jobs(predictor, task, query.inputs, (task.name, query.threshold, query.top_k), answer, limits)


def ask_jobs(predictor: Predictor, query: AskQuery, limits: Limits) -> list[Job]:
    def answer(rows: list[Row]) -> list[Record]:
        return predictor.ask(query.question, rows, query.labels, query.kind, query.range, query.threshold)

    task = asked_task(query.question, query.labels, query.kind, query.range)
    # As text, since mappings that differ only in their order are equal.
    key = repr((query.question, query.labels, query.kind, query.range, query.threshold))
    return _jobs(predictor, task, query.inputs, key, answer, limits)


def _jobs(predictor: Predictor, task: Task, inputs: Inputs, key: Hashable, answer: Answer, limits: Limits) -> list[Job]:
    given = input_rows(inputs)
    if len(given) > limits.max_inputs:
        raise HTTPException(
            413, f"The request has {len(given):,} inputs, and the limit is {limits.max_inputs:,}. Send them in parts."
        )
    texts, pairs = split_inputs(task, given)
    rows: list[Row] = [(text,) for text in texts] if pairs is None else list(zip(texts, pairs, strict=True))
    sizes = _sequence_counts(predictor, task, rows)
    if (largest := max(sizes, default=0)) > MAX_SEQUENCES:
        raise HTTPException(
            413,
            f"Input {sizes.index(largest)} would take about {largest:,} sequences, and the limit is {MAX_SEQUENCES:,}. "
            "Shorten it, or give fewer labels or candidates.",
        )
    budget = _CPU_SEQUENCES if predictor.model.device.type == "cpu" else _DEVICE_SEQUENCES
    return [Job((key, pairs is None), answer, rows[part], sum(sizes[part]) / budget) for part in runs_of(sizes, budget)]


def _sequence_counts(predictor: Predictor, task: Task, rows: list[Row]) -> list[int]:
    """An estimate, as only the model's thread may use the tokenizer."""
    model, kind = predictor.model, kind_of(task)
    is_asked_apart = model.head_key(task) == QUESTION_HEAD and not model.shares_text
    questions = kind.width if is_asked_apart and isinstance(kind, SentenceKind) else 1
    counts = [len(candidates_in(row[1])) or 1 if "choices_column" in kind.keys else 1 for row in rows]
    return [
        questions * (count + sum(map(len, row)) // _SEQUENCE_CHARACTERS)
        for row, count in zip(rows, counts, strict=True)
    ]
