"""DeBERTa-v3 on a CPU without padding, through the BERT family's leaner layers.

The stock layers score each token against all 512 relative positions. These use only the distances that a text has.
"""

from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch.nn import functional as F
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from .bert_layers import AFTER_ATTENTION, FusedForward, Layer
from .packing import Packing

_PLAIN_INPUTS = {"input_ids", "attention_mask", "token_type_ids"}
_PROJECTIONS = attrgetter("query_proj", "key_proj", "value_proj", "attention_head_size")
_AFTER_ATTENTION = attrgetter(*AFTER_ATTENTION)


def _parts(layer: Any) -> tuple[Any, ...]:
    attention = layer.attention.self
    # A score is the sum of three products.
    scale = (3 * attention.attention_head_size) ** -0.5
    return *_PROJECTIONS(attention), scale, attention.dropout, *_AFTER_ATTENTION(layer)


def _is_plain_padding(mask: torch.Tensor) -> bool:
    """Each row has one run of tokens. A gap would count in the distances."""
    return mask.ndim == 2 and mask.is_cpu and bool(((F.pad(mask.long(), (1, 0)).diff() > 0).sum(1) == 1).all())


def _by_position(scores: torch.Tensor) -> torch.Tensor:
    """(..., length, 2 * length), whose columns are offsets from 1 - length on, to (..., length, length)."""
    length = scores.shape[-2]
    return scores.flatten(-2)[..., length - 1 : -1].unflatten(-1, (length, -1))[..., :length]


def _position_scores(for_queries: torch.Tensor, for_keys: torch.Tensor, query: Any, key: Any) -> torch.Tensor:
    """Tables (heads, offsets, depth) and tokens (rows, heads, length, depth) to (rows, heads, length, length)."""
    middle, length = for_queries.shape[1] // 2, query.shape[2]
    near = slice(middle - length, middle + length)
    return _by_position(query @ for_queries[:, near].mT) + _by_position(key @ for_keys[:, near].mT).mT


class DebertaForward(FusedForward):
    """Stands in for the whole encoder's `forward`, since that passes no `packing` on to its layers."""

    def __init__(self, encoder: PreTrainedModel) -> None:
        super().__init__(encoder.encoder, _parts)
        self.encoder: Any = encoder

    @staticmethod
    def suits(encoder: Any) -> bool:
        attention = encoder.encoder.layer[0].attention.self
        is_v3 = attention.relative_attention and attention.share_att_key and encoder.encoder.conv is None
        return bool(is_v3 and set(attention.pos_att_type) == {"c2p", "p2c"} and "forward" not in vars(encoder))

    def __call__(self, *args: Any, **inputs: Any) -> Any:
        config, mask, (layers, dtype) = self.encoder.config, inputs.get("attention_mask"), self.layers_for("cpu")
        wants_more = args or inputs.keys() - _PLAIN_INPUTS or config.output_hidden_states or config.output_attentions
        is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
        if not layers or wants_more or is_traced or mask is None or not _is_plain_padding(mask):
            return type(self.encoder).forward(self.encoder, *args, **inputs)
        packing = Packing(mask.bool().numpy(), mask.device)
        embedded = self.encoder.embeddings(inputs["input_ids"], inputs.get("token_type_ids"))
        hidden, (distances, by_offset) = embedded.flatten(0, 1)[packing.token_index], self._distances(packing.longest)
        with torch.autocast("cpu", enabled=False):
            for layer, module in zip(layers, self.stack.layer, strict=True):
                tables = self._tables(layer, module.attention.self.pos_dropout(distances).to(dtype), by_offset)
                hidden = self.run(layer, hidden, packing, dtype, position_scores=partial(_position_scores, *tables))
        return BaseModelOutput(last_hidden_state=packing.unpack(hidden))

    def _distances(self, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The embeddings in use. And which of them a query (0) and a key (1) meet at each offset: (2, 2 * length)."""
        embeddings = self.stack.get_rel_embedding()
        # From the first of these tokens, the distances are 0, -1, -2, ...
        behind = self.stack.get_rel_pos(torch.empty(length + 1, 0), torch.empty(1, 0))[0, 0]
        buckets = torch.cat([-behind[1:length].flip(0), behind])
        rows = (torch.stack([buckets, -buckets]) + len(embeddings) // 2).clamp(0, len(embeddings) - 1)
        used, by_offset = rows.unique(return_inverse=True)
        return embeddings[used], by_offset

    def _tables(self, layer: Layer, distances: torch.Tensor, by_offset: torch.Tensor) -> list[torch.Tensor]:
        """The distances as keys, for the tokens' queries, and as queries, for their keys."""
        return [
            (self.project(distances, linear) * layer.scale)[rows].unflatten(1, (-1, layer.depth)).transpose(0, 1)
            for linear, rows in zip((layer.key, layer.query), by_offset, strict=True)
        ]
