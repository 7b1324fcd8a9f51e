"""The paper's section 5.3, after Shen et al. 2017 (arXiv:1709.08294)."""

import math

import torch
from torch import nn
from torch.nn import functional as F

from ..encoder.packing import MASKED
from ..span_head import Convolution, SpanHead, neighbourhoods


class ContextCnnSpanHead(SpanHead):
    """Shared generators read the whole input and yield filters for that input alone, which then run over it."""

    def __init__(
        self,
        hidden_size: int,
        projection_size: int = 64,
        generator_width: int = 5,
        filters: int = 4,
        filter_width: int = 6,
        residual: bool = True,
    ) -> None:
        super().__init__(hidden_size, filters, residual)
        self.filters, self.filter_width = filters, filter_width
        # At the encoder's width, the generators would be a third of BERT's size.
        self.projection = nn.Linear(hidden_size, projection_size)
        self.generators = Convolution(projection_size, filters * filter_width * projection_size, generator_width)

    def transform(self, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        projected = self.projection(hidden)
        projected = projected * mask.to(projected.dtype)
        pooled = self.generators(projected).masked_fill(mask == 0, MASKED).max(1).values
        filters = pooled.view(hidden.shape[0], self.filters, -1)
        # A maximum is positive nearly everywhere, so without centring all filters would start out alike.
        filters = F.layer_norm(filters, filters.shape[2:]) / math.sqrt(filters.shape[2])
        # With so few filters, a ReLU that dies takes the head with it.
        return F.leaky_relu(neighbourhoods(projected, self.filter_width) @ filters.mT, 0.1)
