"""A multiple-choice file as questions with their right answers."""

from ...data.source import Source
from ...modeling.kinds.multiple_choice import candidates_in
from ...modeling.task import Task
from ..prepare import prepare_tasks


def right_answers(path: str) -> list[tuple[str, str]]:
    [prepared] = prepare_tasks([(Task("answers_file", "multiple_choice"), Source(path, validation_fraction=0))], 0)
    rows = prepared.splits["train"][:]
    answers = (candidates_in(pair)[target] for pair, target in zip(rows["text_pair"], rows["target"], strict=True))
    return [(text, answer) for text, answer in zip(rows["text"], answers, strict=True) if answer.strip()]
