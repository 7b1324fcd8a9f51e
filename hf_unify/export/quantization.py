"""Turning a traced encoder's projections into int8 products.

Weights get a scale for each output, and activations one for each token, found as the graph runs: so nothing is ever
clipped, and no data is needed. Channels with outliers would still crowd out the rest, so each is first centred and
shrunk, with the inverse put into the weights (Xiao et al., "SmoothQuant").

The result has only ONNX's standard operators. Both runtimes turn a product of dequantized values into an int8 kernel.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ..inference.exported_encoder import graph_inputs
from ..inference.onnx_graph import encoder_of
from ..inference.runtime import onnx, run_session, start_session
from ..modeling.encoder.encoding import Tokens

_TINY, _ONE = np.float32(1e-8), np.float32(1)
# Activations are unsigned bytes, which multiply faster, and this one stands for zero.
_ZERO = np.uint8(128)


class _Editor:
    """Builds a graph's list of nodes anew."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.nodes: list[Any] = []
        self.stored = {tensor.name: tensor for tensor in graph.initializer}
        # Tracing keeps one of several equal weights, and the others as copies of it.
        for node in graph.node:
            if node.op_type == "Identity" and node.input[0] in self.stored:
                self.stored[node.output[0]] = self.stored[node.input[0]]

    def is_matrix(self, name: str) -> bool:
        tensor = self.stored.get(name)
        return tensor is not None and len(tensor.dims) == 2 and tensor.data_type == onnx.TensorProto.FLOAT

    def array(self, name: str) -> np.ndarray:
        return onnx.numpy_helper.to_array(self.stored[name])

    def constant(self, value: Any) -> str:
        name = f"int8/constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Each input is a tensor's name, or a constant. Gives the name of the result."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = f"int8/{operator}_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, names, [output or name], name, **attributes))
        return output or name


class _Projection(NamedTuple):
    """A weight in int8 for centred and smoothed inputs. The names are of constants, which ALBERT's layers share."""

    shrink: str
    shift: str
    whole: str
    scales: str
    zeros: str
    # What centring the inputs takes from each output.
    lost: np.ndarray


def _int8_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix in int8, and each row's scale."""
    # Without VNNI, a CPU adds two neighbouring products in 16 bits. Activations reach 255, so that sum saturates
    # unless the two weights, too, add up to no more than 128.
    neighbours = np.add.reduceat(matrix, np.arange(0, matrix.shape[1], 2), axis=1)
    scales = np.maximum(np.maximum(np.abs(matrix).max(1), np.abs(neighbours).max(1)), _TINY) / 127
    return np.round(matrix / scales[:, None]).astype(np.int8), scales


def _values_seen(traced: Path, names: list[str], samples: list[Tokens]) -> dict[str, np.ndarray]:
    """The (tokens, width) that each of these tensors takes."""
    probe, path = onnx.load(traced, load_external_data=False), traced.with_name("probe.onnx")
    probe.graph.ClearField("output")
    probe.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    onnx.save(probe, path)
    session = start_session(str(path), torch.get_num_threads())
    found = zip(*(run_session(session, graph_inputs(tokens, first_only=False)) for tokens in samples), strict=True)
    return {
        name: np.concatenate([part.reshape(-1, part.shape[-1]) for part in parts])
        for name, parts in zip(names, found, strict=True)
    }


def _smoothing(weight: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """What to divide each channel by, so that its activations and its weights span the same range."""
    spread, largest = np.abs(centred).max(0), np.abs(weight).max(0)
    # A channel that was quiet in the samples may not be on other text, so none is blown up much.
    spread, largest = np.maximum(spread, np.median(spread)), np.maximum(largest, np.median(largest) / 10)
    return np.sqrt((spread + _TINY) / (largest + _TINY))


def _projection(editor: _Editor, node: Any, seen: np.ndarray) -> _Projection:
    is_by_output = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
    weight = editor.array(node.input[1]) if is_by_output else editor.array(node.input[1]).T
    # Not the mean: a few tokens, such as [SEP], have huge values that it would pass on to all the others.
    centre = np.median(seen, axis=0)
    smoothing = _smoothing(weight, seen - centre)
    whole, scales = _int8_rows(weight * smoothing)
    constants = 1 / smoothing, -centre / smoothing, whole.T, scales, np.zeros_like(whole[:, 0])
    return _Projection._make([*map(editor.constant, constants), weight @ centre])


def _bytes_by_token(add: Callable[..., str], rows: str) -> tuple[str, str]:
    """`rows` as 0 to 255, and each token's scale."""
    highest, lowest = (add(operator, rows, axes=[-1]) for operator in ("ReduceMax", "ReduceMin"))
    scale = add("Mul", add("Max", highest, add("Neg", lowest), _TINY), _ONE / 127)
    return add("QuantizeLinear", add("Mul", rows, add("Div", _ONE, scale)), _ONE, _ZERO), scale


def _add_product(editor: _Editor, node: Any, weight: _Projection) -> None:
    add, dequantize = editor.add, partial(editor.add, "DequantizeLinear")
    whole, scale = _bytes_by_token(add, add("Add", add("Mul", node.input[0], weight.shrink), weight.shift))
    stored = dequantize(weight.whole, weight.scales, weight.zeros, axis=1)
    product = add("MatMul", dequantize(whole, _ONE, _ZERO), stored)
    bias = weight.lost + sum(map(editor.array, node.input[2:]))
    add("Add", add("Mul", product, scale), bias, output=node.output[0])


def _add_lookup(editor: _Editor, node: Any) -> None:
    whole, scales = _int8_rows(editor.array(node.input[0]))
    rows, row_scales = (editor.add("Gather", table, node.input[1]) for table in (whole, scales[:, None]))
    editor.add("Mul", editor.add("Cast", rows, to=onnx.TensorProto.FLOAT), row_scales, output=node.output[0])


def quantized(traced: Path, samples: list[Tokens]) -> Any:
    """The graph in this file as an `onnx.ModelProto` in int8. `samples` hold no padding."""
    model = onnx.load(traced)
    editor, nodes = _Editor(model.graph), list(model.graph.node)
    sharing: dict[str, list[Any]] = {}
    for node in nodes:
        if node.op_type in ("Gemm", "MatMul") and editor.is_matrix(node.input[1]):
            sharing.setdefault(editor.stored[node.input[1]].name, []).append(node)
    seen = _values_seen(traced, sorted({node.input[0] for group in sharing.values() for node in group}), samples)
    projections: dict[str, _Projection] = {}
    for group in sharing.values():
        projection = _projection(editor, group[0], np.concatenate([seen[node.input[0]] for node in group]))
        projections |= {node.output[0]: projection for node in group}
    # Of the embeddings, only the vocabulary's take room worth saving.
    lookups = [node for node in nodes if node.op_type == "Gather" and editor.is_matrix(node.input[0])]
    vocabulary = max(lookups, key=lambda node: np.prod(editor.stored[node.input[0]].dims), default=None)

    for node in nodes:
        if node is vocabulary:
            _add_lookup(editor, node)
        elif node.output[0] in projections:
            _add_product(editor, node, projections[node.output[0]])
        else:
            editor.nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(editor.nodes)
    # This leaves the float weights behind.
    return encoder_of(model)
