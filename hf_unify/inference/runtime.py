"""OpenVINO, which runs exports. Import it from here, and before `transformers.exporters`."""

import sys
from typing import Any

from ..modeling.errors import UsageError

# OpenVINO reports each import and conversion to its makers through this package, and does without if it is missing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

try:
    import openvino
    import openvino.opset14 as ops
except ImportError as error:
    raise UsageError("Writing or running an export needs OpenVINO: pip install 'hf_unify[export]'") from error

__all__ = ["CORE", "compile_graph", "openvino", "ops"]

# Only ever this one. Each Core's CPU plugin swaps the stack that signals run on, and swaps it back when it is freed.
# Freed out of order, they leave a stack that no longer exists, and the next Ctrl-C crashes the process.
CORE = openvino.Core()


def compile_graph(graph: Any, threads: int, precision: str = "fp32") -> Any:
    """A request that runs `graph` on the CPU, with whatever is not int8 in `precision`."""
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision.replace("fp", "f"),
        # Pinned, several processes would all take the same first cores.
        "ENABLE_CPU_PINNING": False,
        # Its generated attention is slower than two plain products at an encoder's sizes.
        "SNIPPETS_MODE": "DISABLE",
    }
    return CORE.compile_model(graph, "CPU", settings).create_infer_request()
