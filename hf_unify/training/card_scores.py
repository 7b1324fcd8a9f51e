"""A run's metrics, in the form that config.json keeps for the model card."""

import os
from typing import Any

from ..data.source import Source
from ..evaluation.outcomes import Outcome
from ..modeling.kinds.table import kind_of
from ..reporting.scores import task_scores
from .setup.preparation import Preparation


def _hub_dataset(source: Source) -> dict[str, str] | None:
    name = source.dataset_name
    if name is None or source.validation_file is not None or os.path.exists(os.path.expanduser(name)):
        return None
    known = {"type": name, "name": name, "config": source.dataset_config_name, "split": source.validation_split}
    return {key: value for key, value in known.items() if value}


def card_scores(prepared: Preparation, outcomes: dict[str, Outcome], metrics: dict[str, float]) -> list[dict[str, Any]]:
    """Each task's main metric comes first."""
    scores = []
    for name, outcome in outcomes.items():
        kind = kind_of(outcome.task)
        own = {key: round(float(value), 6) for key, value in task_scores(metrics, f"eval_{name}").items()}
        if keys := [
            key
            for key in dict.fromkeys((kind.main_metric, *kind.metric_names, "answer_precision", "coverage"))
            if key in own
        ]:
            scores.append(
                {
                    "task": name,
                    "head": outcome.task.name,
                    "metrics": [[key, own[key]] for key in keys],
                    "intervals": {key: [own[f"{key}_low"], own[f"{key}_high"]] for key in keys if f"{key}_low" in own},
                    "rows": outcome.describe_rows(),
                    "dataset": _hub_dataset(prepared.data[name].source) if name not in prepared.folded else None,
                }
            )
    return scores
