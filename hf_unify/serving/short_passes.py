"""Faster products for a pass of a few tokens, as a lone request is. They cost a second copy of the layers' weights."""

from typing import Any

import torch
from torch import nn

from ..modeling.base_model import UnifyModel
from ..modeling.encoder.bert_layers import FusedForward

_FEW_TOKENS = 64


class ShortPassForward(FusedForward):
    """With few rows, a plain fp32 product spends most of its time laying out the weights, and does that on one core."""

    def __init__(self, fused: FusedForward) -> None:
        super().__init__(fused.stack, fused.parts)
        self.laid_out: dict[nn.Linear, tuple[torch.Tensor, torch.Tensor]] = {}

    def project(self, rows: torch.Tensor, *linears: nn.Linear, activation: Any = None) -> torch.Tensor:
        if len(rows) > _FEW_TOKENS or rows.dtype != torch.float32:
            return super().project(rows, *linears, activation=activation)
        if linears[0] not in self.laid_out:
            weight, bias = (torch.cat([getattr(one, name) for one in linears]) for name in ("weight", "bias"))
            self.laid_out[linears[0]] = torch.ops.mkldnn._reorder_linear_weight(weight, _FEW_TOKENS), bias
        output = torch.ops.mkldnn._linear_pointwise(rows, *self.laid_out[linears[0]], "none", [], "")
        return output if activation is None else activation(output)


def speed_up_short_passes(model: UnifyModel) -> None:
    """For a model that only predicts. Other processors than x86 have other plain products, which were not measured."""
    if model.device.type == "cpu" and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
        for module in model.modules():
            if isinstance(module.forward, FusedForward):
                module.forward = ShortPassForward(module.forward)
