"""How declared tables are stored: packed side by side, in rows padded for FBGEMM."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from crossfield.models.base import Model, Table
from crossfield.models.features import Field
from crossfield.pipeline.config.train import TableOptimizer, TrainSettings
from crossfield.pipeline.errors import UserError

ALIGNMENT = 4  # of a fused table's width


@dataclass(frozen=True)
class Part:
    """The columns of a stored row that belong to one declared table."""

    table: str
    columns: range
    init_std: float


@dataclass(frozen=True)
class StoredTable:
    """One TorchRec table: a row for each id of a vocabulary. Padding stays zero."""

    vocabulary: str
    rows: int
    fields: tuple[Field, ...]
    parts: tuple[Part, ...]

    @property
    def name(self) -> str:
        return f"{'+'.join(part.table for part in self.parts)}/{self.vocabulary}"

    @property
    def width(self) -> int:
        return _padded(self.parts[-1].columns.stop)


class Pack:
    """Declared tables with the same fields and optimizer, served by one lookup."""

    def __init__(self, tables: dict[str, Table], optimizer: TableOptimizer) -> None:
        self.tables = dict(sorted(tables.items(), key=lambda item: -item[1].dim))
        self.optimizer = optimizer
        first = next(iter(tables.values()))
        self.fields, self.group = first.fields, first.group
        self.unpooled = self.fields[0].pooling == "none"
        self._is_ftrl = optimizer.name == "ftrl"
        self._is_flat = first.widths is not None
        by_vocabulary: dict[str, list[Field]] = {}
        for field in self.fields:
            by_vocabulary.setdefault(field.vocabulary, []).append(field)
        self.stored = [self._store(fields) for fields in by_vocabulary.values()]
        # Plain numbers for `unpack`, which is compiled.
        self._widths = [first.width(field) for field in self.fields]
        self._dims = [table.dim for table in self.tables.values()]

    def unpack(self, rows: Tensor) -> dict[str, Tensor]:
        """From the fields' stored rows side by side, [B, total width], to the declared shapes."""
        if self._is_flat:
            sizes = [size for width in self._widths for size in (width, _padded(width) - width)]
            if any(sizes[1::2]):
                rows = torch.cat(rows.split(sizes, dim=1)[::2], dim=1)
            return dict.fromkeys(self.tables, rows)
        used = sum(self._dims)
        rows = rows.unflatten(1, (len(self._widths), _padded(used)))
        if self._is_ftrl:  # the weight is read from one column, its gradient lands in the next
            return dict.fromkeys(self.tables, rows[..., :1].detach() + rows[..., 1:2])
        if self._dims == [_padded(used)]:
            return dict.fromkeys(self.tables, rows)
        parts = rows.split([*self._dims, _padded(used) - used], dim=2)
        return dict(zip(self.tables, parts[:-1], strict=True))

    def state_values(self, columns: int) -> int:
        """The fp32 numbers that the optimizer keeps beside a row of this width."""
        return {"rowwise_adagrad": 1, "adagrad": columns}.get(self.optimizer.name, 0)

    def _store(self, fields: list[Field]) -> StoredTable:
        parts, start = [], 0
        for name, table in self.tables.items():
            columns = range(start, start + table.width(fields[0]))
            parts.append(Part(name, columns, 0.0 if self._is_ftrl else table.init_std))
            start = columns.stop
        rows = max(field.size for field in fields)
        return StoredTable(fields[0].vocabulary, rows, tuple(fields), tuple(parts))


def pack_tables(model: Model, settings: TrainSettings) -> list[Pack]:
    packs: dict[object, dict[str, Table]] = {}
    for name, table in model.tables.items():
        if not table.fields:
            raise UserError(f"The data has no field for the model's table {name}.")
        optimizer = settings.table_optimizer(table.group).name
        if optimizer == "rowwise_adagrad" and settings.sharding == "column_wise":
            raise UserError(
                "train.sharding=column_wise would split the rows that row-wise Adagrad averages "
                f"over. Set train.tables.{table.group}.name=adagrad, or choose another sharding."
            )
        is_ftrl = optimizer == "ftrl"
        if is_ftrl and (table.dim != 1 or table.widths is not None):
            raise UserError(
                f"train.tables.{table.group}.name=ftrl is for tables of width 1, "
                f"and {name} is {table.dim} wide."
            )
        packable = table.pack and table.widths is None and not is_ftrl
        packs.setdefault((table.fields, table.group) if packable else name, {})[name] = table
    return [
        Pack(tables, settings.table_optimizer(next(iter(tables.values())).group))
        for tables in packs.values()
    ]


def table_bytes(packs: Sequence[Pack], fp16: bool) -> dict[str, int]:
    """By stored table, with its optimizer's state."""
    return {
        stored.name: stored.rows
        * (stored.width * (2 if fp16 else 4) + pack.state_values(stored.width) * 4)
        for pack in packs
        for stored in pack.stored
    }


def _padded(width: int) -> int:
    return -(-width // ALIGNMENT) * ALIGNMENT
