"""Where a task's answers go wrong: a picture or table for its kind, and its most confident mistakes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from ..evaluation.outcomes import Outcome, SpanOutcome
from ..modeling.answering import null_threshold
from ..modeling.kinds.base import LabelledKind
from ..modeling.kinds.table import sentence_kind_of
from .charts import chart, confusion_matrix, render

_MISTAKES_SHOWN = 15
_CHARACTERS_SHOWN = 400
# Past this, a matrix cannot be read, and the table of confusions stands alone.
_MOST_LABELS_DRAWN = 150


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> Markup:
    rows = list(rows)
    return render("table.html", title=title, headings=headings, rows=rows) if rows else Markup()


def _mistakes(
    outcome: Outcome, strengths: np.ndarray, heading: str, truth: Callable[[int], Any], said: Callable[[int], Any]
) -> Markup:
    """`strengths` is 0 for each right answer. All three go by a row's place among the labelled ones."""
    worst = [int(at) for at in np.argsort(-strengths, kind="stable")[:_MISTAKES_SHOWN] if strengths[at] > 0]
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
    return table("The most confident mistakes", ("Row", "Text", "True", "Predicted", heading), rows)


def _labelled_kind(outcome: Outcome) -> LabelledKind:
    kind = sentence_kind_of(outcome.task)
    assert isinstance(kind, LabelledKind)
    return kind


def _by_label(labels: Sequence[str], hits: np.ndarray, wanted: np.ndarray, given: np.ndarray) -> Markup:
    """For each label, the rows that rightly got it, that have it, and that got it."""
    shares = hits / given.clip(min=1), hits / wanted.clip(min=1), 2 * hits / (wanted + given).clip(min=1)
    columns = (column.tolist() for column in (wanted, hits, wanted - hits, given - hits, *shares))
    headings = ("Label", "Rows", "Found", "Missed", "False", "Precision", "Recall", "F1")
    return table("By label", headings, zip(labels, *columns, strict=True))


def _classes(outcome: Outcome) -> list[Markup]:
    kind, labels = _labelled_kind(outcome), outcome.task.labels or []
    logits, truths = outcome.scored
    said = kind.predictions(logits)
    pairs, counts = np.unique(np.stack([truths, said], axis=1), axis=0, return_counts=True)
    parts = [
        _by_label(labels, *(np.bincount(ids, minlength=len(labels)) for ids in (said[said == truths], truths, said)))
    ]
    if len(labels) <= _MOST_LABELS_DRAWN:
        matrix = np.zeros((len(labels), len(labels)), dtype=int)
        matrix[pairs[:, 0], pairs[:, 1]] = counts
        parts.append(confusion_matrix(labels, matrix))
    if len(labels) > 5:
        ranked = [at for at in np.argsort(-counts, kind="stable") if pairs[at, 0] != pairs[at, 1]][:_MISTAKES_SHOWN]
        rows = [(labels[pairs[at, 0]], labels[pairs[at, 1]], int(counts[at])) for at in ranked]
        parts.append(table("The commonest confusions", ("True", "Predicted", "Rows"), rows))
    surest = np.concatenate([kind.probabilities(logits[part]).max(1) for part in kind.in_parts(len(logits))])
    # One logit gives the probability of the second label.
    strengths = (said != truths) * (np.where(said == 1, surest, 1 - surest) if kind.width == 1 else surest)
    return [*parts, _mistakes(outcome, strengths, "Score", lambda at: labels[truths[at]], lambda at: labels[said[at]])]


def _label_sets(outcome: Outcome) -> list[Markup]:
    kind, labels = _labelled_kind(outcome), np.array(outcome.task.labels)
    logits, marks = outcome.scored
    truths, said = marks.astype(bool), kind.predictions(logits).astype(bool)
    gaps = (
        np.abs(kind.probabilities(logits[part]) - truths[part]) * (truths[part] != said[part])
        for part in kind.in_parts(len(logits))
    )
    strengths = np.concatenate([gap.max(1) for gap in gaps])
    return [
        _by_label(labels.tolist(), (truths & said).sum(0), truths.sum(0), said.sum(0)),
        _mistakes(
            outcome,
            strengths,
            "Score",
            lambda at: ", ".join(labels[truths[at]]),
            lambda at: ", ".join(labels[said[at]]),
        ),
    ]


def _numbers(outcome: Outcome) -> list[Markup]:
    logits, truths = outcome.scored
    said = sentence_kind_of(outcome.task).predictions(logits)
    return [
        chart("Predicted against true scores", "true", {"rows": list(zip(truths, said, strict=True))}, scatter=True),
        _mistakes(outcome, np.abs(said - truths), "Error", lambda at: float(truths[at]), lambda at: float(said[at])),
    ]


def _spans(outcome: Outcome) -> list[Markup]:
    assert isinstance(outcome, SpanOutcome)
    spans, golds, all_records = outcome.best_spans, outcome.golds, outcome.records()
    records, odds = [all_records[row] for row in outcome.labelled], spans.null_odds
    finite = odds[np.isfinite(odds)] if np.isfinite(odds).any() else np.zeros(1)
    points = [(cut, 100 * spans.scores("f1", cut).mean()) for cut in np.linspace(finite.min(), finite.max(), 200)]
    wrong = spans.scores("f1", null_threshold(outcome.task)) == 0
    return [
        chart("F1 against the no-answer threshold", "threshold", {"F1": points}),
        _mistakes(
            outcome,
            wrong * np.array([record["score"] for record in records]),
            "Score",
            lambda at: golds[at][0] if golds[at] else "(no answer)",
            lambda at: records[at]["prediction"] or "(no answer)",
        ),
    ]


_BY_KIND = {
    "classification": _classes,
    "binary": _classes,
    "multi_label": _label_sets,
    "regression": _numbers,
    "span": _spans,
}


def diagnose(outcome: Outcome) -> list[Markup]:
    parts = _BY_KIND.get(outcome.task.kind or "")
    return parts(outcome) if parts else []
