"""The plain embedding lookup: what `models.base.Table` describes, without TorchRec."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor
from torch.nn import functional

from crossfield.models.base import Table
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
    name: str, table: Table, stored: Iterable[tuple[Block, Matrix]], bags: Mapping[str, Bag]
) -> Tensor:
    """The vectors of one table, for bags from `model_bags`."""
    parts: list[tuple[list[Field], Tensor]] = []  # fields, and their vectors [B, fields, width]
    for block, matrix in stored:
        if block.table != name:
            continue
        single = []
        for field in table.fields:
            if field.vocabulary not in block.first_row:
                continue
            bag, first_row = bags[field.name], block.first_row[field.vocabulary]
            if field.pooling == "none":
                return _gather(matrix, bag.ids.long() + first_row).unsqueeze(1)
            if bag.lengths is None and bag.weights is None:
                single.append(field)
            else:
                parts.append(([field], _pool(matrix, bag, first_row).unsqueeze(1)))
        if single:
            ids = torch.stack([bags[field.name].ids for field in single], dim=1)
            first_rows = torch.tensor([block.first_row[field.vocabulary] for field in single])
            parts.append((single, _gather(matrix, ids.long() + first_rows)))
    if len(parts) == 1:
        vectors = parts[0][1]
        return vectors if table.widths is None else vectors.flatten(1)
    by_field = {field: part[:, i] for fields, part in parts for i, field in enumerate(fields)}
    ordered = [by_field[field] for field in table.fields]
    return torch.stack(ordered, dim=1) if table.widths is None else torch.cat(ordered, dim=1)


def _gather(matrix: Matrix, rows: Tensor) -> Tensor:
    vectors = functional.embedding(rows, matrix["vectors"])
    if "scales" in matrix:
        return vectors.float() * functional.embedding(rows, matrix["scales"])
    return vectors


def _pool(matrix: Matrix, bag: Bag, first_row: int) -> Tensor:
    rows, vectors = bag.ids.long() + first_row, matrix["vectors"]
    if bag.lengths is None:
        assert bag.weights is not None
        return _gather(matrix, rows) * bag.weights.unsqueeze(1)
    if "scales" in matrix:  # widen each distinct row once
        distinct, rows = torch.unique(rows, return_inverse=True)
        vectors = _gather(matrix, distinct)
    lengths = bag.lengths.long()
    return functional.embedding_bag(
        rows, vectors, lengths.cumsum(0) - lengths, mode="sum", per_sample_weights=bag.weights
    )
