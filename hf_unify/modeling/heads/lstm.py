"""The paper's section 5.2."""

import torch
from torch import nn

from ..span_head import SpanHead


class LstmSpanHead(SpanHead):
    """An LSTM with an output for each token, in one direction or both."""

    def __init__(self, hidden_size: int, units: int = 256, bidirectional: bool = False, residual: bool = True) -> None:
        super().__init__(hidden_size, units * (1 + bidirectional), residual)
        self.directions = nn.ModuleList(nn.LSTM(hidden_size, units, batch_first=True) for _ in range(1 + bidirectional))

    def transform(self, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        rows = torch.arange(hidden.shape[0], device=hidden.device)[:, None]
        steps = torch.arange(hidden.shape[1], device=hidden.device)
        outputs = []
        for lstm, ranks in zip(self.directions, (steps, -steps), strict=False):
            # Each direction meets the real tokens first. Packed sequences would do the same, far more slowly.
            order = torch.where(mask[..., 0] > 0, ranks, len(steps)).argsort(dim=1, stable=True)
            outputs.append(lstm(hidden[rows, order])[0][rows, order.argsort(dim=1)])
        return torch.cat(outputs, dim=2)
