"""An encoder that can read the training texts."""

import logging
from collections.abc import Iterable

from datasets import Dataset
from transformers import PreTrainedTokenizerBase

from ...modeling.errors import UsageError
from ...modeling.loading import load_tokenizer
from ...modeling.text.featurizer import Featurizer
from ..training_args import MULTILINGUAL_ENCODER, UnifyTrainingArguments

logger = logging.getLogger(__name__)

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 500, 1000
# Past this share of unknown tokens, an encoder cannot read a text.
_UNREADABLE = 0.1
# Everyday English takes fewer tokens than this for each word, and other languages take more.
_TOKENS_A_WORD = 1.3
# The multilingual vocabulary saves this much on other languages, but not on English jargon or slang.
_FEWER_TOKENS = 0.85


def sample_words(examples: Dataset) -> list[str]:
    """Words from all over the rows. Numbers, addresses and emoji say nothing of the language, and are left out."""
    rows = examples[:: max(1, len(examples) // _SAMPLE_ROWS)]
    texts = (text[:_SAMPLE_CHARACTERS] for name in ("text", "text_pair") for text in rows.get(name, ()))
    words = (word.strip(".,;:!?\"'()") for text in texts for word in text.lower().split())
    return [word for word in words if word[:1].isalpha() and (word.isalpha() or not word.isascii())]


def _token_counts(tokenizer: PreTrainedTokenizerBase, words: list[str]) -> tuple[int, float]:
    """How many tokens the words become, and the share of those that is unknown."""
    [ids] = Featurizer(tokenizer).token_ids([" ".join(words)])
    return len(ids), ids.count(tokenizer.unk_token_id) / max(1, len(ids))


def suits_multilingual(
    english: PreTrainedTokenizerBase, samples: Iterable[list[str]], args: UnifyTrainingArguments
) -> bool:
    """Whether some task's words are not English. Only then is the other vocabulary fetched."""
    counts = [(words, *_token_counts(english, words)) for words in samples]
    if any(unknown > _UNREADABLE for _, _, unknown in counts):
        return True
    doubtful = [(words, tokens) for words, tokens, _ in counts if tokens > _TOKENS_A_WORD * len(words)]
    try:
        other = load_tokenizer(MULTILINGUAL_ENCODER, args.hub_options) if doubtful else None
    except UsageError as error:
        logger.warning("The texts may not be English, and the multilingual encoder is out of reach. %s", error)
        return False
    return other is not None and any(_token_counts(other, words)[0] < _FEWER_TOKENS * own for words, own in doubtful)


def require_readable(tokenizer: PreTrainedTokenizerBase, samples: dict[str, list[str]], encoder: str) -> None:
    for task, words in samples.items():
        if (unknown := _token_counts(tokenizer, words)[1]) > _UNREADABLE:
            other = "FacebookAI/xlm-roberta-base" if encoder == MULTILINGUAL_ENCODER else MULTILINGUAL_ENCODER
            raise UsageError(
                f"{encoder} cannot read the texts of task {task!r}: {unknown:.0%} of their tokens are "
                f"{tokenizer.unk_token}. Set model_name_or_path to an encoder for their language, such as {other}. "
                "To train this one all the same, pass --allow_unknown_tokens."
            )
