"""Checks on a loaded model, so that one which would give wrong answers is refused, whatever its name."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from .encoder.encoding import encode
from .errors import UsageError, first_line
from .text.featurizer import Featurizer

PROBE = ("Where does the ferry stop?", "The ferry leaves at seven and stops at Skagen twice, and it was very good.")


@contextmanager
def probing(model: nn.Module) -> Iterator[None]:
    was_training = model.training
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        model.train(was_training)


def require_finite(model: nn.Module, name: str) -> None:
    for key, weight in model.named_parameters():
        if not weight.is_meta and not weight.detach().sum(dtype=torch.float32).isfinite():
            raise UsageError(
                f"The weights {key!r} of {name} hold NaN or infinity. Use an earlier copy, or train again."
            )


def vocabulary_checksum(tokenizer: PreTrainedTokenizerBase) -> str:
    """Of a sample of the tokens that it came with, so that tokens which are added later change nothing."""
    ids = range(0, tokenizer.vocab_size, max(1, tokenizer.vocab_size // 1000))
    return sha256(repr(tokenizer.convert_ids_to_tokens(list(ids))).encode()).hexdigest()[:16]


def require_own_tokenizer(tokenizer: PreTrainedTokenizerBase, config: Any, name: str) -> None:
    """`config` is one of ours. Where it has no checksum, only the sizes can tell."""
    rows, checksum = getattr(config.encoder_config, "vocab_size", tokenizer.vocab_size), config.vocabulary_checksum
    fits = checksum == vocabulary_checksum(tokenizer) if checksum else rows / 2 < len(tokenizer)
    if not fits or tokenizer.vocab_size > rows:
        raise UsageError(f"The tokenizer of {name} is another model's. Put back the one that the model came with.")


def require_reading(encoder: PreTrainedModel, featurizer: Featurizer, reads_first_token: bool) -> None:
    """In a decoder such as Llama, the first token sees nothing of the text after it."""
    family = encoder.config.model_type
    sequences = featurizer.sequences(featurizer.rows(PROBE, None, 12), 12)
    try:
        with probing(encoder):
            first, second = encode(encoder, featurizer.pad(sequences).to(encoder.device), "first").float()
    # An encoder for other inputs than text may fail in any way.
    except Exception as error:
        raise UsageError(f"A {family} model cannot be run as a text encoder: {first_line(error)}") from error
    if reads_first_token and sequences[0] != sequences[1] and (first - second).norm() <= 1e-6 * first.norm():
        raise UsageError(
            f"The first token of a {family} model does not see the text, so every text would get the same answer. "
            "Choose an encoder, or set pooling: mean."
        )
