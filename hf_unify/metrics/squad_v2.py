"""SQuAD 2.0 scoring with the inputs and keys of the Hub's `squad_v2` metric."""

from collections.abc import Mapping, Sequence
from typing import Any

import evaluate
from datasets import Features, List, Value

from ..modeling.errors import UsageError, listing
from .base import InMemoryMetric
from .squad import score_answers

_INPUTS = """
Args:
    predictions: For each question its `id`, `prediction_text` and `no_answer_probability` (or null odds).
    references: For each question its `id` and `answers`: the lists `text` and `answer_start`, empty if unanswerable.
    no_answer_threshold: A prediction counts as no answer where its `no_answer_probability` exceeds this.
    characters: Whether to score Chinese and Japanese by character.
"""


class SquadV2(InMemoryMetric):
    def _info(self) -> evaluate.MetricInfo:
        text = Value("string")
        return evaluate.MetricInfo(
            description="Exact match and F1 of extractive answers, where a question may have no answer.",
            citation="Rajpurkar, Jia and Liang (2018). Know What You Don't Know: Unanswerable Questions for SQuAD.",
            inputs_description=_INPUTS,
            features=Features(
                {
                    # The Hub's float32 would round the best thresholds.
                    "predictions": {"id": text, "prediction_text": text, "no_answer_probability": Value("float64")},
                    "references": {"id": text, "answers": {"text": List(text), "answer_start": List(Value("int32"))}},
                }
            ),
        )

    def _compute(
        self,
        *,
        predictions: Sequence[Mapping[str, Any]],
        references: Sequence[Mapping[str, Any]],
        no_answer_threshold: float = 1.0,
        characters: bool = False,
    ) -> dict[str, float]:
        predicted, answers = _by_id("predictions", predictions), _by_id("references", references)
        if missing := [question for question in answers if question not in predicted]:
            raise UsageError(f"There is no prediction for the questions {listing(missing)}.")
        return score_answers(
            [predicted[question]["prediction_text"] for question in answers],
            [reference["answers"]["text"] for reference in answers.values()],
            [predicted[question]["no_answer_probability"] for question in answers],
            no_answer_threshold,
            characters,
        )


def _by_id(role: str, rows: Sequence[Mapping[str, Any]]) -> dict[str, Mapping[str, Any]]:
    by_id = {row["id"]: row for row in rows}
    # A distributed sampler repeats rows to fill its last batch, so only rows that disagree are a mistake.
    if clashing := sorted({row["id"] for row in rows if row != by_id[row["id"]]}):
        raise UsageError(f"Different {role} share the ids {listing(clashing)}.")
    return by_id
