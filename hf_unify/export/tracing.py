"""Tracing an encoder into a graph."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from transformers import PreTrainedModel

from ..inference.exported_encoder import graph_inputs
from ..modeling.encoder.bert_layers import FusedForward, fuse_layers
from ..modeling.encoder.encoding import Tokens, encoder_inputs, first_position, packs
from ..modeling.encoder.packing import MASKED, window_bias


class TracedPacking:
    """What the encoder asks of a `Packing`, in tensor operations that can be traced. Only attention sees padding."""

    # The last layer runs only at `first_index`, which here may be any tokens.
    first_only = True

    def __init__(self, mask: torch.Tensor, real: torch.Tensor, read: torch.Tensor, heads: int) -> None:
        self.real, self.first_index, self.size = real, read, real.shape[0]
        self.positions = self.pack(mask.cumsum(1) - 1)
        # Lookups move each head's share of a token to (heads * rows, length) and back, far faster than transposes.
        head, tokens = torch.arange(heads), (mask.flatten().cumsum(0) - 1).clamp(min=0).view_as(mask)
        self.there = [(tokens * 3 * heads + part * heads + head[:, None, None]).flatten(0, 1) for part in range(3)]
        self.back = real[:, None] + head * mask.numel()
        self.bias = ((1 - mask.float()) * MASKED).repeat(heads, 1)[:, None]

    def pack(self, padded: torch.Tensor) -> torch.Tensor:
        return padded.flatten().index_select(0, self.real)[None]

    def attend(self, qkv: torch.Tensor, scale: float, _: Any, __: float, window: int | None = None) -> torch.Tensor:
        query, key, value = (F.embedding(places, qkv.reshape(-1, qkv.shape[3])) for places in self.there)
        bias = self.bias + window_bias(query.shape[1], window, qkv) if window else self.bias
        # The scale comes last so that it shares the bias's pass.
        output = torch.bmm(((torch.bmm(query, key.mT) + bias) * scale).softmax(-1), value)
        return F.embedding(self.back, output.flatten(0, 1)).flatten(1)


class EncoderGraph(nn.Module):
    """An encoder that takes `graph_inputs`, and gives the (read, width) features."""

    def __init__(self, encoder: PreTrainedModel) -> None:
        super().__init__()
        self.encoder = encoder
        fuse_layers(encoder)
        self.skips_unread = any(isinstance(part.forward, FusedForward) for part in encoder.children())

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        token_type_ids: torch.Tensor,
        real: torch.Tensor,
        read: torch.Tensor,
    ) -> dict[str, torch.Tensor]:
        inputs = encoder_inputs(self.encoder.config, Tokens(input_ids, attention_mask, token_type_ids))
        if not packs(self.encoder):
            hidden = self.encoder(**inputs, attention_mask=attention_mask)[0]
            return {"features": hidden.flatten(0, 1).index_select(0, real.index_select(0, read))}
        packing = TracedPacking(attention_mask, real, read, self.encoder.config.num_attention_heads)
        hidden = self.encoder(
            **{name: packing.pack(padded) for name, padded in inputs.items()},
            position_ids=packing.positions + first_position(self.encoder.config),
            packing=packing,
        )[0][0]
        return {"features": hidden if self.skips_unread else hidden.index_select(0, read)}


def trace(encoder: PreTrainedModel) -> Any:
    """The encoder as an `openvino.Model`, for any number of rows of any length."""
    from transformers.exporters import OpenVINOConfig, OpenVINOExporter

    # No two of the sizes are equal and none is 1, or tracing would take that for a rule.
    mask = torch.arange(8) < torch.tensor([[8], [5]])
    sample = graph_inputs(Tokens(mask.long(), mask.long()), first_only=False)
    sample["read"] = np.arange(3)
    shapes = {name: [torch.export.Dim.DYNAMIC] * part.ndim for name, part in sample.items()}
    config = OpenVINOConfig(dynamic_shapes=shapes, stateful=False)
    inputs = {name: torch.tensor(part) for name, part in sample.items()}
    # torch warns of its own deprecated calls, which no user can act on.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return OpenVINOExporter().export(EncoderGraph(encoder).eval(), inputs, config).program
