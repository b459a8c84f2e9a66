"""ONNX forms of the torch operators that the tracing exporter lacks, or turns into slow loops."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.onnx import TensorProtoDataType, symbolic_helper

OPSET = 18


@contextlib.contextmanager
def extra_operators(long_bags: bool) -> Iterator[None]:
    """Long bags keep the exporter's loop, which holds the vectors of only one bag at a time."""
    operators: dict[str, Callable[..., Any]] = {
        "aten::mT": _swap_last_axes,
        "aten::repeat_interleave": _repeat_interleave,
    }
    if not long_bags:
        operators["aten::embedding_bag"] = _sum_bags
    for name, function in operators.items():
        torch.onnx.register_custom_op_symbolic(name, function, OPSET)
    try:
        yield
    finally:
        for name in operators:
            torch.onnx.unregister_custom_op_symbolic(name, OPSET)


def _swap_last_axes(graph: Any, tensor: Any) -> Any:
    rank = tensor.type().dim()
    return graph.op("Transpose", tensor, perm_i=[*range(rank - 2), rank - 1, rank - 2])


def _repeat_interleave(graph: Any, *arguments: Any) -> Any:
    if len(arguments) == 2:  # (repeats, output_size)
        return _owners(graph, arguments[0])
    tensor, repeats, dim, _ = arguments
    if symbolic_helper._is_none(dim):
        tensor, axis = graph.op("Reshape", tensor, _constant(graph, [-1])), 0
    else:
        axis = symbolic_helper._get_const(dim, "i", "dim")
    size = graph.op("Gather", graph.op("Shape", tensor), _constant(graph, [axis]))
    return graph.op(
        "Gather", tensor, _owners(graph, graph.op("Expand", repeats, size)), axis_i=axis
    )


def _sum_bags(graph: Any, matrix: Any, ids: Any, offsets: Any, *options: Any) -> Any:
    """`embedding_bag` as the plain lookup calls it: a sum, perhaps weighted."""
    second, weights = _constant(graph, [1]), options[3]
    vectors = graph.op("Gather", matrix, ids)
    if not symbolic_helper._is_none(weights):
        vectors = graph.op("Mul", vectors, graph.op("Unsqueeze", weights, second))
    bounds = graph.op("Concat", offsets, graph.op("Shape", ids), axis_i=0)
    ends = graph.op("Slice", bounds, second, graph.op("Shape", bounds))
    owners = graph.op("Unsqueeze", _owners(graph, graph.op("Sub", ends, offsets)), second)
    places = graph.op("Expand", owners, graph.op("Shape", vectors))
    width = _constant(graph, [matrix.type().varyingSizes()[1]])  # for shape inference
    shape = graph.op("Concat", graph.op("Shape", offsets), width, axis_i=0)
    zeros = graph.op("ConstantOfShape", shape)
    return graph.op("ScatterElements", zeros, places, vectors, reduction_s="add"), None, None, None


def _owners(graph: Any, lengths: Any) -> Any:
    """[2, 0, 1] → [0, 0, 2]: how many runs have ended by each place."""
    lengths = graph.op("Cast", lengths, to_i=TensorProtoDataType.INT64)
    lengths = graph.op("Reshape", lengths, _constant(graph, [-1]))
    axis, total = _constant(graph, 0), graph.op("ReduceSum", lengths, keepdims_i=1)
    zeros = graph.op("Expand", _constant(graph, [0]), graph.op("Add", total, _constant(graph, [1])))
    ones = graph.op("Expand", _constant(graph, [1]), graph.op("Shape", lengths))
    ends = graph.op("CumSum", lengths, axis)
    ended = graph.op("ScatterElements", zeros, ends, ones, reduction_s="add")
    return graph.op("Slice", graph.op("CumSum", ended, axis), _constant(graph, [0]), total)


def _constant(graph: Any, value: int | list[int]) -> Any:
    return graph.op("Constant", value_t=torch.tensor(value))
