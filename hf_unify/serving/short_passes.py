"""Faster products for a pass of a few tokens, as a lone request is. They cost a second copy of the layers' weights."""

from typing import Any

import torch
from torch import nn

from ..modeling.answering import Answerer
from ..modeling.encoder.bert_layers import FusedForward
from ..modeling.encoder.encoding import encode

# `Packing` rounds a pass of so few tokens up to a multiple of the step.
_FEW_TOKENS, _SIZE_STEP = 64, 4


class ShortPassForward(FusedForward):
    """With few rows, a plain fp32 product spends most of its time laying out the weights, and does that on one core."""

    def __init__(self, fused: FusedForward) -> None:
        super().__init__(fused.stack, fused.parts)
        self.laid_out: dict[nn.Linear, tuple[torch.Tensor, torch.Tensor]] = {}

    def project(self, rows: torch.Tensor, *linears: nn.Linear, activation: Any = None) -> torch.Tensor:
        if len(rows) > _FEW_TOKENS:
            return super().project(rows, *linears, activation=activation)
        if linears[0] not in self.laid_out:
            weight, bias = (torch.cat([getattr(one, name) for one in linears]) for name in ("weight", "bias"))
            self.laid_out[linears[0]] = torch.ops.mkldnn._reorder_linear_weight(weight, _FEW_TOKENS), bias
        output = torch.ops.mkldnn._linear_pointwise(rows, *self.laid_out[linears[0]], "none", [], "")
        return output if activation is None else activation(output)


def speed_up_short_passes(answerer: Answerer) -> None:
    """For a model that only predicts. The gain is over MKL's products, so other processors than x86 keep their own."""
    model = answerer.model
    stacks = [module for module in model.modules() if isinstance(module.forward, FusedForward)]
    if stacks and model.device.type == "cpu" and answerer.precision == "fp32" and torch.backends.mkl.is_available():
        for stack in stacks:
            stack.forward = ShortPassForward(stack.forward)
        # oneDNN compiles and keeps a kernel for each size, which no request should wait for.
        with answerer.running():
            for count in range(1, _FEW_TOKENS // _SIZE_STEP + 1):
                encode(model.encoder, model.featurizer.pad([([0] * _SIZE_STEP, _SIZE_STEP)] * count), "tokens")
