"""The head that tags tokens."""

import torch
from torch import nn

from ..encoder.encoding import Reads


class TagHead(nn.Module):
    """That of the stock token-classification classes."""

    reads: Reads = "tokens"

    def __init__(self, hidden_size: int, tags: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout(0.1)
        self.output = nn.Linear(hidden_size, tags)

    def forward(self, hidden: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        """(rows, length, hidden_size) to (rows, length, tags), with zeros at the padding."""
        with torch.autocast(hidden.device.type, enabled=False):
            return self.output(self.dropout(hidden.to(self.output.weight.dtype))) * attention_mask[..., None]
