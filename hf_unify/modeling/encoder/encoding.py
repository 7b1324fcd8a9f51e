"""Running a stock encoder: without padding where it can, and padded where it cannot."""

import copy
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, AttentionMaskInterface, AutoModel, PreTrainedConfig, PreTrainedModel

from .packing import MASKED, Packing, window_bias
from .precision import to_device

# What a head reads: (rows, width) of the first token; (rows, 2, width) of it and the mean; or (rows, length, width).
Reads = Literal["first", "summary", "tokens"]

Encode = Callable[..., torch.Tensor]

# As many as 32 full rows of the default length have.
_TOKENS_KEPT = 8192
_TOKENS_A_PASS = 2048
# Only families with a parity test. Others may mix tokens outside attention, and would be silently wrong.
_PACKABLE = {"albert", "bert", "distilbert", "electra", "modernbert", "roberta", "xlm-roberta"}
# Other families are looked at when they are first met.
_COUNTS_FROM_PADDING = {family: "roberta" in family for family in _PACKABLE}
# The registry is global, and a checkpoint's copy of this module may be loaded beside the package's.
_ATTENTION = f"unpadded_{zlib.crc32(__name__.encode())}"


class Tokens(NamedTuple):
    """A padded batch, each tensor (rows, length). `host_mask` spares a device the trip to fetch `attention_mask`."""

    input_ids: torch.Tensor
    attention_mask: torch.Tensor
    token_type_ids: torch.Tensor | None = None
    host_mask: np.ndarray | None = None

    def mask_on_host(self) -> np.ndarray:
        return self.attention_mask.bool().cpu().numpy() if self.host_mask is None else self.host_mask

    def to(self, device: torch.device) -> "Tokens":
        return Tokens._make(to_device(part, device) if isinstance(part, torch.Tensor) else part for part in self)


def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    packing: Packing | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Three times (rows, heads, length, depth) to (rows, length, heads, depth)."""
    if packing is not None:
        qkv = torch.stack([part[0].transpose(0, 1).to(value.dtype) for part in (query, key, value)], dim=1)
        output = packing.attend(qkv, scaling, partial(F.dropout, p=dropout), dropout, sliding_window)
        return output.view(1, packing.size, query.shape[1], -1), None
    bias = attention_mask
    if bias is not None and bias.ndim == 2:
        bias = (bias[:, None, None, :] == 0).to(query.dtype) * MASKED
    if sliding_window:
        bias = window_bias(query.shape[2], sliding_window, query) + (0 if bias is None else bias)
    return F.scaled_dot_product_attention(query, key, value, bias, dropout, scale=scaling).transpose(1, 2), None


AttentionInterface.register(_ATTENTION, _attention)
# Without a mask function, transformers would drop the mask of a padded batch.
AttentionMaskInterface.register(_ATTENTION, lambda attention_mask=None, **_: attention_mask)


def allow_packing(encoder: PreTrainedModel) -> None:
    config = encoder.config
    if config.model_type in _PACKABLE and not getattr(config, "is_decoder", False):
        config._attn_implementation = _ATTENTION


def packs(encoder: PreTrainedModel) -> bool:
    return bool(encoder.config._attn_implementation == _ATTENTION)


def first_position(config: PreTrainedConfig) -> int:
    """RoBERTa and its kin count positions from the padding id on."""
    family = config.model_type
    if family not in _COUNTS_FROM_PADDING:
        with torch.device("meta"):
            parts = dict(AutoModel.from_config(copy.deepcopy(config), trust_remote_code=False).named_modules())
        _COUNTS_FROM_PADDING[family] = (
            getattr(parts.get("embeddings.position_embeddings"), "padding_idx", None) is not None
        )
    return config.pad_token_id + 1 if _COUNTS_FROM_PADDING[family] else 0


def encoder_inputs(config: PreTrainedConfig, tokens: Tokens) -> dict[str, torch.Tensor]:
    inputs = {"input_ids": tokens.input_ids}
    if getattr(config, "type_vocab_size", 0) > 1 and tokens.token_type_ids is not None:
        inputs["token_type_ids"] = tokens.token_type_ids
    return inputs


def encode(encoder: PreTrainedModel, tokens: Tokens, reads: Reads, focus: torch.Tensor | None = None) -> torch.Tensor:
    """What a head `reads` of each row. A summary's mean is over `focus` (rows, length), or else all real tokens."""
    mask = tokens.attention_mask
    # An export has a graph in its encoder's place.
    if hasattr(encoder, "run_graph"):
        return encoder.run_graph(tokens, reads, focus)
    inputs = encoder_inputs(encoder.config, tokens)
    if packs(encoder) and not (torch.compiler.is_exporting() or torch.jit.is_tracing()):
        packing = Packing(tokens.mask_on_host(), mask.device, first_only=reads == "first")
        hidden = encoder(
            **{name: packing.pack(padded) for name, padded in inputs.items()},
            position_ids=packing.positions + first_position(encoder.config),
            # Unread. Without a mask of four axes, transformers would wait for the device to look at the positions.
            attention_mask=mask.new_ones(1, 1, 1, 1),
            packing=packing,
        )[0][0]
        if reads == "first":
            # An encoder that acts on `first_only` has left the other tokens out already.
            return hidden[packing.first_index] if len(hidden) == packing.size else hidden
        hidden = packing.unpack(hidden)
    else:
        hidden = encoder(**inputs, attention_mask=mask)[0]
    return read(hidden, mask, reads, focus)


def encode_in_passes(
    encoder: PreTrainedModel, tokens: Tokens, reads: Reads, focus: torch.Tensor | None = None
) -> torch.Tensor:
    """`encode` for a training batch of any size. The backward pass works out a large one's activations again."""
    mask = tokens.mask_on_host()
    if mask.sum() <= (_TOKENS_KEPT if torch.is_grad_enabled() else _TOKENS_A_PASS):
        return encode(encoder, tokens, reads, focus)
    step, features = max(1, _TOKENS_A_PASS // mask.shape[1]), []
    for rows in (slice(begin, begin + step) for begin in range(0, len(mask), step)):
        part = Tokens._make(None if column is None else column[rows] for column in tokens)
        features.append(
            checkpoint(encode, encoder, part, reads, None if focus is None else focus[rows], use_reentrant=False)
        )
    return torch.cat(features)


@contextmanager
def without_dropout(model: torch.nn.Module) -> Iterator[None]:
    # cuDNN gives an LSTM no gradient outside training.
    modules = [module for module in model.modules() if module.training and not isinstance(module, torch.nn.RNNBase)]
    for module in modules:
        module.training = False
    try:
        yield
    finally:
        for module in modules:
            module.training = True


def read(hidden: torch.Tensor, mask: torch.Tensor, reads: Reads, focus: torch.Tensor | None = None) -> torch.Tensor:
    if reads == "tokens":
        return hidden
    first = hidden[torch.arange(hidden.shape[0], device=hidden.device), mask.long().argmax(1)]
    if reads == "first":
        return first
    weights = (mask if focus is None else focus).to(hidden.dtype)[..., None]
    return torch.stack([first, (hidden * weights).sum(1) / weights.sum(1).clamp(min=1)], dim=1)
