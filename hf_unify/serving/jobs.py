"""A request as jobs for the model. Whatever can be found wrong without the model is found here."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

from fastapi import HTTPException

from ..inference.asking import passes_of
from ..inference.predictor import Predictor
from ..modeling.answering import further_sequences
from ..modeling.inputs import input_rows, split_inputs
from ..modeling.kinds.base import Record
from ..modeling.kinds.multiple_choice import candidates_in
from ..modeling.kinds.table import kind_of
from ..modeling.task import Task
from ..modeling.text.featurizer import runs_of
from .limits import MAX_SEQUENCES, Limits
from .schemas import AskQuery, Inputs, PredictQuery

# A text, or a pair.
Row = tuple[str, ...]
Answer = Callable[[list[Row]], list[Record]]

# The size of a batch, and so of a job. A larger batch is no faster, and keeps other requests waiting.
_CPU_SEQUENCES, _DEVICE_SEQUENCES = 64, 512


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

    key = task.name, query.threshold, query.top_k
    return _jobs(predictor, task, passes_of(predictor.model, task), query.inputs, key, answer, limits)


def ask_jobs(predictor: Predictor, query: AskQuery, limits: Limits) -> list[Job]:
    asker, asked = predictor.asker, (query.question, query.labels, query.kind, query.range, query.threshold)
    task = asker.task_of(*asked)
    # As text, since mappings that differ only in their order are equal.
    return _jobs(predictor, task, asker.passes(task), query.inputs, repr(asked), partial(asker.records, task), limits)


def _jobs(
    predictor: Predictor, task: Task, passes: int, inputs: Inputs, key: Hashable, answer: Answer, limits: Limits
) -> list[Job]:
    """`passes` is how many times the encoder reads each text."""
    given = input_rows(inputs)
    if len(given) > limits.max_inputs:
        raise HTTPException(
            413, f"The request has {len(given):,} inputs, and the limit is {limits.max_inputs:,}. Send them in parts."
        )
    texts, pairs = split_inputs(task, given)
    rows: list[Row] = [(text,) for text in texts] if pairs is None else list(zip(texts, pairs, strict=True))
    sizes = [passes * count for count in _sequence_counts(task, rows)]
    if (largest := max(sizes, default=0)) > MAX_SEQUENCES:
        raise HTTPException(
            413,
            f"Input {sizes.index(largest)} would take about {largest:,} sequences, and the limit is {MAX_SEQUENCES:,}. "
            "Shorten it, or give fewer labels or candidates.",
        )
    budget = _CPU_SEQUENCES if predictor.model.device.type == "cpu" else _DEVICE_SEQUENCES
    return [Job((key, pairs is None), answer, rows[part], sum(sizes[part]) / budget) for part in runs_of(sizes, budget)]


def _sequence_counts(task: Task, rows: list[Row]) -> list[int]:
    """An estimate, as only the model's thread may use the tokenizer."""
    has_candidates = "choices_column" in kind_of(task).keys
    counts = [len(candidates_in(row[1])) or 1 if has_candidates else 1 for row in rows]
    return [count + further_sequences(*row) for row, count in zip(rows, counts, strict=True)]
