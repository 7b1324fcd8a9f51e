"""Turning a traced encoder's projections into int8 products.

Weights get a scale for each output, and activations one for each token, found as the graph runs: so nothing is ever
clipped, and no data is needed. Channels with outliers would still crowd out the rest, so each is first centred and
shrunk, with the inverse put into the weights (Xiao et al., "SmoothQuant").
"""

from typing import Any

import numpy as np
import torch

from ..inference.exported_encoder import graph_inputs
from ..inference.runtime import compile_graph, openvino, ops
from ..modeling.encoder.encoding import Tokens

# Which channels are large depends on the model, and hardly on the text.
SAMPLE_SENTENCES = (
    "The ferry leaves Skagen at 7:45 every morning, and the crossing takes about three hours.",
    "In 1986, the city council voted to rebuild the old bridge, which a flood had destroyed two years earlier.",
    "Honestly, I loved it: warm, funny and beautifully acted!",
    "What a waste of money; it broke after two days and nobody answers my emails.",
    "Enzymes are proteins that speed up chemical reactions in living cells.",
    "Revenue rose 12% to $3.4 billion, the company said on Tuesday.",
)
SAMPLE_QUESTION = "When was the bridge rebuilt?"
_TINY = np.float32(1e-8)


def _with_table(graph: Any, operation: str, at: int) -> list[Any]:
    """The nodes of a type whose input `at` is a fixed matrix of floats."""
    return [
        node
        for node in graph.get_ordered_ops()
        if node.get_type_name() == operation
        and (source := node.input_value(at).node).get_type_name() == "Constant"
        and source.data.ndim == 2
        and source.data.dtype == np.float32
    ]


def _int8_rows(matrix: np.ndarray) -> tuple[Any, np.ndarray]:
    """A node that holds the matrix in int8 with a scale for each row, and the values that it stands for."""
    # Without VNNI, a CPU adds two neighbouring products in 16 bits. Activations reach 255, so that sum saturates
    # unless the two weights, too, add up to no more than 128.
    neighbours = np.add.reduceat(matrix, np.arange(0, matrix.shape[1], 2), axis=1)
    scales = np.maximum(np.abs(np.hstack([matrix, neighbours])).max(1, keepdims=True), _TINY) / 127
    whole = np.round(matrix / scales).astype(np.int8)
    return ops.multiply(ops.convert(ops.constant(whole), "f32"), scales), whole * scales


def _inputs_seen(graph: Any, products: list[Any], samples: list[Tokens]) -> list[np.ndarray]:
    """The (tokens, width) that reach each product."""
    probe = openvino.Model([ops.result(node.input_value(0)) for node in products], graph.get_parameters())
    request, seen = compile_graph(probe, torch.get_num_threads()), []
    for tokens in samples:
        inputs = graph_inputs(tokens, first_only=False)
        outputs = request.infer([inputs[port.any_name] for port in graph.inputs])
        seen.append([outputs[at].reshape(-1, outputs[at].shape[-1]) for at in range(len(products))])
    return [np.concatenate(parts) for parts in zip(*seen, strict=True)]


def _smoothing(weight: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """What to divide each channel by, so that its activations and its weights span the same range."""
    spread, largest = np.abs(centred).max(0), np.abs(weight).max(0)
    # A channel that was quiet in the samples may not be on other text, so none is blown up much.
    spread, largest = np.maximum(spread, np.median(spread)), np.maximum(largest, np.median(largest) / 10)
    return np.sqrt((spread + _TINY) / (largest + _TINY))


def _bytes_by_token(rows: Any) -> tuple[Any, Any]:
    """`rows` as 0 to 255, where 128 stands for zero, and each token's scale. Unsigned bytes multiply faster."""
    last, number = np.array([-1]), np.float32
    peak = ops.maximum(ops.reduce_max(rows, last, True), ops.negative(ops.reduce_min(rows, last, True)))
    scale = ops.multiply(ops.maximum(peak, _TINY), number(1 / 127))
    scaled = ops.multiply(rows, ops.divide(number(1), scale))
    return ops.fake_quantize(scaled, number(-128), number(127), number(0), number(255), 256), scale


def _quantize_products(products: list[Any], seen: np.ndarray) -> None:
    """Replaces products that share one weight, as ALBERT's layers do."""
    # Not the mean: a few tokens, such as [SEP], have huge values that it would pass on to all the others.
    weight, centre = products[0].input_value(1).node.data, np.median(seen, axis=0)
    smoothing = _smoothing(weight, seen - centre)
    for node in products:
        stored, rounded = _int8_rows(weight * smoothing)
        whole, scale = _bytes_by_token(ops.add(ops.multiply(node.input_value(0), 1 / smoothing), -centre / smoothing))
        product = ops.add(ops.matmul(whole, stored, False, True), -128 * rounded.sum(1))
        node.output(0).replace(ops.add(ops.multiply(product, scale), weight @ centre).output(0))


def quantize(graph: Any, samples: list[Tokens]) -> None:
    """Changes `graph` in place. `samples` hold no padding."""
    products = [node for node in _with_table(graph, "MatMul", 1) if node.get_attributes()["transpose_b"]]
    seen = _inputs_seen(graph, products, samples)
    sharing: dict[int, list[int]] = {}
    for at, node in enumerate(products):
        sharing.setdefault(node.input_value(1).node.data.ctypes.data, []).append(at)
    for group in sharing.values():
        _quantize_products([products[at] for at in group], np.concatenate([seen[at] for at in group]))
    # Of the embeddings, only the vocabulary's take room worth saving.
    if lookups := _with_table(graph, "Gather", 0):
        vocabulary = max((node.input_value(0) for node in lookups), key=lambda table: table.node.data.size)
        vocabulary.replace(_int8_rows(vocabulary.node.data)[0].output(0))
    graph.validate_nodes_and_infer_types()
