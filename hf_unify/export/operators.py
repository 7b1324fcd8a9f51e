"""ONNX for the operations of our heads that torch cannot translate at a length of any size.

Each function takes the graph and the traced arguments of its namesake in torch.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.onnx.symbolic_helper import parse_args

# The first with LayerNormalization, so that old runtimes read the graph too.
OPSET = 17


def _constant(graph: Any, value: Any) -> Any:
    return graph.op("Constant", value_t=torch.as_tensor(value))


def _size(graph: Any, tensor: Any, axes: int | list[int]) -> Any:
    return graph.op("Gather", graph.op("Shape", tensor), _constant(graph, axes))


def _transposed(graph: Any, tensor: Any) -> Any:
    return graph.op("Einsum", tensor, equation_s="...ij->...ji")


@parse_args("v", "i", "i", "i")
def _unfold(graph: Any, tensor: Any, axis: int, width: int, step: int) -> Any:
    """Of a tensor (rows, length, size), along its length."""
    end = graph.op("Sub", _size(graph, tensor, axis), _constant(graph, width - 1))
    starts = graph.op("Range", _constant(graph, 0), end, _constant(graph, step))
    places = graph.op("Add", graph.op("Unsqueeze", starts, _constant(graph, [1])), _constant(graph, range(width)))
    return _transposed(graph, graph.op("Gather", tensor, places, axis_i=axis))


@parse_args("v", "i", "i")
def _sorted(graph: Any, tensor: Any, axis: int, descending: int) -> Any:
    return graph.op("TopK", tensor, _size(graph, tensor, [axis]), axis_i=axis, largest_i=descending, outputs=2)[1]


def _argsort(graph: Any, tensor: Any, *options: Any) -> Any:
    """TopK is always stable, so that option is dropped. It comes first where it is given."""
    return _sorted(graph, tensor, *options[-2:])


@parse_args("v", "none", "v", "v", "f", "none")
def _layer_norm(graph: Any, tensor: Any, _: Any, weight: Any, bias: Any, eps: float, __: Any) -> Any:
    """Over the last axis, whose size torch would need as a plain number."""
    if weight.node().mustBeNone():
        weight = graph.op("ConstantOfShape", _size(graph, tensor, [-1]), value_t=torch.ones(1))
    return graph.op("LayerNormalization", tensor, weight, *([] if bias.node().mustBeNone() else [bias]), epsilon_f=eps)


_OPERATORS: dict[str, Callable[..., Any]] = {
    "aten::mT": _transposed,
    "aten::unfold": _unfold,
    "aten::argsort": _argsort,
    "aten::layer_norm": _layer_norm,
}


@contextmanager
def extra_operators() -> Iterator[None]:
    """torch's table of translations is global, so ours are in it only meanwhile."""
    for name, translate in _OPERATORS.items():
        torch.onnx.register_custom_op_symbolic(name, translate, OPSET)
    try:
        yield
    finally:
        for name in _OPERATORS:
            torch.onnx.unregister_custom_op_symbolic(name, OPSET)
