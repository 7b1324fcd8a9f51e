"""An exported graph, standing in for a model's encoder."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedConfig

from ..modeling.encoder.encoding import Tokens
from ..modeling.encoder.precision import DTYPES
from ..modeling.errors import require_choice
from .runtime import compile_graph

# A request runs one batch at a time, and torch's number of threads must not be read while it is lowered.
_RUNNING = threading.Lock()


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

    def run(*features: torch.Tensor) -> torch.Tensor:
        with _RUNNING:
            threads = torch.get_num_threads()
            torch.set_num_threads(1)
            try:
                return forward(*features)
            finally:
                torch.set_num_threads(threads)

    return run


class ExportedEncoder(nn.Module):
    def __init__(self, graph: Any, config: PreTrainedConfig, precision: str = "fp32") -> None:
        super().__init__()
        require_choice("precision", precision, DTYPES)
        self.graph, self.config, self.precision = graph, config, precision
        # Tracing drops an input that the encoder does not use.
        self.input_names = [port.any_name for port in graph.inputs]
        self.request: Any = None
        self.threads = 0

    def run_graph(self, tokens: Tokens, first_only: bool) -> torch.Tensor:
        """(rows, width) of each first token, or else (rows, length, width) with zeros at the padding."""
        inputs = graph_inputs(tokens, first_only)
        with _RUNNING:
            if self.threads != (threads := torch.get_num_threads()):
                self.request, self.threads = compile_graph(self.graph, threads, self.precision), threads
            features = self.request.infer([inputs[name] for name in self.input_names])[0]
        if first_only:
            return torch.from_numpy(features)
        hidden = np.zeros((*tokens.input_ids.shape, features.shape[1]), dtype=features.dtype)
        hidden[tokens.mask_on_host()] = features
        return torch.from_numpy(hidden)
