"""OpenVINO and ONNX Runtime, which run exports. Import them from here, and before `transformers.exporters`."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from math import ceil
from typing import Any, Protocol

import numpy as np
import torch

from ..modeling.errors import UsageError

# OpenVINO reports each import and conversion to its makers through this package, and does without if it is missing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
# ONNX Runtime reports to its makers too, unless it finds this when it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

try:
    import onnx
    import onnxruntime
    import openvino
except ImportError as error:
    raise UsageError(
        f"Writing or running an export needs {error.name}: pip install 'hf_unify[export]'. "
        "Use Python 3.14 for this, as ONNX Runtime has no build for 3.15 yet."
    ) from error


__all__ = ["onnx", "onnxruntime", "openvino"]

Arrays = dict[str, np.ndarray]

# Only ever this one. Each Core's CPU plugin swaps the stack that signals run on, and swaps it back when it is freed.
# Freed out of order, they leave a stack that no longer exists, and the next Ctrl-C crashes the process.
CORE = openvino.Core()

# Tokens in one thread's part of a batch: enough to pay for reading the weights, and few enough to stay in its cache.
_FEWEST_TOKENS, _MOST_TOKENS = 64, 512
# Threads that work on one product together wait for each other for about this share of the time.
_WAITING = 0.1


class Runner(Protocol):
    """An encoder's graph on one of the runtimes."""

    def parts(self, mask: np.ndarray, threads: int) -> int:
        """Into how many parts the rows of this batch are best dealt."""

    def run(self, parts: list[Arrays], threads: int) -> list[np.ndarray]:
        """The features of each part. Inputs that the graph does not have are left out."""


def has_vnni() -> bool:
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_vnni") or features.get("avx_vnni"))


class OpenVinoRunner:
    """Runs an `openvino.Model`, with whatever is not int8 in `precision`."""

    def __init__(self, graph: Any, precision: str = "fp32") -> None:
        self.graph, self.precision, self.threads = graph, precision, 0
        self.input_names = [port.any_name for port in graph.inputs]

    def parts(self, mask: np.ndarray, threads: int) -> int:
        return 1

    def run(self, parts: list[Arrays], threads: int) -> list[np.ndarray]:
        if self.threads != threads:
            settings = {
                "PERFORMANCE_HINT": "LATENCY",
                "INFERENCE_NUM_THREADS": threads,
                "INFERENCE_PRECISION_HINT": self.precision.replace("fp", "f"),
                # Pinned, several processes would all take the same first cores.
                "ENABLE_CPU_PINNING": False,
                # Its generated attention is slower than two plain products at an encoder's sizes.
                "SNIPPETS_MODE": "DISABLE",
            }
            self.request, self.threads = CORE.compile_model(self.graph, "CPU", settings).create_infer_request(), threads
        return [self.request.infer([part[name] for name in self.input_names])[0] for part in parts]


def start_session(graph: str | bytes, threads: int) -> Any:
    """`graph` is an ONNX file's path or content."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Spinning gains nothing, and takes the cores from the tokenizer and from other sessions.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def run_session(session: Any, inputs: Arrays) -> list[np.ndarray]:
    """Tracing drops an input that the graph does not use."""
    return list(session.run(None, {port.name: inputs[port.name] for port in session.get_inputs()}))


class OnnxRunner:
    """Gives each thread rows of its own where a batch has enough, so that no thread waits for another."""

    def __init__(self, graph: str | bytes) -> None:
        self.graph = graph
        self.sessions: dict[int, Any] = {}

    def parts(self, mask: np.ndarray, threads: int) -> int:
        rows, tokens = len(mask), int(mask.sum())
        is_even = ceil(rows / threads) * threads <= rows * (1 + _WAITING)
        if not is_even or tokens < threads * _FEWEST_TOKENS:
            return 1
        return min(rows, threads * ceil(tokens / (threads * _MOST_TOKENS)))

    def run(self, parts: list[Arrays], threads: int) -> list[np.ndarray]:
        each = threads if len(parts) == 1 else 1
        if each not in self.sessions:
            # Each session holds a copy of the weights.
            self.sessions = {count: kept for count, kept in self.sessions.items() if count in (1, threads)}
            self.sessions[each] = start_session(self.graph, each)
        if len(parts) == 1:
            return run_session(self.sessions[each], parts[0])
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda part: run_session(self.sessions[each], part)[0], parts))
