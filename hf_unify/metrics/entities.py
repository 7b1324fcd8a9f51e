"""Entities found against entities wanted. One counts only with its exact bounds and its type."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import evaluate
from datasets import Features, List, Value

from ..modeling.errors import UsageError
from ..modeling.kinds.tagging.tags import entities_of, parse_tags
from .base import InMemoryMetric

# Where an entity begins and ends, in words or in characters, and its type.
Entity = tuple[int, int, str]


def share_scores(hits: float, given: float, wanted: float) -> dict[str, float]:
    return {"precision": hits / max(given, 1), "recall": hits / max(wanted, 1), "f1": 2 * hits / max(given + wanted, 1)}


def counts_by_type(said: Iterable[set[Entity]], true: Iterable[set[Entity]]) -> dict[str, list[int]]:
    """For each type, its entities that were rightly given, that were given, and that are wanted."""
    counts: dict[str, list[int]] = {}
    for given, wanted in zip(said, true, strict=True):
        for at, entities in enumerate((given & wanted, given, wanted)):
            for *_, type_ in entities:
                counts.setdefault(type_, [0, 0, 0])[at] += 1
    return dict(sorted(counts.items()))


class Seqeval(InMemoryMetric):
    """With the inputs and keys of the Hub's `seqeval` metric, in its default mode."""

    def _info(self) -> evaluate.MetricInfo:
        tags = List(Value("string"))
        return evaluate.MetricInfo(
            description="Precision, recall and F1 of entities, overall and by type, from each sentence's tags.",
            citation="Tjong Kim Sang and Buchholz (2000). Introduction to the CoNLL-2000 Shared Task: Chunking.",
            features=Features({"predictions": tags, "references": tags}),
        )

    def _compute(self, *, predictions: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> dict[str, Any]:
        if list(map(len, predictions)) != list(map(len, references)):
            raise UsageError("seqeval takes as many predicted tags as true ones, for each sentence.")
        tags = parse_tags({*chain(*predictions, *references)})
        counts = counts_by_type(
            *([{*entities_of([tags[name] for name in row])} for row in rows] for rows in (predictions, references))
        )
        same = [said == true for said, true in zip(chain(*predictions), chain(*references), strict=True)]
        overall = share_scores(*(sum(own[at] for own in counts.values()) for at in range(3)))
        overall["accuracy"] = sum(same) / max(len(same), 1)
        by_type = {type_: share_scores(*own) | {"number": own[2]} for type_, own in counts.items()}
        return by_type | {f"overall_{key}": value for key, value in overall.items()}
