"""How well one answer matches its gold answers, by the rules of SQuAD 2.0 (Rajpurkar, Jia and Liang 2018)."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence

_DROP_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")

# Han and kana, which are written without spaces. Korean has spaces, so its words need no splitting.
_CJK_CHARACTER = re.compile(
    "[\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U000323af]"
)
# Not curly quotes or dashes: English has those too, and the official script keeps them.
_CJK_PUNCTUATION = re.compile("[\u3001-\u3003\u3008-\u301f\u30fb\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65]")

_MIN_CJK_SHARE_OF_CHARACTERS = 0.2
_MIN_CJK_SHARE_OF_TEXTS = 0.05


def has_cjk(texts: Iterable[str]) -> bool:
    """Whether enough of the texts are Chinese or Japanese to score by character.

    A few quoted names do not count: English SQuAD has some, and must keep its official scores.
    """
    is_cjk = [
        not text.isascii() and len(_CJK_CHARACTER.findall(text)) >= _MIN_CJK_SHARE_OF_CHARACTERS * len(text)
        for text in texts
        if text
    ]
    return any(is_cjk) and sum(is_cjk) >= _MIN_CJK_SHARE_OF_TEXTS * len(is_cjk)


def answer_tokens(text: str, characters: bool) -> list[str]:
    """Lower-case words, less punctuation and articles. With `characters`, each Han or kana character is a word."""
    text = _ARTICLE.sub(" ", text.lower().translate(_DROP_PUNCTUATION))
    if characters:
        text = _CJK_CHARACTER.sub(r" \g<0> ", _CJK_PUNCTUATION.sub("", text))
    return text.split()


def exact_and_f1(prediction: str, golds: Sequence[str], characters: bool) -> tuple[float, float]:
    """The best exact match and the best token F1 over `golds`, from 0 to 1. No golds means that no answer is right."""
    predicted = answer_tokens(prediction, characters)
    accepted = [tokens for gold in set(golds) if (tokens := answer_tokens(gold, characters))] or [[]]
    if predicted in accepted:
        return 1.0, 1.0
    if not predicted:
        return 0.0, 0.0
    counts = Counter(predicted)
    return 0.0, max(2 * (counts & Counter(gold)).total() / (len(predicted) + len(gold)) for gold in accepted)
