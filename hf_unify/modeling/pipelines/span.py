"""The `question-answering` pipeline, with the calls and answers of the one in transformers 4."""

import math
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError
from .base import UnifyPipeline


def _paired(question: Any, context: Any) -> list[tuple[str, str]]:
    questions = [question] if isinstance(question, str) else list(question or [])
    contexts = [context] * len(questions) if isinstance(context, str) else list(context)
    if not questions or len(questions) != len(contexts):
        raise UsageError(f"Give a context for each question, not {len(contexts)} for {len(questions)}.")
    return list(zip(questions, contexts, strict=True))


class SpanPipeline(UnifyPipeline):
    name = "question-answering"
    option_names = (
        *("task_name", "top_k", "handle_impossible_answer"),
        *("doc_stride", "max_answer_len", "max_seq_len", "max_question_len"),
    )

    def __call__(self, inputs: Any = None, context: Any = None, *, question: Any = None, **options: Any) -> Any:
        """Takes `question` and `context`, each a text or a list, or else one or more mappings with those keys."""
        if context is not None:
            inputs = _paired(inputs if question is None else question, context)
        elif inputs is None or isinstance(inputs, str):
            raise UsageError("Give a question and a context.")
        answers = self.answer_all([inputs] if isinstance(inputs, Mapping) else inputs, options)
        return answers[0] if isinstance(answers, list) and len(answers) == 1 else answers

    def _forward(
        self,
        inputs: list[Any],
        task_name: str | None = None,
        top_k: int | None = None,
        handle_impossible_answer: bool = False,
        **lengths: int | None,
    ) -> list[Any]:
        records = self.records(
            inputs,
            task_name,
            top_k or 1,
            threshold=None if handle_impossible_answer else math.inf,
            doc_stride=lengths.get("doc_stride"),
            max_answer_length=lengths.get("max_answer_len"),
            max_seq_length=lengths.get("max_seq_len"),
            max_question_length=lengths.get("max_question_len"),
        )
        answers = []
        for record in records:
            ranked = [
                {"score": span["score"], "start": span["start"], "end": span["end"], "answer": span["prediction"]}
                for span in record.get("top_k", [record])
            ]
            # "No answer" fills the list of a context with few spans, and is all that an empty one has.
            ranked = [span for span in ranked if span["answer"] or handle_impossible_answer] or ranked
            answers.append(ranked if "top_k" in record else ranked[0])
        return answers
