"""A leaner pass through the layers of the BERT family, on the stock modules' own weights.

It makes one projection for queries, keys and values; runs the last layer only where a head reads; and, when
predicting, keeps the weights cast and laid out as the CPU's kernels want them.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional as F
from transformers import PreTrainedModel
from transformers.activations import GELUActivation
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from .packing import FEW_TOKENS, MASKED, Packing
from .precision import has_onednn_bf16, to_device

# The passes that weights are laid out for.
_USUAL_ROWS = {torch.float32: FEW_TOKENS, torch.bfloat16: 512}


class Layer(NamedTuple):
    query: Any
    key: Any
    value: Any
    depth: int
    scale: float
    attention_dropout: Any
    merge: Any
    merge_norm: Any
    up: Any
    activation: Any
    down: Any
    down_dropout: Any
    down_norm: Any
    merge_dropout: Any = None

    @property
    def projections(self) -> tuple[Any, ...]:
        return self.query, self.key, self.value, self.merge, self.up, self.down


AFTER_ATTENTION = (
    *("attention.output.dense", "attention.output.LayerNorm", "intermediate.dense", "intermediate.intermediate_act_fn"),
    *("output.dense", "output.dropout", "output.LayerNorm", "attention.output.dropout"),
)
_BERT = attrgetter(
    *("attention.self.query", "attention.self.key", "attention.self.value"),
    *("attention.self.attention_head_size", "attention.self.scaling", "attention.self.dropout"),
    *AFTER_ATTENTION,
)
_DISTILBERT = attrgetter(
    *("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    *("attention.attention_head_size", "attention.scaling", "attention.dropout"),
    *("attention.out_lin", "sa_layer_norm", "ffn.lin1", "ffn.activation"),
    *("ffn.lin2", "ffn.dropout", "output_layer_norm"),
)
# The attribute that holds the stack of layers, and the way to a layer's parts.
FAMILIES = dict.fromkeys(("bert", "electra", "roberta", "xlm-roberta"), ("encoder", _BERT)) | {
    "distilbert": ("transformer", _DISTILBERT)
}


def _is_plain(linear: nn.Module) -> bool:
    """Not LoRA's or a quantizer's, and with no hook by which a `device_map` fetches its weights."""
    return type(linear) is nn.Linear and "_hf_hook" not in vars(linear)


def _joined(parts: Sequence[torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
    return parts[0].to(dtype) if len(parts) == 1 else torch.cat([part.to(dtype) for part in parts])


def _gains_from_layout(rows: torch.Tensor) -> bool:
    """With few rows, MKL's fp32 product spends most of its time laying out the weights, and does that on one core."""
    if torch.is_grad_enabled() or rows.device.type != "cpu" or torch.jit.is_tracing():
        return False
    if rows.dtype == torch.float32:
        return len(rows) <= FEW_TOKENS and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return rows.dtype == torch.bfloat16 and has_onednn_bf16()


def _attend_from_first(layer: Layer, hidden: torch.Tensor, packing: Packing) -> torch.Tensor:
    """What each sequence's first token gets from attention: (tokens, width) to (sequences, width).

    With one query to a sequence, no token needs a key or a value. The query goes back through the keys' weights, and
    the values' weights are applied to the tokens' weighted sum.
    """
    tokens, by_head = packing.unpack(hidden), (-1, layer.depth)
    queries = (layer.query(hidden[packing.first_index]) * layer.scale).unflatten(1, by_head)
    probes = torch.einsum("shd,hdw->shw", queries, layer.key.weight.unflatten(0, by_head))
    # The softmax cancels these. They are here so that every weight gets a gradient, as several ranks expect.
    offsets = (queries * layer.key.bias.view(by_head)).sum(2, keepdim=True)
    padding = to_device(~packing.mask, hidden.device)[:, None]
    shares = layer.attention_dropout((probes @ tokens.mT + offsets).masked_fill(padding, MASKED).softmax(2))
    values = torch.einsum("shw,hdw->shd", shares @ tokens, layer.value.weight.unflatten(0, by_head))
    return (values + shares.sum(2, keepdim=True) * layer.value.bias.view(by_head)).flatten(1)


class FusedForward:
    """Stands in for the `forward` of a stack of layers. What it cannot run exactly, it leaves to the stock one."""

    def __init__(self, stack: Any, parts: Callable[[nn.Module], tuple[Any, ...]]) -> None:
        self.stack, self.parts = stack, parts
        # Fails now if a part is missing.
        parts(stack.layer[0])
        self.kept: dict[tuple[Sequence[nn.Module], torch.dtype], tuple[Any, torch.Tensor, torch.Tensor]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"kept": {}}

    def layers_for(self, device: str) -> tuple[list[Layer], torch.dtype]:
        """The layers, or none if the stock ones must run; and the precision of their products."""
        if torch.is_grad_enabled():
            # A fused optimizer changes weights without a trace in their versions.
            self.kept.clear()
        layers = [Layer(*self.parts(layer)) for layer in self.stack.layer]
        adapted = not all(_is_plain(linear) for layer in layers for linear in layer.projections)
        recomputes = self.stack.training and any(layer.gradient_checkpointing for layer in self.stack.layer)
        stored = layers[0].merge_norm.weight.dtype
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else stored
        return [] if adapted or recomputes or stored not in (dtype, torch.float32) else layers, dtype

    def __call__(self, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        packing, device = kwargs.get("packing"), hidden_states.device.type
        layers, dtype = self.layers_for(device)
        if packing is None or not layers:
            return type(self.stack).forward(self.stack, hidden_states, *args, **kwargs)
        # CUDA's autocast hands over fp32, also to weights in half precision.
        hidden = hidden_states[0].to(layers[0].merge_norm.weight.dtype)
        with torch.autocast(device, enabled=False):
            for layer in layers:
                hidden = self.run(layer, hidden, packing, dtype, packing.first_only and layer is layers[-1])
        return BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=hidden[None])

    def run(
        self,
        layer: Layer,
        hidden: torch.Tensor,
        packing: Packing,
        dtype: torch.dtype,
        first_only: bool = False,
        **attention: Any,
    ) -> torch.Tensor:
        """(tokens, width) to the same, or to (sequences, width). Only the products run in `dtype`."""
        # An export's stand-in for a Packing may read any tokens.
        if first_only and isinstance(packing, Packing):
            attended = _attend_from_first(layer, hidden, packing).to(dtype)
        else:
            qkv = self.project(hidden.to(dtype), layer.query, layer.key, layer.value)
            dropout = layer.attention_dropout
            rate = dropout.p if dropout.training else 0.0
            attended = packing.attend(
                qkv.view(packing.size, 3, -1, layer.depth), layer.scale, dropout, rate, **attention
            )
            attended = attended[packing.first_index] if first_only else attended
        hidden = hidden[packing.first_index] if first_only else hidden
        merged = self.project(attended, layer.merge)
        hidden = layer.merge_norm(hidden + (merged if layer.merge_dropout is None else layer.merge_dropout(merged)))
        expanded = self.project(hidden.to(dtype), layer.up, activation=layer.activation)
        return layer.down_norm(hidden + layer.down_dropout(self.project(expanded, layer.down)))

    def project(self, rows: torch.Tensor, *linears: nn.Linear, activation: Any = None) -> torch.Tensor:
        """The outputs of `linears` side by side."""
        weights, biases = [linear.weight for linear in linears], [linear.bias for linear in linears]
        if not _gains_from_layout(rows):
            output = F.linear(rows, _joined(weights, rows.dtype), _joined(biases, rows.dtype))
            return output if activation is None else activation(output)
        key = linears, rows.dtype
        stamp = [(part.data_ptr(), part.is_inference() or part._version) for part in weights + biases]
        if key not in self.kept or self.kept[key][0] != stamp:
            laid_out = torch.ops.mkldnn._reorder_linear_weight(_joined(weights, rows.dtype), _USUAL_ROWS[rows.dtype])
            self.kept[key] = stamp, laid_out, _joined(biases, rows.dtype)
        _, weight, bias = self.kept[key]
        if type(activation) is GELUActivation:
            return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "gelu", [], "none")
        output = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        return output if activation is None else activation(output)


def layers_of(encoder: PreTrainedModel) -> list[Layer]:
    """Empty for an encoder outside the BERT family."""
    attribute, parts = FAMILIES.get(encoder.config.model_type, ("", _BERT))
    return [Layer(*parts(layer)) for layer in getattr(encoder, attribute).layer] if attribute else []
