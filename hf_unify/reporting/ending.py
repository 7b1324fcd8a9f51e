"""The last lines that a run prints."""

import shlex

from rich.console import Console
from rich.table import Table

from .scores import SCORE_HEADINGS, Summary, score_rows


def print_ending(summary: Summary) -> None:
    console, folder = Console(markup=False, emoji=False, highlight=False), summary.folder
    console.width = console.width if console.is_terminal else 200
    if rows := score_rows(summary):
        table = Table(*SCORE_HEADINGS, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*row)
        console.print(table)
    lines = []
    if any(outcome.rows.is_probe for outcome in summary.outcomes.get("eval", {}).values()):
        lines.append("Fine-tuning usually adds to that score. To measure the fine-tuned model, train with --folds 5.")
    if summary.kept_step is not None:
        which = (
            "the last" if summary.kept_step == summary.last_step else f"the best of {summary.last_step} on validation"
        )
        lines.append(f"Model:  {folder} (kept step {summary.kept_step}, {which})")
    if "eval" in summary.outcomes:
        lines.append(f"Report: {folder / 'report.html'}")
    if "predict" in summary.outcomes:
        files = (str(folder / f"predict_{name}.jsonl") for name in summary.outcomes["predict"])
        lines.append(f"Test predictions: {', '.join(files)}")
    if summary.kept_step is not None:
        lines.append(f"Next:   hf-unify predict {shlex.quote(str(folder))} YOUR_FILE.csv --output predictions.csv")
    for line in lines:
        console.print(line, soft_wrap=True)
