"""A text that is longer than the encoder's input: its windows, and one answer from all of theirs."""

from math import ceil

import numpy as np
import torch

from ...encoder.precision import to_device

# Neighbouring windows share these many tokens, so that a sentence of this length is whole in one of them.
_OVERLAP = 32


def _overlap(room: int) -> int:
    return min(_OVERLAP, room // 4)


def _windows(ids: list[int], room: int, count: int) -> list[list[int]]:
    """`count` windows of one size that cover `ids`. A text that fits is the same in all."""
    if len(ids) <= room:
        return [ids] * count
    size = min(room, ceil((len(ids) + (count - 1) * _overlap(room)) / count))
    begins = (at * (len(ids) - size) // (count - 1) for at in range(count))
    return [ids[begin : begin + size] for begin in begins]


def text_windows(texts: list[list[int]], room: int, prefix_length: int, only_end: bool) -> list[list[list[int]]]:
    """The windows of one text, or of each of a pair, whose windows go together in order. Each opens with the prefix."""
    if sum(map(len, texts)) <= room or room < 2 * (prefix_length + 1):
        return [[ids] for ids in texts]
    prefix, texts, room = texts[0][:prefix_length], [texts[0][prefix_length:], *texts[1:]], room - prefix_length
    first = room if len(texts) == 1 else max(1, min(len(texts[0]), max(room - len(texts[1]), room // 2)))
    sides = list(zip(texts, (first, max(1, room - first)), strict=False))
    count = max(ceil((len(ids) - _overlap(own)) / (own - _overlap(own))) for ids, own in sides)
    windows = [[ids[-own:]] if only_end else _windows(ids, own, count) for ids, own in sides]
    return [[prefix + ids for ids in windows[0]], *windows[1:]]


def weighted_mean(values: torch.Tensor, log_weights: torch.Tensor, parts: list[int]) -> torch.Tensor:
    """(windows, width) to (rows, width). `log_weights` is (windows, 1 or width), and `parts` counts a row's windows."""
    rows = to_device(np.repeat(np.arange(len(parts)), parts), values.device)
    log_weights, zeros = log_weights.expand_as(values), values.new_zeros(len(parts), values.shape[1])
    highest = zeros.scatter_reduce(0, rows[:, None].expand_as(values), log_weights.detach(), "amax", include_self=False)
    weights = (log_weights - highest[rows]).exp()
    return zeros.index_add(0, rows, weights * values) / zeros.index_add(0, rows, weights)
