"""The `token-classification` pipeline, which answers as the stock one does once it has grouped its tokens."""

from typing import Any

from ..errors import UsageError
from .base import UnifyPipeline


class TaggingPipeline(UnifyPipeline):
    name = "token-classification"
    option_names = ("task_name", "aggregation_strategy", "ignore_labels")

    def _forward(self, inputs: list[Any], task_name: str | None = None, **options: Any) -> list[Any]:
        if options.get("aggregation_strategy") == "none":
            raise UsageError("This pipeline gives whole entities. For tokens' tags, export the task with --stock.")
        return [
            [
                {
                    "entity_group": one["label"],
                    "score": one["score"],
                    "word": one["text"],
                    "start": one["start"],
                    "end": one["end"],
                }
                for one in record["prediction"]
                if one["label"] not in (options.get("ignore_labels") or ())
            ]
            for record in self.records(inputs, task_name)
        ]
