"""A padded batch as one row of tokens, and attention that keeps its sequences apart."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from .precision import to_device

# Attention scores per head in one group: few enough to stay in a core's cache.
_GROUP_SCORES = 128 * 128
# On a GPU: few enough to bound a mask's memory, and the sequences to within a CUDA grid's 65,535.
_DEVICE_GROUP_SCORES, _DEVICE_GROUP_ROWS = 1 << 26, 1 << 15
MASKED = -1e4
# A pass of up to these many tokens is short, and its size a multiple of the step.
FEW_TOKENS, SIZE_STEP = 64, 4


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def rounded_size(size: int, finest: int) -> int:
    """One of a few sizes, at most 1/16 larger. oneDNN compiles and keeps a kernel for every shape that it meets."""
    if torch.jit.is_tracing():
        return size
    return _round_up(size, max(finest, 1 << max(0, size.bit_length() - 5)))


def window_bias(length: int, window: int, like: torch.Tensor) -> torch.Tensor:
    """(length, length): hides the keys that are `window` or more positions away."""
    positions = torch.arange(length, device=like.device)
    is_far = (positions[:, None] >= positions + window) | (positions[:, None] <= positions - window)
    return is_far.to(like.dtype) * MASKED


class _Route(NamedTuple):
    """Which source row each target row takes, and which target rows are zero instead."""

    sources: torch.Tensor
    blanks: torch.Tensor

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.index_select(0, self.sources).index_fill_(0, self.blanks, 0)


class _Move(torch.autograd.Function):
    """Moves each row to at most one place, so that the gradient is the move back and not a slow scatter."""

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, there: _Route, back: _Route) -> torch.Tensor:
        ctx.back = back
        return there(rows)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.back(gradient.contiguous()), None, None


class Packing:
    """Where the real tokens of a (rows, length) batch lie once they stand in one row, with filler at its end.

    It is worked out on the host, so nothing here waits for a device. `first_only` tells the encoder that only each
    sequence's first token will be read.
    """

    def __init__(self, mask: np.ndarray, device: torch.device, first_only: bool = False) -> None:
        self.mask, self.device, self.first_only = mask, device, first_only
        self.lengths = mask.sum(1)
        self.starts = self.lengths.cumsum() - self.lengths
        self.token_count = int(self.lengths.sum())
        # Training in fp32 runs on BLAS, which takes any shape, so more filler would only add work.
        on_blas = device.type == "cpu" and torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
        finest = 16 if self.token_count > FEW_TOKENS else SIZE_STEP
        self.size = _round_up(self.token_count, SIZE_STEP) if on_blas else rounded_size(self.token_count, finest)
        filler = (0, self.size - self.token_count)
        self.token_index = to_device(np.pad(np.flatnonzero(mask), filler), device)
        self.positions = to_device(np.pad(mask.cumsum(1)[mask] - 1, filler), device)[None]
        self.first_index = to_device(self.starts, device)
        self._routes_by_shape: dict[tuple[int, int], tuple[_Route, _Route]] = {}
        self._biases: dict[tuple[int, torch.dtype, int | None], list[torch.Tensor]] = {}

    @property
    def longest(self) -> int:
        """The most tokens that attention takes as one sequence, with their padding."""
        return int(self._groups[0].shape[1])

    def pack(self, padded: torch.Tensor) -> torch.Tensor:
        """(rows, length) to (1, size)."""
        return padded.reshape(-1)[self.token_index][None]

    def unpack(self, packed: torch.Tensor) -> torch.Tensor:
        """(size, width) to (rows, length, width), with zeros at the padding."""
        tokens = np.where(self.mask, self.mask.cumsum().reshape(self.mask.shape) - 1, -1)
        return _Move.apply(packed, *self._both_ways(tokens.ravel(), self.size)).view(*self.mask.shape, -1)

    def attend(
        self,
        qkv: torch.Tensor,
        scale: float,
        dropout: Callable[[torch.Tensor], torch.Tensor],
        dropout_rate: float,
        window: int | None = None,
        position_scores: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] | None = None,
    ) -> torch.Tensor:
        """Self-attention within each sequence: (size, 3, heads, depth) to (size, heads * depth).

        On a CPU, `position_scores` of a group's queries and keys are added to its scores.
        """
        _, _, heads, depth = qkv.shape
        if qkv.is_cuda and qkv.dtype != torch.float32 and _has_varlen(qkv.device, depth):
            return self._attend_varlen(qkv, scale, dropout_rate, window)
        slots = _Move.apply(qkv.reshape(-1, depth), *self._routes(3, heads))
        blocks = slots.split([3 * heads * group.size for group in self._groups])
        outputs = []
        for block, group, bias in zip(blocks, self._groups, self._key_biases(heads, qkv, window), strict=True):
            query, key, value = block.view(3, len(group), heads, -1, depth).unbind()
            if qkv.device.type == "cpu":
                # At these sizes, two products beat the CPU's fused kernel, which also has no dropout.
                added = bias if position_scores is None else position_scores(query, key) + bias
                scores = torch.baddbmm(added.flatten(0, 1), query.flatten(0, 1), key.flatten(0, 1).mT, alpha=scale)
                output = dropout(scores.softmax(-1)) @ value.flatten(0, 1)
            else:
                output = F.scaled_dot_product_attention(query, key, value, bias, dropout_rate, scale=scale)
            outputs.append(output.reshape(-1, depth))
        return _Move.apply(torch.cat(outputs), *self._routes(1, heads)[::-1]).view(self.size, -1)

    def _attend_varlen(self, qkv: torch.Tensor, scale: float, dropout_rate: float, window: int | None) -> torch.Tensor:
        """By the kernel under torch's `varlen_attn`, since that function has no dropout."""
        longest = max(int(self.lengths.max()), self.size - self.token_count)
        reach = None if window is None else window - 1
        output: torch.Tensor = torch.ops.aten._flash_attention_forward(
            *qkv.unbind(1),
            *(self._bounds, self._bounds, longest, longest),
            dropout_p=dropout_rate,
            is_causal=False,
            return_debug_mask=False,
            scale=scale,
            window_size_left=reach,
            window_size_right=reach,
        )[0]
        return output.flatten(1)

    @cached_property
    def _bounds(self) -> torch.Tensor:
        return to_device(np.unique([*self.starts, self.token_count, self.size]).astype(np.int32), self.device)

    @cached_property
    def _groups(self) -> list[np.ndarray]:
        """Sequences of like length, as (sequences, length) tables of their tokens' places, with -1 for padding."""
        order, groups = np.argsort(-self.lengths, kind="stable"), []
        while len(order):
            length = _round_up(int(self.lengths[order[0]]), 16)
            scores = _GROUP_SCORES if self.device.type == "cpu" else _DEVICE_GROUP_SCORES
            count = min(max(1, scores // length**2), _DEVICE_GROUP_ROWS)
            rows, order, steps = order[:count, None], order[count:], np.arange(length)
            groups.append(np.where(steps < self.lengths[rows], self.starts[rows] + steps, -1))
        return groups

    def _routes(self, parts: int, heads: int) -> tuple[_Route, _Route]:
        """From (size, parts, heads) to each group's (parts, sequences, heads, length), and back."""
        if (parts, heads) not in self._routes_by_shape:
            within_token = np.arange(parts * heads).reshape(parts, 1, heads, 1)
            # Padding is -1, so it stays negative.
            sources = [(group[:, None] * (parts * heads) + within_token).ravel() for group in self._groups]
            self._routes_by_shape[parts, heads] = self._both_ways(np.concatenate(sources), self.size * parts * heads)
        return self._routes_by_shape[parts, heads]

    def _both_ways(self, sources: np.ndarray, source_count: int) -> tuple[_Route, _Route]:
        targets = np.full(source_count, -1)
        taken = np.flatnonzero(sources >= 0)
        targets[sources[taken]] = taken
        there, back = (
            _Route(to_device(index.clip(min=0), self.device), to_device(np.flatnonzero(index < 0), self.device))
            for index in (sources, targets)
        )
        return there, back

    def _key_biases(self, heads: int, like: torch.Tensor, window: int | None) -> list[torch.Tensor]:
        """For each group, (sequences, 1, 1 or length, length). The CPU needs one for each head, if several."""
        key = (heads, like.dtype, window)
        if key not in self._biases:
            self._biases[key] = []
            for group in self._groups:
                copies = heads if self.device.type == "cpu" and len(group) > 1 else 1
                bias = to_device(group[:, None, None].repeat(copies, 1) < 0, self.device).to(like.dtype) * MASKED
                self._biases[key].append(bias + window_bias(group.shape[1], window, like) if window else bias)
        return self._biases[key]


def _has_varlen(device: torch.device, depth: int) -> bool:
    is_built_in = torch.backends.cuda.is_flash_attention_available()
    return is_built_in and depth % 8 == 0 and depth <= 256 and torch.cuda.get_device_capability(device) >= (8, 0)
