"""ONNX forms of the jagged operators, whose stock forms take time or memory in the square."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset18 as op

from crossfield.models.layers import recurrence  # noqa: F401  (defines its operator)

OPSET = 18
FLOAT, INT64 = ir.DataType.FLOAT, ir.DataType.INT64
Emit = Callable[..., Any]  # adds a node: (operator, *inputs, **attributes) → its output
_SERIAL = itertools.count()

torch.library.define(
    "crossfield::sum_bags",
    "(Tensor matrix, Tensor? scales, int first_row, Tensor ids, Tensor lengths, Tensor? weights)"
    " -> Tensor",
)


@torch.library.register_fake("crossfield::sum_bags")
def _shape_of_sums(matrix: Any, scales: Any, first: int, ids: Any, lengths: Any, *_: Any) -> Any:
    return matrix.new_empty(lengths.shape[0], matrix.shape[1], dtype=torch.float32)


def translations(long_bags: bool) -> dict[Any, Callable[..., Any]]:
    """Long bags are summed in a loop, which holds the vectors of only one bag at a time."""

    def sum_bags(
        matrix: Any, scales: Any, first_row: int, ids: Any, lengths: Any, weights: Any
    ) -> Any:
        def vectors_of(emit: Emit, rows: Any, weights: Any) -> Any:
            vectors = emit("Gather", matrix, rows)
            if scales is not None:
                vectors = emit("Mul", emit("Cast", vectors, to=FLOAT), emit("Gather", scales, rows))
            return vectors if weights is None else emit("Mul", vectors, weights)

        rows, lengths = op.Add(op.Cast(ids, to=INT64), first_row), op.Cast(lengths, to=INT64)
        weights = None if weights is None else op.Unsqueeze(weights, [1])
        summing = _sum_in_a_loop if long_bags else _sum_at_once
        return summing(vectors_of, rows, lengths, weights, matrix.shape[1])

    return {
        torch.ops.crossfield.sum_bags.default: sum_bags,
        torch.ops.crossfield.recur.default: _recur,
        torch.ops.aten.repeat_interleave.Tensor: _owners,
    }


def _sum_at_once(vectors_of: Emit, rows: Any, lengths: Any, weights: Any, width: int) -> Any:
    vectors = vectors_of(lambda name, *a, **k: getattr(op, name)(*a, **k), rows, weights)
    places = op.Expand(op.Unsqueeze(_owners(lengths), [1]), op.Shape(vectors))
    shape = op.Concat(op.Shape(lengths), op.Constant(value_ints=[width]), axis=0)
    return op.ScatterElements(op.ConstantOfShape(shape), places, vectors, reduction="add")


def _loop_body() -> tuple[Any, Emit]:
    body = ir.tape.Tape()

    def emit(operator: str, *inputs: Any, **attributes: Any) -> Any:
        output = ir.val(f"in_loop_{next(_SERIAL)}")  # apart from the names in the graph around it
        return body.op(operator, inputs, attributes, output=output)

    return body, emit


def _sum_in_a_loop(vectors_of: Emit, rows: Any, lengths: Any, weights: Any, width: int) -> Any:
    body, emit = _loop_body()
    ends = op.Unsqueeze(op.CumSum(lengths, op.Constant(value_int=0)), [1])
    starts = op.Sub(ends, op.Unsqueeze(lengths, [1]))
    bag, going = ir.val("bag", INT64, []), ir.val("going", ir.DataType.BOOL, [])
    span = emit("Gather", starts, bag), emit("Gather", ends, bag)
    own = (None if whole is None else emit("Slice", whole, *span) for whole in (rows, weights))
    total = emit("ReduceSum", vectors_of(emit, *own), emit("Constant", value_ints=[0]), keepdims=0)
    total.dtype, total.shape = FLOAT, ir.Shape([width])  # which gives zero rows their width
    outputs = [emit("Identity", going), total]
    graph = ir.Graph([bag, going], outputs, nodes=body.nodes, name="one_bag")
    true = op.Constant(value=ir.tensor(True))
    sums = op.Loop(op.Size(lengths), true, true, body=graph)
    sums.producer().resize_inputs(2)  # the exporter demands a carried value, and there is none
    return sums


def _recur(gates: Any, news: Any, a: Any, u_gates: Any, u_new: Any) -> Any:
    """`models.layers.recurrence.GRU`, a step in each turn."""
    (body, emit), (steps, _, width) = _loop_body(), news.shape
    name = f"step_{next(_SERIAL)}"
    t, going = ir.val(name, INT64, []), ir.val(f"{name}_going", ir.DataType.BOOL, [])
    h = ir.val(f"{name}_state", FLOAT, [None, width])
    rz = emit("Sigmoid", emit("Add", emit("Gather", gates, t), emit("MatMul", h, u_gates)))
    r, z = (
        emit("Slice", rz, *(emit("Constant", value_ints=[n]) for n in (first, first + width, 1)))
        for first in (0, width)
    )
    c = emit("Tanh", emit("Add", emit("Gather", news, t), emit("Mul", r, emit("MatMul", h, u_new))))
    state = emit("Add", h, emit("Mul", emit("Mul", z, emit("Gather", a, t)), emit("Sub", c, h)))
    outputs = [emit("Identity", going), state, emit("Identity", state)]
    graph = ir.Graph([t, going, h], outputs, nodes=body.nodes, name=name)
    zeros = op.ConstantOfShape(op.Shape(news, start=1))
    last = op.Loop(
        op.Constant(value_int=steps), op.Constant(value=ir.tensor(True)), zeros, body=graph
    )
    loop = last.producer()  # the exporter repeats the first two inputs, and gives one output
    loop.replace_input_with(2, zeros)
    loop.resize_inputs(3)
    loop.resize_outputs(2)
    return loop.outputs[1]


def _owners(repeats: Any, output_size: Any = None) -> Any:
    """[2, 0, 1] → [0, 0, 2]: how many runs have ended by each place."""
    lengths, zero = op.Cast(repeats, to=INT64), op.Constant(value_int=0)
    total = op.ReduceSum(lengths, keepdims=1)
    zeros = op.Expand(zero, op.Add(total, 1))
    ones = op.Expand(op.Constant(value_int=1), op.Shape(lengths))
    ended = op.ScatterElements(zeros, op.CumSum(lengths, zero), ones, reduction="add")
    return op.CastLike(op.Slice(op.CumSum(ended, zero), [0], total), repeats)
