"""Sliding windows over a context, with the tokens that hold each answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import UsageError
from ...task import Task
from ...text.featurizer import Featurizer, TokenRows

DEFAULT_STRIDE = 128
WINDOW_COLUMNS = ("example", "text_ids", "pair_ids", "starts", "ends", "length", "target", "shortened", "lost")


def _answer_tokens(answer: dict[str, Any], starts: np.ndarray, ends: np.ndarray) -> tuple[int, int] | None:
    text = answer["text"]
    begin, end = answer["start"] + len(text) - len(text.lstrip()), answer["start"] + len(text.rstrip())
    inside = np.flatnonzero((ends > begin) & (starts < end))
    return (int(inside[0]), int(inside[-1])) if answer["start"] >= 0 and len(inside) else None


def make_windows(
    featurizer: Featurizer,
    task: Task,
    max_length: int,
    questions: Sequence[str],
    contexts: Sequence[str],
    answers: Sequence[list[dict[str, Any]] | None] | None = None,
) -> TokenRows:
    """One row or more for each question.

    `example` numbers the question; `starts` and `ends` are the characters of the window's context tokens; `target` is
    the first answer's first and last token, or [CLS] where the window does not hold all of it. `shortened` marks a
    question that was cut, and `lost` one whose answer fits no window.
    """
    room_for_both = max_length - featurizer.special_count(2)
    if room_for_both < 2:
        raise UsageError(f"max_seq_length {max_length} leaves no room for a question and its context. Raise it.")
    longest_question = min(task.max_question_length or room_for_both, room_for_both // 2)

    distinct = list(dict.fromkeys(contexts))
    tokenized = {
        context: (featurizer.ids_of(encoding), np.array(encoding.offsets, dtype=np.int32).reshape(-1, 2).T.copy())
        for context, encoding in zip(distinct, featurizer.encodings(distinct, offsets=True), strict=True)
    }
    windows = []
    for at, whole_question in enumerate(featurizer.token_ids([question.strip() for question in questions])):
        question = whole_question[:longest_question]
        ids, (starts, ends) = tokenized[contexts[at]]
        room = room_for_both - len(question)
        overlap = min(DEFAULT_STRIDE, room // 2) if task.doc_stride is None else min(task.doc_stride, room * 3 // 4)
        given = (answers[at] if answers else None) or []
        span = _answer_tokens(given[0], starts, ends) if given else None
        begins = range(0, max(1, len(ids) - overlap), room - overlap)
        holders = [begin for begin in begins if span and begin <= span[0] and span[1] < begin + room]
        lead = featurizer.second_start(question)
        for begin in begins:
            part = slice(begin, begin + room)
            target = [lead + token - begin for token in span] if span and begin in holders else [0, 0]
            length = lead + len(ids[part]) + len(featurizer.closing)
            flags = (len(question) < len(whole_question), bool(given) and not holders)
            windows.append((at, question, ids[part], starts[part], ends[part], length, target, *flags))
    return {name: [window[column] for window in windows] for column, name in enumerate(WINDOW_COLUMNS)}
