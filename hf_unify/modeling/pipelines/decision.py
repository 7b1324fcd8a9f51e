"""The `decision` pipeline: transformers' requests and replies, answered by the question head."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from transformers.decision import DecisionConfig, parse_questions

from ..base_model import UnifyModel
from ..errors import UsageError
from ..heads.sentence import QUESTION_HEAD
from ..kinds.base import MAX_LABELS
from ..questions import question_texts
from .base import UnifyPipeline
from .decision_tasks import Decision, StateTexts, decision_of


def decision_config() -> DecisionConfig:
    """transformers wants a token for each option, which only a decoder reads, and by default has 26."""
    return DecisionConfig(labels={kind: [str(number) for number in range(MAX_LABELS)] for kind in ("choice", "score")})


def require_question_head(model: UnifyModel) -> None:
    if QUESTION_HEAD not in model.heads:
        raise UsageError("Only a model trained with architecture: qa_head answers decision requests.")


class DecisionPipeline(UnifyPipeline):
    """An input is `{"state": ..., "questions": {name: question}}`, or its JSON.

    The steps take one request, since `transformers serve` calls them one by one.
    """

    name = "decision"

    def __init__(self, model: UnifyModel, **options: Any) -> None:
        require_question_head(model)
        super().__init__(model, **options)
        self.decision_config = decision_config()

    def answer_some(self, inputs: list[Any], options: dict[str, Any]) -> list[Any]:
        return self._replies([self._decisions(request) for request in inputs])

    def _decisions(self, inputs: Any) -> list[Decision]:
        try:
            request = json.loads(inputs) if isinstance(inputs, str) else inputs
            if not isinstance(request, Mapping) or not {"state", "questions"} <= request.keys():
                raise ValueError('It must be {"state": ..., "questions": {name: question}}, or the JSON of that.')
            questions = parse_questions(request["questions"], self.decision_config)
        except ValueError as error:
            raise UsageError(f"Cannot read the request. {error}") from error
        if request.get("assets"):
            raise UsageError("This model reads only text, so a request can have no assets.")
        return [decision_of(self.model, question, request["state"]) for question in questions]

    def preprocess(self, inputs: Any) -> dict[str, Any]:
        decisions = self._decisions(inputs)
        # The server reports the length of `prompts` as the request's input tokens.
        return {"decisions": decisions, "prompts": [({"input_ids": self._token_ids(decisions)}, None)]}

    def _token_ids(self, decisions: list[Decision]) -> np.ndarray:
        texts = list(dict.fromkeys(chain.from_iterable(decision.texts for decision in decisions)))
        for task in (decision.task for decision in decisions if decision.task is not None):
            texts += [text for text, _ in question_texts(task)]
        return np.fromiter(chain.from_iterable(self.model.featurizer.token_ids(texts)), dtype=np.int64)

    def _forward(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return self._replies([inputs["decisions"]])[0]

    def _replies(self, requests: list[list[Decision]]) -> list[dict[str, Any]]:
        """Requests that ask the same are answered together."""
        alike: dict[tuple[int, str], list[list[Decision]]] = {}
        for decisions in requests:
            # Trained tasks may read different fields of one state.
            by_texts: dict[StateTexts, list[Decision]] = {}
            for decision in decisions:
                if decision.task is not None:
                    by_texts.setdefault(decision.texts, []).append(decision)
            for texts, sharing in by_texts.items():
                alike.setdefault((len(texts), repr([one.task for one in sharing])), []).append(sharing)
        for rows in alike.values():
            tasks = [replace(one.task, name=f"question-{at}") for at, one in enumerate(rows[0]) if one.task]
            texts, *pairs = zip(*(row[0].texts for row in rows), strict=True)
            found = self.answerer.records(tasks, texts, pairs[0] if pairs else None)
            for decisions_of_task, records in zip(zip(*rows, strict=True), found.values(), strict=True):
                for decision, record in zip(decisions_of_task, records, strict=True):
                    decision.record = record
        return [
            {one.question.name: one.question.answer(one.probabilities()) for one in request} for request in requests
        ]
