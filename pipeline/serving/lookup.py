"""The plain embedding lookup: what `models.base.Table` describes, without TorchRec."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from operator import itemgetter

import torch
from torch import Tensor
from torch.nn import functional

from crossfield.models.base import Model, Read, Table
from crossfield.models.features import Bag, Field
from crossfield.pipeline.serving.layout import Block

# A block's numbers: `vectors` [rows, width], and `scales` [rows, 1] where the vectors are int8.
Matrix = Mapping[str, Tensor]


def plan_blocks(tables: Mapping[str, Table]) -> list[Block]:
    blocks: dict[tuple[str, int], Block] = {}
    for name, table in tables.items():
        for field in table.fields:
            width = table.width(field)
            block = blocks.setdefault((name, width), Block(table=name, width=width))
            if field.vocabulary not in block.first_row:
                block.first_row[field.vocabulary] = block.rows
                block.rows += field.size
    return list(blocks.values())


def look_up(
    name: str,
    model: Model,
    stored: Iterable[tuple[Block, Matrix]],
    bags: Mapping[str, Bag],
    dense: Tensor,
) -> dict[Read, Tensor]:
    """The vectors of one table, for bags from `model_bags`.

    A block's single ids take one gather, and so do its numbers, however many fields there are.
    """
    table = model.tables[name]
    found: dict[Read, Tensor] = {}
    parts: list[tuple[list[Field], Tensor]] = []  # fields, and their vectors [B, fields, width]
    for block, matrix in stored:
        if block.table != name:
            continue
        single, numbers = [], []
        for field in table.fields:
            if field.vocabulary not in block.first_row:
                continue
            bag, first_row = bags[field.name], block.first_row[field.vocabulary]
            if field.pooling == "none":
                found[name, field.name] = gather(matrix, bag.ids.long() + first_row)
            elif field.pooling == "number":
                numbers.append(field)
            elif bag.lengths is None and bag.weights is None:
                single.append(field)
            else:
                parts.append(([field], _pool(matrix, bag, first_row).unsqueeze(1)))
        if single:
            ids = torch.stack([bags[field.name].ids for field in single], dim=1)
            parts.append((single, gather(matrix, ids.long() + _first_rows(block, single))))
        if numbers:
            places = torch.tensor([model.features.dense.index(field.name) for field in numbers])
            values = dense.index_select(1, places).unsqueeze(2)
            parts.append((numbers, values * gather(matrix, _first_rows(block, numbers))))
    return found | ({name: _in_declared_order(table, parts)} if parts else {})


def _first_rows(block: Block, fields: list[Field]) -> Tensor:
    return torch.tensor([block.first_row[field.vocabulary] for field in fields])


def _in_declared_order(table: Table, parts: list[tuple[list[Field], Tensor]]) -> Tensor:
    """Joins the parts, moving each run of neighbouring fields as one piece."""
    found = {f: (n, i) for n, (fields, _) in enumerate(parts) for i, f in enumerate(fields)}
    pieces = []
    for number, run in groupby(map(found.__getitem__, table.pooled), key=itemgetter(0)):
        places, (fields, piece) = [place for _, place in run], parts[number]
        if len(places) < len(fields):
            piece = piece[:, places[0] : places[-1] + 1]
        pieces.append(piece if table.widths is None else piece.flatten(1))
    return torch.cat(pieces, dim=1) if len(pieces) > 1 else pieces[0]


def gather(matrix: Matrix, rows: Tensor) -> Tensor:
    vectors = functional.embedding(rows, matrix["vectors"])
    if "scales" in matrix:
        return vectors.float() * functional.embedding(rows, matrix["scales"])
    return vectors


def _pool(matrix: Matrix, bag: Bag, first_row: int) -> Tensor:
    if bag.lengths is None:
        assert bag.weights is not None
        return gather(matrix, bag.ids.long() + first_row) * bag.weights.unsqueeze(1)
    vectors = matrix["vectors"]
    if torch.compiler.is_exporting():  # as one node, which `onnx_operators` writes out
        return torch.ops.crossfield.sum_bags(vectors, matrix.get("scales"), first_row, *bag)
    rows = bag.ids.long() + first_row
    if "scales" in matrix:  # widen each distinct row once
        distinct, rows = torch.unique(rows, return_inverse=True)
        vectors = gather(matrix, distinct)
    lengths = bag.lengths.long()
    return functional.embedding_bag(
        rows, vectors, lengths.cumsum(0) - lengths, mode="sum", per_sample_weights=bag.weights
    )
