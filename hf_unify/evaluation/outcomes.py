"""A model's outputs for one split, as answers, scores and calibration."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from datasets import Dataset
from markupsafe import Markup

from ..data.tokens import column, row_runs
from ..modeling.answering import Answerer
from ..modeling.base_model import UnifyModel
from ..modeling.kinds.base import Record, by_example
from ..modeling.kinds.table import kind_of
from ..modeling.task import ResolvedTask
from .intervals import Interval

_LOGITS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class ScoredRows:
    """Which rows a score comes from, in words that quote nothing of the user's."""

    what: str = "rows"
    # An example's place in its file.
    line: Callable[[int], str] = lambda example: f"row {example + 1}"
    # Marks the examples that the model was trained on, and says whether those are kept out of the score.
    trained_on: np.ndarray | None = None
    leaves_those_out: bool = False
    # False where the model has been through some training whose rows are not known.
    is_known: bool = True
    # True where the outputs are not those of a fine-tuned model, so that nothing may be fitted to them.
    is_probe: bool = False


@dataclass
class Outcome(ABC):
    """`outputs` has a row for each row of `tokens`. Only the labelled examples are scored."""

    # The decimals that a score is shown with.
    digits = 3
    # Those of `stock_files` that only this family writes.
    other_files: ClassVar[tuple[str, ...]] = ()

    model: UnifyModel
    task: ResolvedTask
    examples: Dataset
    tokens: Dataset
    outputs: np.ndarray
    top_k: int = 1
    rows: ScoredRows = field(default_factory=ScoredRows)

    def values(self, name: str) -> list[Any]:
        return list(column(self.examples, name).to_pylist())

    @cached_property
    def targets(self) -> list[Any]:
        return self.values("target")

    @cached_property
    def _has_label(self) -> np.ndarray:
        return np.array([target is not None for target in self.targets], dtype=bool)

    @cached_property
    def labelled(self) -> list[int]:
        scored = self._has_label & ~self.seen_labelled if self.rows.leaves_those_out else self._has_label
        return list(np.flatnonzero(scored).tolist())

    @cached_property
    def seen_labelled(self) -> np.ndarray:
        """Marks the labelled examples that the model was trained on."""
        return self._has_label & (False if self.rows.trained_on is None else self.rows.trained_on)

    def row_counts(self) -> dict[str, float]:
        """`trained_on` and `maybe_trained_on` stand only where they put the score in doubt."""
        seen, scored = int(self.seen_labelled.sum()), len(self.labelled)
        counts = {"left_out" if self.rows.leaves_those_out else "trained_on": seen}
        counts["maybe_trained_on"] = 0 if self.rows.is_known else scored
        return {"rows": scored} | {key: count for key, count in counts.items() if count}

    def describe_rows(self) -> str:
        counts = self.row_counts()
        remarks = {
            "left_out": "{:,} more were trained on, and are left out",
            "trained_on": "{:,} of them were trained on, so new rows will score lower",
            "maybe_trained_on": "they may have been trained on, as the starting checkpoint has no list of its rows",
        }
        return "; ".join(
            [
                f"{counts['rows']:,} {self.rows.what}",
                *(text.format(counts[key]) for key, text in remarks.items() if key in counts),
            ]
        )

    @property
    def ids(self) -> list[Any]:
        return self.values("id")

    @cached_property
    def windows(self) -> list[list[np.ndarray]]:
        """For a kind that reads tokens, the outputs of each example's windows."""
        return by_example(self.outputs, column(self.tokens, "example").to_pylist())

    @abstractmethod
    def records(self) -> list[Record]: ...

    def records_in_parts(self) -> Iterator[tuple[slice, list[Record]]]:
        """With many labels, all the records at once would take gigabytes."""
        yield slice(None), self.records()

    def predictions_and_labels(self) -> tuple[Any, Any]:
        """Those of the labelled rows, for a metric of the user's own."""
        records = self.records()
        return [records[row]["prediction"] for row in self.labelled], [self.targets[row] for row in self.labelled]

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """With the main metric's interval, `loss`, and `baseline`: the main metric of the commonest answer."""

    @abstractmethod
    def interval(self, metric: str, value: float) -> Interval: ...

    def intervals(self, metrics: dict[str, float], names: Iterable[str] | None = None) -> dict[str, float]:
        """`<metric>_low` and `<metric>_high`, by default for each of the kind's metrics."""
        return {
            f"{name}_{side}": end
            for name in names or kind_of(self.task).metric_names
            for side, end in zip(("low", "high"), self.interval(name, metrics[name]), strict=True)
        }

    def mark(self, value: float) -> float:
        """A value of the main metric, on a scale where 1 is perfect."""
        return value

    def with_task(self, task: ResolvedTask) -> Self:
        """The same outputs under other thresholds."""
        return replace(self, task=task)

    def all_metrics(self) -> dict[str, float]:
        """With an interval for each."""
        metrics = self.metrics()
        return metrics | self.intervals(metrics)

    def test_metrics(self) -> dict[str, float]:
        """The metrics with nothing in them that is tuned on these rows."""
        return self.all_metrics()

    def fit(self) -> dict[str, Any]:
        """The task's threshold, temperature and shift, fitted to these rows, where it has not set them."""
        return {}

    def after_fitting(self, fitted: ResolvedTask) -> dict[str, float]:
        """What a run reports once the task holds what `fit` gave."""
        return self.all_metrics()

    def remarks(self, scores: dict[str, float]) -> list[str]:
        """Lines for the table of scores, from what `after_fitting` or `test_metrics` gave."""
        return []

    def diagnosis(self) -> list[Markup]:
        """The report's charts and tables of where the answers go wrong."""
        return []

    def stock_files(self, stage: str, name: str) -> dict[str, Any]:
        """What the stock script writes in the stage `eval` or `predict`: each file's text, or its JSON."""
        return {}


def model_outputs(
    answerer: Answerer, task: ResolvedTask, tokens: Dataset, part: range | None = None, top_k: int = 1
) -> np.ndarray:
    """Those of each row in `part`. They are filled in place, as joining chunks would hold them all twice."""
    part = range(len(tokens)) if part is None else part
    outputs = kind_of(task).new_outputs(len(part))
    for places, rows in row_runs(tokens, part, max(1, _LOGITS_AT_ONCE // max(1, len(task.labels)))):
        outputs[places] = answerer.outputs(task, rows, top_k)
    return outputs
