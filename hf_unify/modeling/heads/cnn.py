"""The paper's section 5.1."""

from collections.abc import Sequence

import torch
from torch import nn

from ..span_head import Convolution, SpanHead


class CnnSpanHead(SpanHead):
    """Parallel 1-D convolutions of several widths, with `filters` of each, in one or more layers."""

    def __init__(
        self,
        hidden_size: int,
        widths: Sequence[int] = (10, 6),
        filters: int = 64,
        layers: int = 1,
        residual: bool = True,
    ) -> None:
        size = filters * len(widths)
        super().__init__(hidden_size, size, residual)
        self.layers = nn.ModuleList(
            nn.ModuleList(Convolution(size if depth else hidden_size, filters, width) for width in widths)
            for depth in range(layers)
        )

    def transform(self, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            hidden = torch.cat([convolution(hidden) for convolution in layer.children()], dim=2).relu() * mask
        return hidden
