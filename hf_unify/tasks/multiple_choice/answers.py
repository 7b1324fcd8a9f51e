"""A multiple-choice file as questions with their right answers."""

from ...data.source import Source
from ...modeling.errors import UsageError
from ...modeling.kinds.multiple_choice import candidates_in
from ...modeling.task import Task
from ..prepare import prepare_tasks


def right_answers(path: str, cached_as: Source) -> list[tuple[str, str]]:
    source = Source(
        path, validation_fraction=0, cache_dir=cached_as.cache_dir, overwrite_cache=cached_as.overwrite_cache
    )
    try:
        [prepared] = prepare_tasks([(Task("answers_file", "multiple_choice"), source)], 0)
    except UsageError as error:
        raise UsageError(
            f"answers_file takes no keys, so give it the columns question, choices and label. {error}"
        ) from None
    rows = prepared.splits["train"][:]
    answers = (candidates_in(pair)[target] for pair, target in zip(rows["text_pair"], rows["target"], strict=True))
    return [(text, answer) for text, answer in zip(rows["text"], answers, strict=True) if answer.strip()]
