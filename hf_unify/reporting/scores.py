"""The table of scores that ends a run and opens its report."""

from dataclasses import dataclass, field
from pathlib import Path

from ..evaluation.outcomes import Outcome
from ..metrics.sentence import ERRORS
from ..modeling.kinds.sentence.single_label import OF_ONE_CLASS
from ..modeling.kinds.table import kind_of
from ..modeling.task import Task

SCORE_HEADINGS = ("Task", "Split", "Metric", "Score", "95% interval", "Majority", "")
_SPLITS = {"eval": "validation", "predict": "test"}


@dataclass
class Summary:
    """What a run found. `outcomes` goes by the metrics' prefix, and then by task."""

    folder: Path
    kept_step: int | None = None
    last_step: int | None = None
    outcomes: dict[str, dict[str, Outcome]] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)

    def add(self, prefix: str, outcomes: dict[str, Outcome], metrics: dict[str, float]) -> None:
        self.outcomes[prefix] = outcomes
        self.metrics |= metrics


def task_scores(metrics: dict[str, float], prefix: str) -> dict[str, float]:
    return {key.removeprefix(f"{prefix}_"): value for key, value in metrics.items() if key.startswith(f"{prefix}_")}


def _is_clearly_better(main: str, scores: dict[str, float]) -> bool:
    if main in ERRORS:
        return scores[f"{main}_high"] < scores["baseline"]
    return scores[f"{main}_low"] > max(scores["baseline"], scores.get("chance", scores["baseline"]))


def _remarks(task: Task, scores: dict[str, float]) -> list[str]:
    main = kind_of(task).main_metric
    remarks = [] if _is_clearly_better(main, scores) else ["not clearly above the majority or chance"]
    if "before" in scores:
        remarks.append(f"{scores['before']:.3f} before this run")
    if "mae" in scores and main != "mae":
        remarks.append(f"mean absolute error {scores['mae']:.4g}")
    if main == "f1" and "precision" in scores:
        remarks.append(f"precision {scores['precision']:.3f}, recall {scores['recall']:.3f}")
    if f"untuned_{main}" in scores:
        remarks.append(f"{scores[f'untuned_{main}']:.3f} before tuning the threshold")
    if "calibration_error_before" in scores:
        remarks.append(
            f"calibration error {scores['calibration_error_before']:.3f} to {scores['calibration_error']:.3f}"
        )
    return remarks


def _figures(scores: dict[str, float], key: str, digits: int) -> tuple[str, str]:
    value, low, high = (f"{scores[key + end]:.{digits}f}" for end in ("", "_low", "_high"))
    return value, f"{low} to {high}"


def score_rows(summary: Summary) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for prefix, outcomes in summary.outcomes.items():
        scored = {name: outcome for name, outcome in outcomes.items() if outcome.labelled}
        for name, outcome in scored.items():
            task, scores = outcome.task, task_scores(summary.metrics, f"{prefix}_{name}")
            main, digits = kind_of(task).main_metric, outcome.digits
            metric = f"{main} of {task.positive_label!r}" if main in OF_ONE_CLASS and task.positive_label else main
            remarks = "\n".join([outcome.describe_rows(), *_remarks(task, scores), *outcome.remarks(scores)])
            majority = f"{scores['baseline']:.{digits}f}"
            rows.append((name, _SPLITS[prefix], metric, *_figures(scores, main, digits), majority, remarks))
        if len(scored) > 1:
            rows.append(("overall", _SPLITS[prefix], "", *_figures(summary.metrics, f"{prefix}_overall", 3), "", ""))
    return rows
