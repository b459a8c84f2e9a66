"""The whole network, from ids to scores, as an ONNX graph that reads the export's table files.

The graph is traced, which takes a fraction of a second where `torch.export` takes many. A trace
can freeze a batch size, so the result is checked against the Scorer at other sizes.
"""

import io
import warnings
from pathlib import Path

import onnx
import onnxruntime
import torch
from onnx.helper import make_tensor_value_info, np_dtype_to_tensor_dtype
from torch import Tensor, nn

from crossfield.models.features import Bag, Features
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.serving.layout import ONNX_FILE, block_file
from crossfield.pipeline.serving.onnx_operators import OPSET, extra_operators
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.serving.table_file import Span

TRACED_ROWS, CHECKED_ROWS = 5, (1, 17)
LONG_BAG = 1000  # numbers in its vectors; from here on, a loop over the rows is the quicker sum


def write_onnx(scorer: Scorer, folder: Path, spans: dict[str, dict[str, Span]]) -> None:
    """`scorer` is of the export in `folder`. Raises, and leaves no file, if the graph is wrong."""
    rows = _made_up_rows(scorer.model.features, TRACED_ROWS)
    tables = {
        f"{block_file(block)}:{part}": tensor
        for block, matrix in scorer.tables
        for part, tensor in matrix.items()
    }
    axes = {name: _axis(name, scorer.model.features) for name in rows}
    graph = (traced := _trace(scorer, rows | tables, axes)).graph

    # Declared afresh: the tables were traced as inputs, and unused columns were dropped.
    del graph.input[:], graph.output[:]
    graph.input.extend(make_tensor_value_info(n, _type(rows[n]), [axes[n]]) for n in rows)
    graph.output.append(make_tensor_value_info("score", onnx.TensorProto.FLOAT, ["rows"]))
    for name, tensor in tables.items():
        file, _, part = name.rpartition(":")
        stored = graph.initializer.add(name=name, data_type=_type(tensor), dims=tensor.shape)
        stored.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": file, **spans[file][part]._asdict()}.items():
            stored.external_data.add(key=key, value=str(value))

    draft = folder / f".{ONNX_FILE}"
    try:
        draft.write_bytes(traced.SerializeToString())
        _check(scorer, draft)
        draft.rename(folder / ONNX_FILE)
    finally:
        draft.unlink(missing_ok=True)


class _Network(nn.Module):
    def __init__(self, scorer: Scorer, names: list[str]) -> None:
        super().__init__()
        self.scorer, self.model, self.names = scorer, scorer.model, names

    def forward(self, *tensors: Tensor) -> Tensor:
        named = dict(zip(self.names, tensors, strict=True))
        tables = [
            (block, {part: named[f"{block_file(block)}:{part}"] for part in matrix})
            for block, matrix in self.scorer.tables
        ]
        return self.scorer.with_tables(tables).scores(_batch(named, self.model.features))


def _trace(scorer: Scorer, inputs: dict[str, Tensor], axes: dict[str, str]) -> onnx.ModelProto:
    content = io.BytesIO()
    torch._C._jit_set_onnx_log_output_stream("stderr")  # a failure prints its graph
    with extra_operators(_has_long_bags(scorer)), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Network(scorer, list(inputs)).eval(),
            tuple(inputs.values()),
            content,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=["score"],
            dynamic_axes={name: {0: axis} for name, axis in axes.items()},
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_from_string(content.getvalue())


def _has_long_bags(scorer: Scorer) -> bool:
    lengths = {field.name: field.mean_length for field in scorer.encoder.encoding.fields}
    return scorer.history is not None or any(
        lengths.get(field.name, 1) * table.width(field) >= LONG_BAG
        for table in scorer.model.tables.values()
        for field in table.fields
        if field.pooling != "one"
    )


def _check(scorer: Scorer, file: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures arrive as exceptions
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    for count in CHECKED_ROWS:
        rows = _made_up_rows(scorer.model.features, count)
        (scores,) = session.run(None, {name: column.numpy() for name, column in rows.items()})
        expected = scorer.scores(_batch(rows, scorer.model.features))
        torch.testing.assert_close(torch.from_numpy(scores), expected, atol=1e-4, rtol=1e-4)


def _made_up_rows(features: Features, count: int) -> dict[str, Tensor]:
    """The graph's inputs, by name."""
    generator, rows = torch.Generator().manual_seed(count), {}
    for field in features.fields:
        lengths = torch.arange(2, count + 2) % 4
        total = count if field.pooling == "one" else int(lengths.sum())
        rows[f"ids/{field.name}"] = torch.randint(field.size, (total,), generator=generator)
        if field.pooling != "one":
            rows[f"lengths/{field.name}"] = lengths
        if field.pooling == "weighted":
            rows[f"weights/{field.name}"] = torch.rand(total, generator=generator)
    return rows | {f"dense/{n}": torch.rand(count, generator=generator) for n in features.dense}


def _batch(rows: dict[str, Tensor], features: Features) -> Batch:
    bags = {
        name: Bag(rows[f"ids/{name}"], rows.get(f"lengths/{name}"), rows.get(f"weights/{name}"))
        for name in (field.name for field in features.fields)
    }
    if features.dense:
        return Batch(bags, torch.stack([rows[f"dense/{n}"] for n in features.dense], dim=1))
    first = next(iter(bags.values()))
    count = (first.ids if first.lengths is None else first.lengths).shape[0]
    return Batch(bags, torch.zeros(count, 0))


def _axis(input_name: str, features: Features) -> str:
    kind, _, name = input_name.partition("/")
    in_bags = any(field.name == name and field.pooling != "one" for field in features.fields)
    return f"values of {name}" if in_bags and kind != "lengths" else "rows"


def _type(tensor: Tensor) -> int:
    return np_dtype_to_tensor_dtype(tensor.numpy().dtype)
