"""What a column's name says about it."""

import re
from collections.abc import Iterable

from ..modeling.errors import UsageError, listing, suggestion

# All names here are written as `name_key` gives them.
TEXT_PAIRS = [
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("text", "textpair"),
    ("question1", "question2"),
    ("premise", "hypothesis"),
    ("#1string", "#2string"),
    ("question", "sentence"),
    ("question", "passage"),
    ("question", "context"),
    ("query", "passage"),
    ("query", "document"),
]
SURE_TEXT_NAMES = {"text", "sentence"}
TEXT_NAMES = {name for pair in TEXT_PAIRS for name in pair} | {
    *("body", "comment", "commenttext", "content", "description", "headline", "input", "message"),
    *("review", "subject", "summary", "title", "tweet", "utterance"),
}
SURE_LABEL_NAMES = {"label", "labels", "goldlabel", "target", "class", "cats"}
SCORE_NAMES = {"score", "rating", "similarity", "stars", "price", "value", "grade"}
LABEL_NAMES = {
    *SURE_LABEL_NAMES,
    *SCORE_NAMES,
    *("category", "categories", "emotion", "emotions", "intent", "isduplicate", "priority", "quality"),
    *("sentiment", "tag", "tags", "topic", "topics", "type", "y"),
}
CONTEXT_NAMES = ("context", "passage", "paragraph", "document", "text")
ANSWER_NAMES = ("answers", "answer", "answertext", "answers.text", "answer.text")
START_NAMES = ("answer_start", "answers.answer_start", "answer.answer_start")
# In order of preference.
ID_NAMES = ("id", "idx", "uid", "uuid", "guid", "index")

_SEPARATORS = re.compile(r"[\s_\-\ufeff\u200b]+")
_ID_ENDING = re.compile(r"(?i:(^|[\W_])q?(id|no|nr|number)\d?\.?)$|[a-z](Id|ID)$")


def name_key(name: object) -> str:
    """What all spellings of one column name have in common."""
    return _SEPARATORS.sub("", str(name)).casefold()


def is_id_name(name: str) -> bool:
    return name_key(name) in ID_NAMES or bool(_ID_ENDING.search(name))


def is_label_name(name: str, task_name: str) -> bool:
    return name_key(name) in (*SURE_LABEL_NAMES, name_key(task_name))


def is_unnamed(name: str) -> bool:
    return name.startswith(("Unnamed: ", "__index_level_"))


def distinct_names(header: Iterable[object]) -> list[str]:
    """A header without stray spaces, and with a name of its own for each blank or repeated cell."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header):
        name = base = str(cell).replace("\ufeff", "").strip() or f"Unnamed: {position}"
        copy = 1
        while name in names:
            copy += 1
            name = f"{base} ({copy})"
        names[name] = None
    return list(names)


def matching_columns(name: object, columns: Iterable[str]) -> list[str]:
    """The columns that `name` could mean: the one spelt so, else those that differ only in case and spaces."""
    known = list(columns)
    found = [str(name)] if str(name) in known else [column for column in known if name_key(column) == name_key(name)]
    return found + [twin for column in found if (twin := f"{column} (2)") in known]


def find_column(name: object, columns: Iterable[str], place: str) -> str | None:
    found = matching_columns(name, columns)
    if len(found) > 1:
        raise UsageError(f"{place} has more than one column called {name!r}. Rename all but one of them.")
    return found[0] if found else None


def first_column(names: Iterable[str], columns: list[str], place: str) -> str | None:
    return next((found for name in names if (found := find_column(name, columns, place))), None)


def require_column(name: object, columns: list[str], place: str, option: str) -> str:
    found = find_column(name, columns, place)
    if found is None:
        hint = suggestion(name, columns)
        raise UsageError(
            f"{place} has no column {name!r}; it has {listing(column[:40] for column in columns)}. "
            + (f"{hint} " if hint.endswith("?") else "")
            + f"Correct {option}, or set column_names if the file has no header."
        )
    return found
