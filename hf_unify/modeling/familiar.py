"""Whether the shared layout's head has learnt anything about a question.

Its learnt score is fitted to the questions that it was trained on. For any other that score is noise, and far louder
than the cosine, which is then used alone.
"""

from collections.abc import Callable, Sequence

import torch

from .heads.sentence import meanings
from .kinds.cells import label_key
from .kinds.table import kind_of
from .questions import QuestionsOf, question_texts
from .task import Task

# Two wordings of one question have at least about this cosine.
_SAME_QUESTION = 0.7


def is_familiar(task: Task, reads_pairs: bool, trained: Sequence[Task], encode: Callable[[Task], torch.Tensor]) -> bool:
    """`encode` gives the summaries of a task's questions.

    All of a task's labels go one way, since a learnt score means nothing beside a cosine.
    """
    if reads_pairs and any(kind_of(known).takes_pairs for known in trained):
        # The cosine cannot tell how two texts relate.
        return True
    alike = [known for known in trained if kind_of(known).has_label_outputs == kind_of(task).has_label_outputs]
    if kind_of(task).has_label_outputs:
        labels = set(map(label_key, task.labels or []))
        return any(labels <= set(map(label_key, known.labels or [])) for known in alike)
    if any(question_texts(task) == question_texts(known, at) for known in alike for at in range(len(known.phrasings))):
        return True
    known_meanings = meanings(encode(QuestionsOf("trained", tasks=alike))) if alike else None
    return known_meanings is not None and bool((known_meanings @ meanings(encode(task)).T).max() >= _SAME_QUESTION)
