"""The whole network, from ids to scores, as an ONNX graph that reads the export's table files.

`torch.export` follows the Scorer itself, so the lookups and the making of a score are written once.
The result is then checked against the Scorer at other batch sizes.
"""

import contextlib
import io
import logging
import math
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch
from onnxscript import ir
from torch import Tensor, nn
from torch.export import Dim

from crossfield.models.features import Features
from crossfield.pipeline.serving.graph import open_graph
from crossfield.pipeline.serving.layout import ONNX_FILE, block_file, score_names
from crossfield.pipeline.serving.named_inputs import DENSE, batch_of
from crossfield.pipeline.serving.onnx_operators import OPSET, translations
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.serving.table_file import Span

EXAMPLE_ROWS, CHECKED_ROWS = 5, (1, 17)
LONG_BAG = 1000  # numbers in its vectors; from here on, a loop over the rows is the quicker sum


def write_onnx(
    scorer: Scorer, folder: Path, spans: dict[str, dict[str, Span]], zero_rows: bool
) -> None:
    """`scorer` is of the export in `folder`. Raises, and leaves no file, if the graph is wrong."""
    model = _export(scorer)
    _read_tables_from_files(model.graph, spans)
    _take_numbers_one_by_one(model.graph, scorer.model.features)
    ir.passes.common.RemoveUnusedNodesPass()(model)
    ir.passes.common.ClearMetadataAndDocStringPass()(model)  # which name this machine's files
    draft = folder / f".{ONNX_FILE}"
    try:
        draft.write_bytes(ir.to_proto(model).SerializeToString())
        _check(scorer, draft, (0, *CHECKED_ROWS) if zero_rows else CHECKED_ROWS)
        draft.rename(folder / ONNX_FILE)
    finally:
        draft.unlink(missing_ok=True)


class _Network(nn.Module):
    """Takes the tables as inputs, so that they are never copied."""

    def __init__(self, scorer: Scorer, names: list[str]) -> None:
        super().__init__()
        self.scorer, self.model, self.names = scorer, scorer.model, names

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        named = dict(zip(self.names, tensors, strict=True))
        tables = [
            (block, {part: named[f"{block_file(block)}:{part}"] for part in matrix})
            for block, matrix in self.scorer.tables
        ]
        return _scores(self.scorer.with_tables(tables), named)


def _scores(scorer: Scorer, rows: dict[str, Tensor]) -> list[Tensor]:
    return list(scorer.scores(batch_of(rows, scorer.model.features)).values())


def _export(scorer: Scorer) -> ir.Model:
    features = scorer.model.features
    rows = _made_up_rows(features, EXAMPLE_ROWS)
    _scores(scorer, rows)  # so that whatever it loads and keeps holds real tensors
    tables = {
        f"{block_file(block)}:{part}": tensor
        for block, matrix in scorer.tables
        for part, tensor in matrix.items()
    }
    inputs, axes, batch = rows | tables, _axes(rows, features), Dim("rows", min=2)
    shapes = [{0: batch if axis == "rows" else Dim.DYNAMIC} for axis in axes.values()]
    network = _Network(scorer, list(inputs)).eval()
    with _quietly():
        program = torch.export.export(
            network, (list(inputs.values()),), dynamic_shapes=(shapes + [None] * len(tables),)
        )
        program.graph.eliminate_dead_code()
        program.graph_module.recompile()
        converted = torch.onnx.export(
            program,
            input_names=list(inputs),
            output_names=list(score_names(scorer.encoder.encoding).values()),
            opset_version=OPSET,
            custom_translation_table=translations(_has_long_bags(scorer)),
            optimize=False,  # onnxruntime does that on loading, and far more quickly
            verbose=False,
        )
    assert converted
    graph = converted.model.graph
    for node in graph:
        for value in node.outputs:
            value.shape = None  # in torch's symbols, some of which only hold for the example
    for value in (*graph.inputs[: len(rows)], *graph.outputs):
        rest = rows[value.name].shape[1:] if value.name in rows else ()
        value.shape = ir.Shape([axes.get(str(value.name), "rows"), *rest])
    return converted.model


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter lists the packages that it could also have used, and prints failed graphs."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def _read_tables_from_files(graph: ir.Graph, spans: dict[str, dict[str, Span]]) -> None:
    inputs = {value.name: value for value in graph.inputs}
    for file, parts in spans.items():
        for part, span in parts.items():
            table = inputs[f"{file}:{part}"]
            table.const_value = ir.ExternalTensor(
                file, *span, table.dtype, shape=table.shape, name=table.name
            )
            graph.inputs.remove(table)
            graph.register_initializer(table)


def _take_numbers_one_by_one(graph: ir.Graph, features: Features) -> None:
    """They were exported as one matrix, since each input costs torch far more than a node here."""
    matrix = next((value for value in graph.inputs if value.name == DENSE), None)
    if matrix is None:
        return
    numbers = [ir.val(f"dense/{name}", ir.DataType.FLOAT, ["rows"]) for name in features.dense]
    nodes = ir.tape.Tape()
    shape = nodes.op("Constant", [], {"value_ints": [len(numbers), -1]})
    stacked = nodes.op("Reshape", [nodes.op("Concat", numbers, {"axis": 0}), shape])
    matrix.replace_all_uses_with(nodes.op("Transpose", [stacked]))
    graph.insert_before(graph[0], nodes.nodes)
    graph.inputs.remove(matrix)
    graph.inputs.extend(numbers)


def _has_long_bags(scorer: Scorer) -> bool:
    """A bag that is not the data's, such as all of an item's raters, may be of any length."""
    lengths = scorer.encoder.encoding.ids_per_row
    return any(
        lengths.get(field.name, math.inf) * table.width(field) >= LONG_BAG
        for table in scorer.model.tables.values()
        for field in table.fields
        if field.pooling in ("sum", "mean", "weighted")
    )


def _check(scorer: Scorer, file: Path, counts: tuple[int, ...]) -> None:
    features, session = scorer.model.features, open_graph(file)
    for count in counts:
        rows = _made_up_rows(features, count)
        expected = _scores(scorer, rows)
        if DENSE in rows:
            rows |= zip((f"dense/{n}" for n in features.dense), rows.pop(DENSE).T, strict=True)
        scores = session.run(None, {name: column.numpy() for name, column in rows.items()})
        torch.testing.assert_close([*map(torch.from_numpy, scores)], expected, atol=1e-4, rtol=1e-4)


def _made_up_rows(features: Features, count: int) -> dict[str, Tensor]:
    generator, rows = torch.Generator().manual_seed(count), {}
    for field in features.plain_fields:
        if field.name in features.vectors:
            rows[f"vectors/{field.name}"] = torch.rand(count, field.size, generator=generator)
            continue
        lengths = torch.arange(2, count + 2) % 4
        total = count if field.pooling == "one" else int(lengths.sum())
        rows[f"ids/{field.name}"] = torch.randint(field.size, (total,), generator=generator)
        if field.pooling != "one":
            rows[f"lengths/{field.name}"] = lengths
        if field.pooling == "weighted":
            rows[f"weights/{field.name}"] = torch.rand(total, generator=generator)
    for sequence in features.sequences:
        lengths = (torch.arange(2, count + 2) % 4).clamp(max=sequence.max_length)
        rows[f"lengths/{sequence.name}"], total = lengths, int(lengths.sum())
        for field in sequence.fields:
            rows[f"ids/{field.name}"] = torch.randint(field.size, (total,), generator=generator)
        rows[f"gaps/{sequence.name}"] = 9 * torch.rand(total, generator=generator)
    if features.dense:
        rows[DENSE] = torch.rand(count, len(features.dense), generator=generator)
    return rows


def _axes(rows: dict[str, Tensor], features: Features) -> dict[str, str]:
    """What each input's first axis counts."""
    lists = [field.name for field in features.fields if field.pooling != "one"]
    jagged = {
        f"{kind}/{name}": f"values of {name}" for name in lists for kind in ("ids", "weights")
    }
    for sequence in features.sequences:
        names = [f"gaps/{sequence.name}", *(f"ids/{field.name}" for field in sequence.fields)]
        jagged |= dict.fromkeys(names, f"events of {sequence.name}")
    return {name: jagged.get(name, "rows") for name in rows}
