"""The `multiple-choice` pipeline. transformers has none, so its answers are `Predictor`'s records."""

from typing import Any

from .base import UnifyPipeline


class ChoicePipeline(UnifyPipeline):
    name = "multiple-choice"
    option_names = ("task_name",)

    def _forward(self, inputs: list[Any], task_name: str | None = None) -> list[Any]:
        return self.records(inputs, task_name)
