"""What the student has kept of each score, and what it saves."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from ..evaluation.outcomes import Outcome
from ..modeling.answering import Answerer
from ..modeling.kinds.table import kind_of
from .lessons import lesson_class
from .made_up import Row
from .transfer_set import as_examples, rows_of, table_of

# Of each task's rows: enough for several full passes through the encoder.
_TIMED_CHARACTERS, _TIMED_LAPS = 20_000, 3


@dataclass
class Kept:
    """One task. `agreement` is the student's score with the teacher's answers as labels; the rest need true ones."""

    metric: str
    digits: int
    agreement: float
    agreement_metric: str
    rows: str
    teacher: float | None = None
    student: float | None = None
    # Each on a scale where 1 is perfect.
    marks: tuple[float, float] | None = None


@dataclass
class Comparison:
    student_name: str
    tasks: dict[str, Kept]
    # The teacher's weights and the student's, in fp32.
    megabytes: tuple[float, float]
    speed_up: float
    timed_on: str


def kept_of(student: Outcome, teacher: Outcome, is_made_up: bool) -> Kept:
    """Both hold the held-out rows."""
    rows = rows_of(teacher.examples.with_format("arrow")[:])
    answers = as_examples(table_of(rows, lesson_class(teacher.task)(teacher).answers()))
    alike = replace(student, examples=answers)
    metric, alike_metric = (kind_of(one.task).main_metric for one in (student, alike))
    what = "made-up rows" if is_made_up and not student.labelled else "rows"
    kept = Kept(metric, student.digits, alike.metrics()[alike_metric], alike_metric, f"{len(rows):,} held-out {what}")
    if student.labelled:
        kept.teacher, kept.student = (one.metrics()[metric] for one in (teacher, student))
        kept.marks = teacher.mark(kept.teacher), student.mark(kept.student)
        kept.rows += f", {len(student.labelled):,} labelled" * (len(student.labelled) < len(rows))
        if {"threshold", "sureness_weights"} & {*student.task.fitted}:
            kept.rows += "; the student's threshold was fitted on them"
        if seen := int(teacher.seen_labelled.sum()):
            kept.rows += f"; the teacher was trained on {seen:,} of them, which flatters it"
        if student.task.min_precision:
            kept.rows += "".join(f"; {remark}" for remark in student.remarks(student.metrics()))
    return kept


def speed_up(student: Answerer, teacher: Answerer, by_task: Mapping[str, list[Row]]) -> float:
    """From texts to records. The two take turns, and each one's best lap counts."""

    def lap(answerer: Answerer) -> float:
        started = perf_counter()
        for name, rows in timed.items():
            texts, pairs = [text for text, _ in rows], [pair for _, pair in rows if pair is not None]
            answerer.records([answerer.model.tasks[name]], texts, pairs or None)
        return perf_counter() - started

    timed = {}
    for name, rows in by_task.items():
        characters = np.cumsum([len(text) + len(pair or "") for text, pair in rows])
        timed[name] = rows[: 1 + characters.searchsorted(_TIMED_CHARACTERS)]
    slow, fast = np.min([(lap(teacher), lap(student)) for _ in range(_TIMED_LAPS)], axis=0)
    return float(slow / fast)
