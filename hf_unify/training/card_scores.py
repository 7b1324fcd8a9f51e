"""A run's metrics, in the form that config.json keeps for the model card."""

import math
import os
from typing import Any

from ..data.source import Source
from ..modeling.kinds import kind_of
from .preparation import Preparation


def _hub_dataset(source: Source) -> dict[str, str] | None:
    name = source.dataset_name
    if name is None or source.validation_file is not None or os.path.exists(os.path.expanduser(name)):
        return None
    known = {"type": name, "name": name, "config": source.dataset_config_name, "split": source.validation_split}
    return {key: value for key, value in known.items() if value}


def card_scores(prepared: Preparation, metrics: dict[str, float]) -> list[dict[str, Any]]:
    """Each task's main metric comes first. One that is undefined, such as a constant's correlation, is left out."""
    scores = []
    for name, data in prepared.data.items():
        kind = kind_of(data.task)
        keys = dict.fromkeys((kind.main_metric, *kind.metric_names))
        values = [(key, float(metrics.get(f"eval_{name}_{key}", math.nan))) for key in keys]
        if pairs := [[key, round(value, 6)] for key, value in values if math.isfinite(value)]:
            dataset = _hub_dataset(prepared.sources[name])
            scores.append({"task": name, "head": data.task.scored_as or name, "metrics": pairs, "dataset": dataset})
    return scores
