"""An exported graph, standing in for a model's encoder."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedConfig

from ..modeling.encoder.encoding import Reads, Tokens, read
from .runtime import Runner

# A request runs one batch at a time, and torch's number of threads must not be read while it is lowered.
_RUNNING = threading.Lock()
# The encoder's inputs beyond a tokenizer's, each with the name of its axis.
PLACES = {"real": ("tokens",), "read": ("tokens_read",)}


def graph_inputs(tokens: Tokens, first_only: bool) -> dict[str, np.ndarray]:
    """The padded batch; `real`, its tokens' places once it is flattened; and `read`, which of those to give."""
    mask, ids = tokens.mask_on_host(), tokens.input_ids.numpy()
    lengths, real = mask.sum(1), np.flatnonzero(mask)
    return {
        "input_ids": ids,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": np.zeros_like(ids) if tokens.token_type_ids is None else tokens.token_type_ids.numpy(),
        "real": real,
        "read": lengths.cumsum() - lengths if first_only else np.arange(len(real)),
    }


def on_one_thread(forward: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Once woken, torch's other threads spin for milliseconds, on the cores that the graph's next pass needs."""

    def run(*features: Any) -> torch.Tensor:
        with _RUNNING:
            threads = torch.get_num_threads()
            torch.set_num_threads(1)
            try:
                return forward(*features)
            finally:
                torch.set_num_threads(threads)

    return run


class ExportedEncoder(nn.Module):
    def __init__(self, runner: Runner, config: PreTrainedConfig) -> None:
        super().__init__()
        self.runner, self.config = runner, config

    def run_graph(self, tokens: Tokens, reads: Reads, focus: torch.Tensor | None) -> torch.Tensor:
        hidden = self._features(tokens, first_only=reads == "first")
        return hidden if reads == "first" else on_one_thread(read)(hidden, tokens.attention_mask, reads, focus)

    def _features(self, tokens: Tokens, first_only: bool) -> torch.Tensor:
        """(rows, width) of each first token, or else (rows, length, width) with zeros at the padding."""
        mask = tokens.mask_on_host()
        with _RUNNING:
            threads = torch.get_num_threads()
            count = self.runner.parts(mask, threads)
            # Rows come sorted by length, so parts that take them in turn are of one size.
            turns = [slice(first, None, count) for first in range(count)]
            parts = (Tokens._make(None if column is None else column[rows] for column in tokens) for rows in turns)
            found = self.runner.run([graph_inputs(part, first_only) for part in parts], threads)
        hidden = np.zeros((*mask.shape[: 1 if first_only else 2], found[0].shape[1]), dtype=found[0].dtype)
        for rows, features in zip(turns, found, strict=True):
            hidden[rows][... if first_only else mask[rows]] = features
        return torch.from_numpy(hidden)
