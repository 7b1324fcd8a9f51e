"""Dropout without drawing a random number for each element, which costs a CPU more than the layer around it."""

from functools import lru_cache

import torch
from torch import nn

_SMALLEST_POOL = 1 << 22


@lru_cache(maxsize=8)
def _mask_pool(size: int, rate: float, dtype: torch.dtype) -> torch.Tensor:
    scale = torch.tensor(1 / (1 - rate), dtype=dtype)
    # The share that is kept follows the scale as this dtype rounds it, so that the mean stays 1.
    return (torch.rand(size, generator=torch.Generator().manual_seed(0)) < 1 / scale.item()).to(dtype) * scale


class PooledDropout(nn.Dropout):
    """Takes its mask from a random place in a long, fixed run of independent draws.

    The place comes from torch's own generator, so seeds, resumes and activation checkpointing work as before.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not self.training or not 0 < self.p < 1 or input.device.type != "cpu" or torch.compiler.is_compiling():
            return super().forward(input)
        count = input.numel()
        pool = _mask_pool(max(_SMALLEST_POOL, 1 << (2 * count).bit_length()), self.p, input.dtype)
        start = int(torch.randint(len(pool) - count, ()))
        return input * pool[start : start + count].view(input.shape)


def replace_dropout(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Dropout:
            module.__class__ = PooledDropout
