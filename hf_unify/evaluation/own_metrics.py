"""Metrics from a function of the user's own."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from transformers import EvalPrediction

from ..modeling.errors import UsageError
from ..modeling.kinds.base import Record
from .outcomes import Outcome


class TaskPrediction(EvalPrediction):
    """What Trainer gives a `compute_metrics`, for one task's scored rows. `task.labels` names the classes."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(*outcome.predictions_and_labels())
        self.task, self._outcome = outcome.task, outcome

    @cached_property
    def records(self) -> list[Record]:
        records = self._outcome.records()
        return [records[row] for row in self._outcome.labelled]


def own_metrics(function: Callable[[TaskPrediction], Any], outcome: Outcome) -> dict[str, float]:
    found = function(TaskPrediction(outcome))
    refusal = UsageError(
        f"compute_metrics of task {outcome.task.name!r} must give numbers by name, such as {{'f2': 0.8}}, "
        f"but gave {str(found)[:80]}."
    )
    if not isinstance(found, Mapping):
        raise refusal
    try:
        return {str(name).removeprefix("eval_"): float(value) for name, value in found.items()}
    except TypeError, ValueError:
        raise refusal from None
