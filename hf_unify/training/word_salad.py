"""Made-up texts of common words. They reach what the encoder knows beyond a task's own few texts."""

from collections.abc import Iterable

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from ..modeling.answering import Answerer

_LENGTHS = (3, 12)
FEWEST_SAMPLED, _LONGEST = 300, 32


def common_words(tokenizer: PreTrainedTokenizerBase) -> np.ndarray:
    """Their ids. A vocabulary lists its commonest words first."""
    tokens = tokenizer.convert_ids_to_tokens(range(tokenizer.vocab_size // 3))
    words = [at for at, token in enumerate(tokens) if (word := str(token).lstrip("▁")).isalpha() and len(word) > 2]
    return np.array(words or [tokenizer.vocab_size // 2])


def word_salad(words: np.ndarray, count: int, random: np.random.Generator) -> list[list[int]]:
    """`count` texts as token ids. The earlier of the `words` come more often."""
    ranks = (random.random(random.integers(*_LENGTHS)) ** 2 * len(words) for _ in range(count))
    return [words[own.astype(int)].tolist() for own in ranks]


def sampled_features(answerer: Answerer, count: int = FEWEST_SAMPLED, others: Iterable[list[int]] = ()) -> torch.Tensor:
    """(tokens, width) of `count` made-up texts, which are always the same, and of the starts of the `others`."""
    model = answerer.model
    texts = [*word_salad(common_words(model.tokenizer), count, np.random.default_rng(0)), *others]
    sequences = [model.featurizer.join(None, ids, None, _LONGEST) for ids in texts]
    return torch.cat(answerer.token_features(sequences)).to(model.device)
