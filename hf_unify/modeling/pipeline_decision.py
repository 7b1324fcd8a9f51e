"""The `decision` pipeline: transformers' requests and replies, answered by the question head."""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from transformers.decision import DecisionConfig, parse_questions

from .base_model import UnifyModel
from .decision_tasks import Decision, Texts, decision_of
from .errors import UsageError
from .kind import MAX_LABELS, Record
from .pipeline_base import UnifyPipeline
from .questions import question_texts


def decision_config() -> DecisionConfig:
    """transformers wants a token for each option, which only a decoder reads, and by default has 26."""
    return DecisionConfig(labels={kind: [str(number) for number in range(MAX_LABELS)] for kind in ("choice", "score")})


def require_question_head(model: UnifyModel) -> None:
    if "question" not in model.heads:
        raise UsageError("Only a model trained with architecture: qa_head answers decision requests.")


class DecisionPipeline(UnifyPipeline):
    """Its steps take one request, since `transformers serve` calls them one by one."""

    name = "decision"

    def __init__(self, model: UnifyModel, **options: Any) -> None:
        require_question_head(model)
        super().__init__(model, **options)
        self.decision_config = decision_config()

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """Takes `{"state": ..., "questions": {name: question}}`, its JSON, or many of those."""
        if not isinstance(inputs, str | Mapping):
            return self.answer_all(inputs, options)
        [answers] = self.answer_all([inputs], options)
        return answers

    def answer_some(self, inputs: list[Any], options: dict[str, Any]) -> list[Any]:
        return [self.run_single(request, {}, options, {}) for request in inputs]

    def preprocess(self, inputs: Any) -> dict[str, Any]:
        try:
            request = json.loads(inputs) if isinstance(inputs, str) else inputs
            if not isinstance(request, Mapping) or not {"state", "questions"} <= request.keys():
                raise ValueError('It must be {"state": ..., "questions": {name: question}}, or the JSON of that.')
            questions = parse_questions(request["questions"], self.decision_config)
        except ValueError as error:
            raise UsageError(f"Cannot read the request. {error}") from error
        if request.get("assets"):
            raise UsageError("This model reads only text, so a request can have no assets.")
        decisions = [decision_of(self.model, question, request["state"]) for question in questions]
        # The server reports the length of `prompts` as the request's input tokens.
        return {"decisions": decisions, "prompts": [({"input_ids": self._token_ids(decisions)}, None)]}

    def _token_ids(self, decisions: list[Decision]) -> np.ndarray:
        texts = list(dict.fromkeys(chain.from_iterable(decision.texts for decision in decisions)))
        for task in (decision.task for decision in decisions if decision.task is not None):
            texts += [text for text, _ in question_texts(task)]
        return np.fromiter(chain.from_iterable(self.model.featurizer.token_ids(texts)), dtype=np.int64)

    def _forward(self, inputs: dict[str, Any]) -> dict[str, Any]:
        decisions: list[Decision] = inputs["decisions"]
        # Trained tasks may read different fields of one state.
        by_texts: dict[Texts, list[Any]] = {}
        for number, decision in enumerate(decisions):
            if decision.task is not None:
                by_texts.setdefault(decision.texts, []).append(replace(decision.task, name=f"question-{number}"))
        records: dict[str, list[Record]] = {}
        for (text, *pair), tasks in by_texts.items():
            records |= self.answerer.records(tasks, [text], pair or None)
        return {
            decision.question.name: decision.question.answer(
                decision.probabilities(next(iter(records.get(f"question-{number}", [])), None))
            )
            for number, decision in enumerate(decisions)
        }
