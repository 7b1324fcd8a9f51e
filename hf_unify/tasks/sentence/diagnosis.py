"""A sentence task's part of the report."""

import numpy as np
from markupsafe import Markup

from ...evaluation.outcomes import Outcome
from ...modeling.kinds.sentence.labelled import LabelledKind
from ...reporting.charts import chart, confusion_matrix
from ...reporting.diagnosis import MISTAKES_SHOWN, by_label_table, mistakes_table, table

# Past this, a matrix cannot be read, and the table of confusions stands alone.
_MOST_LABELS_DRAWN = 150


def diagnose_classes(outcome: Outcome, kind: LabelledKind, logits: np.ndarray, truths: np.ndarray) -> list[Markup]:
    said = kind.predictions(logits)
    has_nulls = max(said.max(), truths.max()) == len(kind.labels)
    labels = kind.labels + [outcome.task.unknown_label or "(none of these)"] * int(has_nulls)
    pairs, counts = np.unique(np.stack([truths, said], axis=1), axis=0, return_counts=True)
    parts = [
        by_label_table(
            labels, *(np.bincount(ids, minlength=len(labels)) for ids in (said[said == truths], truths, said))
        )
    ]
    if len(labels) <= _MOST_LABELS_DRAWN:
        matrix = np.zeros((len(labels), len(labels)), dtype=int)
        matrix[pairs[:, 0], pairs[:, 1]] = counts
        parts.append(confusion_matrix(labels, matrix))
    if len(labels) > 5:
        ranked = [at for at in np.argsort(-counts, kind="stable") if pairs[at, 0] != pairs[at, 1]][:MISTAKES_SHOWN]
        rows = [(labels[pairs[at, 0]], labels[pairs[at, 1]], int(counts[at])) for at in ranked]
        parts.append(table("The commonest confusions", ("True", "Predicted", "Rows"), rows))
    surest = np.concatenate([kind.probabilities(logits[part]).max(1) for part in kind.in_parts(len(logits))])
    # One logit gives the probability of the second label.
    strengths = (said != truths) * (np.where(said == 1, surest, 1 - surest) if kind.width == 1 else surest)
    return [
        *parts,
        mistakes_table(outcome, strengths, "Score", lambda at: labels[truths[at]], lambda at: labels[said[at]]),
    ]


def diagnose_label_sets(outcome: Outcome, kind: LabelledKind, logits: np.ndarray, truths: np.ndarray) -> list[Markup]:
    labels, truths, said = np.array(kind.labels), truths.astype(bool), kind.predictions(logits).astype(bool)
    gaps = (
        np.abs(kind.probabilities(logits[part]) - truths[part]) * (truths[part] != said[part])
        for part in kind.in_parts(len(logits))
    )
    strengths = np.concatenate([gap.max(1) for gap in gaps])
    return [
        by_label_table(labels.tolist(), (truths & said).sum(0), truths.sum(0), said.sum(0)),
        mistakes_table(
            outcome,
            strengths,
            "Score",
            lambda at: ", ".join(labels[truths[at]]),
            lambda at: ", ".join(labels[said[at]]),
        ),
    ]


def diagnose_numbers(outcome: Outcome, said: np.ndarray, truths: np.ndarray) -> list[Markup]:
    return [
        chart("Predicted against true scores", "true", {"rows": list(zip(truths, said, strict=True))}, scatter=True),
        mistakes_table(
            outcome, np.abs(said - truths), "Error", lambda at: float(truths[at]), lambda at: float(said[at])
        ),
    ]
