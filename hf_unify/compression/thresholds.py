"""Fitting the student's thresholds: to labels where there are enough, and else to the teacher's answers."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from ..evaluation.outcomes import Outcome
from ..modeling.kinds.sentence.calibration import MIN_ROWS
from ..modeling.kinds.sentence.classification import Classification
from ..modeling.kinds.sentence.multi_label import ThresholdedKind
from ..modeling.kinds.table import kind_of
from ..modeling.task import ResolvedTask
from ..tasks.sentence.abstention import fit_abstention
from ..tasks.sentence.outcome import SentenceOutcome
from ..tasks.span.outcome import SpanOutcome

logger = logging.getLogger(__name__)

# Fewer labels than these say less than the teacher's own fit does.
_ENOUGH_LABELS = 50


def matching_cut(scores: np.ndarray, teacher_above: np.ndarray, cut: float) -> float:
    """The threshold that as many `scores` pass as the teacher's did.

    A student is less sure than its teacher, and so gives a rare answer too seldom. The teacher's `cut` stays where it
    lets as many pass, or where too few rows lie on one side.
    """
    count = int(teacher_above.sum())
    if min(count, teacher_above.size - count) < MIN_ROWS or (scores > cut).sum() == count:
        return cut
    middle = float(np.sort(scores, axis=None)[-count - 1 :][:2].mean())
    return middle if np.isfinite(middle) else cut


def _like_the_teacher(student: Outcome, teacher: Outcome) -> dict[str, Any]:
    """The student has learnt the teacher's logits, so it keeps the teacher's temperature and shift."""
    task, kind = teacher.task, kind_of(teacher.task)
    values = {key: getattr(task, key) for key in task.fitted}
    is_open = task.threshold is None or "threshold" in task.fitted
    if isinstance(kind, Classification) and kind.abstains:
        if task.min_precision:
            logger.warning("%s: without labels, nothing holds the student to min_precision.", task.name)
        most_alike = Classification(replace(task, min_precision=None))
        found = fit_abstention(most_alike, student.outputs, kind.predictions(teacher.outputs))
        values["sureness_weights"] = found and found.weights
    elif isinstance(kind, ThresholdedKind) and is_open:
        cut = 0.5 if task.threshold is None else task.threshold
        values["threshold"] = matching_cut(kind.probabilities(student.outputs), kind.says_yes(teacher.outputs), cut)
    elif isinstance(student, SpanOutcome) and isinstance(teacher, SpanOutcome):
        odds, taught = (np.array([answer.null_odds for answer in one.answers]) for one in (student, teacher))
        if is_open and task.abstains is not False:
            values["threshold"] = matching_cut(odds, taught > teacher.threshold, teacher.threshold)
    return {key: value for key, value in values.items() if value is not None}


def _labels_suffice(student: Outcome) -> bool:
    """A cut needs rows on both of its sides, however many there are in all."""
    kind, task = kind_of(student.task), student.task
    if len(student.labelled) < _ENOUGH_LABELS:
        return False
    if isinstance(student, SpanOutcome):
        is_above = np.array([not student.targets[row] for row in student.labelled])
    elif isinstance(student, SentenceOutcome) and isinstance(kind, ThresholdedKind):
        is_above = student.scored[1] > 0
    elif isinstance(student, SentenceOutcome) and isinstance(kind, Classification) and kind.abstains:
        # Wrong answers alone place the cut for a precision.
        return bool(task.min_precision or (student.scored[1] == kind.none_of_these).sum() >= MIN_ROWS)
    else:
        return True
    return bool(min(is_above.sum(), (~is_above).sum()) >= MIN_ROWS)


def fitted_task(student: Outcome, teacher: Outcome) -> ResolvedTask:
    """Both hold the held-out rows. What the user had set on the teacher stays."""
    task = student.task.without_fit()
    values = student.with_task(task).fit() if _labels_suffice(student) else _like_the_teacher(student, teacher)
    return replace(task, fitted=sorted(values), **values)
