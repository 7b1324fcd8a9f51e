"""The metric keys of a run."""

from math import isclose
from statistics import fmean

from ..data.glue import GLUE_METRICS
from ..modeling.errors import require_choice
from ..modeling.kinds.table import kind_of
from ..modeling.task import Task
from .outcomes import Outcome


def task_keys(prefix: str, outcomes: dict[str, Outcome], metrics: dict[str, dict[str, float]]) -> dict[str, float]:
    """`<prefix>_<task>_<metric>`. A lone task's keys also stand bare."""
    named = {f"{prefix}_{task}_{key}": value for task, values in metrics.items() for key, value in values.items()}
    own_heads = [task for task in metrics if outcomes[task].task.name == task]
    if len(own_heads) == 1:
        named |= {f"{prefix}_{key}": value for key, value in metrics[own_heads[0]].items()}
    return named


def with_own_metrics(named: dict[str, float], own: dict[str, float]) -> dict[str, float]:
    """A user's metric takes the place of one of the same name, whose interval then no longer applies."""
    replaced = [key for key, value in own.items() if key in named and not isclose(value, named[key], rel_tol=1e-6)]
    stale = {key + end for key in replaced for end in ("_low", "_high")}
    return {key: value for key, value in named.items() if key not in stale} | own


def named_metrics(
    prefix: str, outcomes: dict[str, Outcome], metrics: dict[str, dict[str, float]], counted: list[str]
) -> dict[str, float]:
    """`<prefix>_<task>_<metric>`, and means over the `counted` tasks."""
    named = task_keys(prefix, outcomes, metrics)
    counted = [task for task in counted if task in metrics] or list(metrics)
    if not counted:
        return named
    marks, lows, highs = zip(*(_marks(outcomes[task], metrics[task]) for task in counted), strict=True)
    # Tasks may share their rows, and so their luck. The means of their intervals' ends hold also then.
    means = {
        "loss": [metrics[task]["loss"] for task in counted],
        "overall": marks,
        "overall_low": lows,
        "overall_high": highs,
    }
    return named | {f"{prefix}_{key}": fmean(values) for key, values in means.items()}


def _marks(outcome: Outcome, metrics: dict[str, float]) -> tuple[float, ...]:
    """The main metric and its interval, on a scale where 1 is perfect."""
    value, *ends = (outcome.mark(metrics[kind_of(outcome.task).main_metric + end]) for end in ("", "_low", "_high"))
    return value, *sorted(ends)


def check_best_metric(name: str, tasks: list[Task]) -> None:
    """Refuses a `metric_for_best_model` that no evaluation of these tasks would give."""
    known = ["overall", "loss"]
    for task in tasks:
        kind = kind_of(task)
        combined = ("combined_score",) if len(GLUE_METRICS.get(task.name, ())) > 1 else ()
        keys = (*kind.metric_names, *kind.other_metrics, *combined, "loss")
        known += [f"{task.name}_{key}" for key in keys]
        known += keys if not task.scored_as and sum(not other.scored_as for other in tasks) == 1 else ()
    require_choice("metric_for_best_model", name.removeprefix("eval_"), known)
