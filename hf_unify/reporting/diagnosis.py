"""The tables that show where a task's answers go wrong."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from ..evaluation.outcomes import Outcome
from .charts import render

MISTAKES_SHOWN = 15
_CHARACTERS_SHOWN = 400


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> Markup:
    rows = list(rows)
    return render("table.html", title=title, headings=headings, rows=rows) if rows else Markup()


def mistakes_table(
    outcome: Outcome,
    strengths: np.ndarray,
    heading: str,
    truth: Callable[[int], Any],
    said: Callable[[int], Any],
    title: str = "The most confident mistakes",
) -> Markup:
    """`strengths` is 0 for each right answer. All three go by a row's place among the labelled ones."""
    worst = [int(at) for at in np.argsort(-strengths, kind="stable")[:MISTAKES_SHOWN] if strengths[at] > 0]
    rows = []
    for at in worst:
        example = outcome.examples[outcome.labelled[at]]
        texts = (example[name] for name in ("text", "text_pair") if name in example)
        shown = "\n".join(text if len(text) <= _CHARACTERS_SHOWN else f"{text[:_CHARACTERS_SHOWN]}…" for text in texts)
        place = outcome.rows.line(outcome.labelled[at])
        rows.append(
            (
                place if example["id"] is None else f"id {example['id']}\n{place}",
                shown,
                truth(at),
                said(at),
                float(strengths[at]),
            )
        )
    return table(title, ("Row", "Text", "True", "Predicted", heading), rows)


def by_label_table(
    labels: Sequence[str], hits: np.ndarray, wanted: np.ndarray, given: np.ndarray, *, unit: str = "Rows"
) -> Markup:
    """For each label, the rows that rightly got it, that have it, and that got it."""
    shares = hits / given.clip(min=1), hits / wanted.clip(min=1), 2 * hits / (wanted + given).clip(min=1)
    columns = (column.tolist() for column in (wanted, hits, wanted - hits, given - hits, *shares))
    headings = ("Label", unit, "Found", "Missed", "False", "Precision", "Recall", "F1")
    return table("By label", headings, zip(labels, *columns, strict=True))
