"""Which questions the shared layout's head has learnt anything about.

Its learnt score is fitted to the questions that it was trained on. For any other that score is noise, and far louder
than the cosine, which is then used alone.
"""

from collections.abc import Callable, Sequence

import torch

from .heads.sentence import meanings
from .kinds.cells import label_key
from .kinds.sentence.single_label import SingleLabelKind
from .kinds.table import kind_of, sentence_kind_of
from .questions import QuestionsOf, question_texts
from .task import Task

# Two wordings of one question have at least about this cosine.
_SAME_QUESTION = 0.7


def lone_questions(trained: Sequence[Task]) -> list[QuestionsOf]:
    """The questions that have no labels, as one task, or as none."""
    lone = [task for task in trained if not kind_of(task).has_label_outputs]
    return [QuestionsOf("lone", tasks=lone)] if lone else []


def familiar_questions(
    task: Task, reads_pairs: bool, trained: Sequence[Task], encode: Callable[[Task], torch.Tensor]
) -> list[bool]:
    """A truth for each of the task's questions. `encode` gives the summaries of a task's questions."""
    kind = sentence_kind_of(task)
    if reads_pairs and any(kind_of(known).takes_pairs for known in trained):
        # The cosine cannot tell how two texts relate.
        return [True] * kind.width
    if not kind.has_label_outputs:
        return [any(_is_among(task, known, encode) for known in lone_questions(trained))]
    labels = list(map(label_key, kind.labels))
    by_task = [set(map(label_key, known.labels or [])) for known in trained if kind_of(known).has_label_outputs]
    if isinstance(kind, SingleLabelKind):
        # These labels compete, and a learnt score means nothing beside a cosine.
        return [any(known.issuperset(labels) for known in by_task)] * kind.width
    return [any(label in known for known in by_task) for label in labels]


def _is_among(task: Task, lone: QuestionsOf, encode: Callable[[Task], torch.Tensor]) -> bool:
    wordings = {question_texts(known, at) for known in lone.tasks for at in range(len(known.phrasings))}
    if question_texts(task) in wordings:
        return True
    return bool((meanings(encode(lone)) @ meanings(encode(task)).T).max() >= _SAME_QUESTION)
