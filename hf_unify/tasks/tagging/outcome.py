"""A tagging task's outputs, as entities and their scores."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from markupsafe import Markup

from ...evaluation.intervals import Interval, jackknife_variance, share_interval
from ...evaluation.outcomes import Outcome
from ...metrics.entities import Entity, counts_by_type, share_scores
from ...modeling.kinds.base import Record
from ...modeling.kinds.table import kind_of
from ...modeling.kinds.tagging.kind import LOGITS, TRUTH, Tagging
from ...modeling.kinds.tagging.tags import OUTSIDE
from ...modeling.kinds.tagging.windows import IGNORED
from ...reporting.diagnosis import by_label_table, mistakes_table


class TaggingOutcome(Outcome):
    other_files = ("predictions.txt",)

    @cached_property
    def _records(self) -> list[Record]:
        return Tagging(self.task).records(self.windows, self.values("text"), None, 1)

    def records(self) -> list[Record]:
        return self._records

    @cached_property
    def _entities(self) -> tuple[list[set[Entity]], list[set[Entity]]]:
        """Those that the labelled rows were given, and those that they have."""
        said, true = (
            [{(one["start"], one["end"], one["label"]) for one in rows[row]} for row in self.labelled]
            for rows in ([record["prediction"] for record in self._records], self.targets)
        )
        return said, true

    @cached_property
    def _counts(self) -> np.ndarray:
        """(labelled rows, 3): the entities that were rightly given, that were given, and that are wanted."""
        return np.array([(len(said & true), len(said), len(true)) for said, true in zip(*self._entities, strict=True)])

    def metrics(self) -> dict[str, float]:
        metrics = share_scores(*self._counts.sum(0).tolist())
        words = np.concatenate([window for row in self.labelled for window in self.windows[row]])
        words = words[words[:, TRUTH] != IGNORED]
        truths, count = words[:, TRUTH].astype(int), max(len(words), 1)
        metrics["loss"] = float(-words[:, LOGITS][np.arange(len(words)), truths].sum() / count)
        metrics["accuracy"] = float((words[:, LOGITS].argmax(1) == truths).sum() / count)
        return metrics | self.intervals(metrics, [kind_of(self.task).main_metric]) | {"baseline": 0.0}

    def all_metrics(self) -> dict[str, float]:
        by_type = {
            type_: share_scores(*own) | {"number": own[2]} for type_, own in counts_by_type(*self._entities).items()
        }
        return {
            f"{type_}_{key}": value for type_, own in by_type.items() for key, value in own.items()
        } | super().all_metrics()

    def interval(self, metric: str, value: float) -> Interval:
        counts = self._counts
        variance = jackknife_variance(lambda kept: share_scores(*counts[kept].sum(0))[metric], np.arange(len(counts)))
        hits, given, wanted = counts.sum(0).tolist()
        return share_interval(
            value, variance, {"precision": given, "recall": wanted}.get(metric, given + wanted - hits)
        )

    def diagnosis(self) -> list[Markup]:
        (said, true), texts = self._entities, self.values("text")
        by_type = counts_by_type(said, true)
        hits, given, wanted = np.array(list(by_type.values()), dtype=int).reshape(-1, 3).T

        def shown(entities: list[set[Entity]], others: list[set[Entity]]) -> Callable[[int], str]:
            return lambda at: "\n".join(
                f"{label}: {texts[self.labelled[at]][start:end]}"
                for start, end, label in sorted(entities[at] - others[at])
            )

        wrong = self._counts[:, 1:].sum(1) - 2 * self._counts[:, 0]
        return [
            by_label_table(list(by_type), hits, wanted, given, unit="Entities"),
            mistakes_table(
                self, wrong, "Wrong", shown(true, said), shown(said, true), "The rows with the most mistakes"
            ),
        ]

    def stock_files(self, stage: str, name: str) -> dict[str, Any]:
        """run_ner.py's: a line of tags for each row."""
        lines = []
        for record, starts in zip(self._records, self.values("word_starts"), strict=True):
            tags = [OUTSIDE] * len(starts)
            for entity in record["prediction"]:
                first, after = np.searchsorted(starts, [entity["start"], entity["end"]])
                tags[first:after] = [f"{'I' if at else 'B'}-{entity['label']}" for at in range(after - first)]
            lines.append(" ".join(tags) + "\n")
        return {"predictions.txt": "".join(lines)} if stage == "predict" else {}
