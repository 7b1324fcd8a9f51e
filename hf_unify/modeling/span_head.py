"""The linear span head, and the frame of the others (Hulburd and Gupta 2019, arXiv:1908.01767)."""

import torch
from torch import nn
from torch.nn import functional as F

from .encoder.encoding import Reads
from .encoder.packing import MASKED, rounded_size


class SpanHead(nn.Module):
    """A start and an end logit for each token. A subclass adds a network of its own in `transform`.

    With `residual`, the output layer reads the encoder's features beside that network's. The paper's does not.
    """

    reads: Reads = "tokens"

    def __init__(self, hidden_size: int, transformed_size: int = 0, residual: bool = True) -> None:
        super().__init__()
        self.output = nn.Linear(hidden_size, 2) if residual else None
        self.transformed_output = nn.Linear(transformed_size, 2) if transformed_size else None

    def transform(self, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """(rows, length, hidden_size), zero where `mask` (rows, length, 1) is, to (rows, length, transformed_size)."""
        raise NotImplementedError

    def forward(self, hidden: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        """(rows, length, hidden_size) to (rows, length, 2), with padding at a logit that no softmax notices."""
        mask = attention_mask[..., None].to(hidden.dtype)
        paths = [] if self.output is None else [(self.output, hidden)]
        if self.transformed_output is not None:
            length = hidden.shape[1]
            filler = (0, 0, 0, rounded_size(length, finest=32) - length)
            transformed = self.transform(F.pad(hidden * mask, filler), F.pad(mask, filler))
            paths.append((self.transformed_output, transformed[:, :length]))
        # Half precision would round logits so coarsely that spans tie.
        with torch.autocast(hidden.device.type, enabled=False):
            logits = torch.stack([layer(features.to(layer.weight.dtype)) for layer, features in paths]).sum(0)
        return logits.masked_fill(mask == 0, MASKED)


def neighbourhoods(hidden: torch.Tensor, width: int) -> torch.Tensor:
    """(rows, length, size) to (rows, length, width * size): each token with those around it."""
    return F.pad(hidden, (0, 0, (width - 1) // 2, width // 2)).unfold(1, width, 1).mT.flatten(2)


class Convolution(nn.Linear):
    """A 1-D convolution that keeps the length, as one matrix product, which the CPU runs several times faster."""

    def __init__(self, in_size: int, out_size: int, width: int) -> None:
        super().__init__(width * in_size, out_size)
        self.width = width

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return super().forward(neighbourhoods(hidden, self.width))
