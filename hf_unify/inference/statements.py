"""A question in the form that an NLI model was trained on, which is a statement."""

import re

_BE = "is|are|was|were"
# The first that fits is used.
_REWORDINGS = (
    (rf"how (\S+) ({_BE}) (.+)", r"\3 \2 \1"),
    (rf"({_BE}) (it|they|he|she|there) (.+)", r"\2 \1 \3"),
    # Only a parser could tell where any other subject ends. An NLI model hardly misses the verb.
    (rf"(?:{_BE}|do|does|did) (.+)", r"\1"),
)
_QUESTION_MARKS = "?？؟"


def as_statement(question: str) -> str:
    """A wording that no rule fits, as in another language, gets only its full stop. A statement stays as it is."""
    words = question.strip().rstrip(_QUESTION_MARKS)
    if words == question.strip():
        return question
    words = words.lstrip("¿").rstrip()
    lowered = words[:1].lower() + words[1:]
    for pattern, template in _REWORDINGS:
        if fit := re.fullmatch(pattern, lowered):
            statement = fit.expand(template)
            return f"{statement[0].upper()}{statement[1:]}."
    return f"{words}."
