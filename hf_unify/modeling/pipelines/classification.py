"""The `text-classification` pipeline, for one of a model's tasks."""

from typing import Any

from ..kinds.base import Record
from .base import UnifyPipeline


def _ranked(record: Record, task_name: str, top_k: int | None) -> list[dict[str, Any]]:
    """What the task predicts comes first, which a threshold can make another label than the likeliest."""
    said = record["prediction"]
    if "scores" not in record:
        return [{"label": task_name, "score": said}]
    scores = record["scores"]
    first = [] if isinstance(said, list) else [(said, record["score"] if said is None else scores[said])]
    # With many labels, ordering them all for each text takes longer than a small encoder does.
    likeliest = [] if first and top_k == 1 else sorted(scores, key=scores.get, reverse=True)
    others = [(label, scores[label]) for label in likeliest[:top_k] if label != said]
    return [{"label": label, "score": score} for label, score in (first + others)[:top_k]]


class ClassificationPipeline(UnifyPipeline):
    name = "text-classification"
    # Callers of the stock pipeline pass `padding`, which is always seen to.
    option_names = ("task_name", "top_k", "max_length", "truncation", "padding")

    def __call__(self, inputs: Any, **options: Any) -> Any:
        """Takes a text, a mapping with `text` and `text_pair` or the task's columns, or many of those."""
        answer = super().__call__(inputs, **options)
        # As the stock pipeline does.
        return [answer] if isinstance(inputs, str) and "top_k" not in options else answer

    def _forward(self, inputs: list[Any], task_name: str | None = None, **options: Any) -> list[Any]:
        name = self.chosen_task(task_name)
        fields: dict[str, Any] = {
            "max_seq_length": options.get("max_length"),
            "long_texts": "start" if options.get("truncation") else None,
        }
        ranked = [_ranked(record, name, options.get("top_k", 1)) for record in self.records(inputs, name, **fields)]
        return ranked if "top_k" in options else [labels[0] for labels in ranked]
