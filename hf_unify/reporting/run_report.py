"""report.html: one page, complete in itself, that explains a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..metrics.outcomes import Outcome
from ..modeling.kinds import kind_of
from .charts import chart, render
from .curves import curve
from .diagnosis import diagnose, table
from .scores import SCORE_HEADINGS, score_rows


def report_page(
    title: str, outcomes: Mapping[str, Outcome], metrics: dict[str, float], history: Sequence[Mapping[str, Any]]
) -> str:
    sections = {}
    for name, outcome in outcomes.items():
        main = kind_of(outcome.task).main_metric
        losses = {"training": curve(history, f"{name}_loss"), "validation": curve(history, f"eval_{name}_loss")}
        curves = [
            chart("Loss", "step", losses),
            chart(f"Validation {main}", "step", {main: curve(history, f"eval_{name}_{main}")}),
        ]
        sections[name] = [*curves, *diagnose(outcome)]
    scores = table(
        "Scores", SCORE_HEADINGS, score_rows({name: outcome.task for name, outcome in outcomes.items()}, metrics)
    )
    return render("report.html", title=title, scores=scores, sections=sections)
