"""Tracing an encoder into an ONNX graph, which both runtimes read."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from transformers import PreTrainedModel

from ..inference.exported_encoder import PLACES, graph_inputs
from ..modeling.encoder.bert_layers import FusedForward
from ..modeling.encoder.encoding import Tokens, encoder_inputs, first_position, packs
from ..modeling.encoder.fusing import fuse_layers
from ..modeling.encoder.packing import MASKED, window_bias
from ..modeling.errors import UsageError, first_line
from .operators import OPSET, extra_operators

PADDED = ("rows", "length")
# The names of each tensor's axes of any size.
Axes = Mapping[str, tuple[str, ...]]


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
        output = torch.bmm(((torch.bmm(query, key.transpose(1, 2)) + bias) * scale).softmax(-1), value)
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
    ) -> torch.Tensor:
        inputs = encoder_inputs(self.encoder.config, Tokens(input_ids, attention_mask, token_type_ids))
        if not packs(self.encoder):
            hidden = self.encoder(**inputs, attention_mask=attention_mask)[0]
            return hidden.flatten(0, 1).index_select(0, real.index_select(0, read))
        packing = TracedPacking(attention_mask, real, read, self.encoder.config.num_attention_heads)
        hidden = self.encoder(
            **{name: packing.pack(padded) for name, padded in inputs.items()},
            position_ids=packing.positions + first_position(self.encoder.config),
            packing=packing,
        )[0][0]
        return hidden if self.skips_unread else hidden.index_select(0, read)


@contextmanager
def refusing(what: str) -> Iterator[None]:
    try:
        yield
    # Tracing, converting and compiling each have errors of their own.
    except Exception as error:
        raise UsageError(f"{what}. {type(error).__name__}: {first_line(error)}") from error


def require_close(found: torch.Tensor, expected: torch.Tensor) -> None:
    """Code that branches on its input's shape traces without complaint, and is then wrong at other shapes."""
    if found.shape != expected.shape or not torch.allclose(found, expected, rtol=1e-3, atol=1e-3):
        raise ValueError("the graph gives other values than the model does.")


def sample_mask(length: int = 8) -> torch.Tensor:
    """No two of its sizes are equal and none is 1, or tracing might take that for a rule."""
    return (torch.arange(length) < torch.tensor([[length], [5]])).long()


def trace(module: nn.Module, sample: dict[str, torch.Tensor], inputs: Axes, outputs: Axes, path: Path) -> None:
    """Writes the graph without the inputs that it does not use. Weights past 2 GB go into files beside it."""
    # The warnings are about torch's own deprecated calls, and about branches on shapes, which the export checks for.
    with warnings.catch_warnings(action="ignore"), extra_operators(), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(sample[name] for name in inputs),
            str(path),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: dict(enumerate(axes)) for name, axes in {**inputs, **outputs}.items()},
            opset_version=OPSET,
            dynamo=False,
        )


def trace_encoder(encoder: PreTrainedModel, path: Path) -> None:
    """For any number of rows of any length."""
    sample = graph_inputs(Tokens(sample_mask(), sample_mask()), first_only=False) | {"read": np.arange(3)}
    inputs = dict.fromkeys(sample, PADDED) | PLACES
    tensors = {name: torch.tensor(part) for name, part in sample.items()}
    trace(EncoderGraph(encoder), tensors, inputs, {"features": ("tokens_read",)}, path)
