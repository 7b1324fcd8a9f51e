"""What is done to an exported ONNX graph before `Predictor` runs it."""

from typing import Any

import numpy as np

from .exported_encoder import PLACES
from .runtime import onnx


def encoder_of(model: Any) -> Any:
    """Without the heads, and reading any tokens. So new questions can be asked, and no task pays for another's head."""
    inputs = dict.fromkeys([*(port.name for port in model.graph.input), *PLACES])
    return onnx.utils.Extractor(model).extract_model(list(inputs), ["features"])


def move_zero_points(graph: Any) -> None:
    """Takes the activations' zero point off after each int8 product, as a bias, which suits OpenVINO's kernels."""
    stored, nodes = {tensor.name: tensor for tensor in graph.initializer}, []
    dequantizing = {node.output[0]: node for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in graph.node:
        nodes.append(node)
        if node.op_type == "MatMul" and node.input[0] in dequantizing:
            rows, weight = (dequantizing[name] for name in node.input)
            zero, whole, scales = (
                onnx.numpy_helper.to_array(stored[name]) for name in (rows.input.pop(), *weight.input[:2])
            )
            result, bias = node.output[0], -int(zero) * whole.sum(0).astype(np.float32) * scales
            node.output[0] = f"{result}/unsigned"
            graph.initializer.append(onnx.numpy_helper.from_array(bias, f"{result}/zero"))
            nodes.append(onnx.helper.make_node("Add", [node.output[0], f"{result}/zero"], [result]))
    graph.ClearField("node")
    graph.node.extend(nodes)
