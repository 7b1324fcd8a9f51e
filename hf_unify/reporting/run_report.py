"""report.html: one page, complete in itself, that explains a run."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..modeling.kinds.table import kind_of
from .charts import chart, render
from .curves import curve
from .diagnosis import table
from .scores import SCORE_HEADINGS, Summary, score_rows


def report_page(title: str, summary: Summary, history: Sequence[Mapping[str, Any]]) -> str:
    sections, kept = {}, summary.kept_step
    for name, outcome in summary.outcomes["eval"].items():
        main = kind_of(outcome.task).main_metric
        losses = {"training": curve(history, f"{name}_loss"), "validation": curve(history, f"eval_{name}_loss")}
        curves = [
            chart("Loss", "step", losses, kept=kept),
            chart(f"Validation {main}", "step", {main: curve(history, f"eval_{name}_{main}")}, kept=kept),
        ]
        sections[name] = [*curves, *outcome.diagnosis()]
    scores = table("Scores", SCORE_HEADINGS, score_rows(summary))
    return render("report.html", title=title, summary=summary, scores=scores, sections=sections)
