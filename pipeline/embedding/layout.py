"""How declared tables are stored, side by side in rows padded for FBGEMM, and how they are read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from crossfield.models.base import Model, Read, Table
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

    @property
    def chained(self) -> bool:
        """Whether its fields' bags follow one another, as one TorchRec feature.

        The features of a lookup all have one count of bags, and an unpooled field has a bag for
        each id. Chained, any mix of fields is one call of the kernel, and so one update.
        """
        return any(field.pooling == "none" for field in self.fields)


@dataclass(frozen=True)
class Lookup:
    """One call of a TorchRec collection: one chained table, or all of a pack's others."""

    pack: Pack
    stored: tuple[StoredTable, ...]
    fields: tuple[Field, ...]
    chained: bool

    @property
    def weighted(self) -> bool:
        return any(field.pooling in ("mean", "weighted", "number") for field in self.fields)


class StoredRows(NamedTuple):
    """What a pack's lookups found."""

    pooled: Tensor | None  # [B, total width]: the pooled fields' rows side by side
    unpooled: dict[str, Tensor]  # by field: [N, width]


class Pack:
    """Declared tables with the same fields and optimizer, which share their stored rows."""

    def __init__(self, tables: dict[str, Table], optimizer: TableOptimizer) -> None:
        self.tables = dict(sorted(tables.items(), key=lambda item: -item[1].dim))
        self.optimizer = optimizer
        first = next(iter(tables.values()))
        self.fields, self.group = first.fields, first.group
        self.pooled = first.pooled
        self._is_ftrl = optimizer.name == "ftrl"
        self._is_flat = first.widths is not None
        by_vocabulary: dict[str, list[Field]] = {}
        for field in self.fields:
            by_vocabulary.setdefault(field.vocabulary, []).append(field)
        self.stored = [self._store(fields) for fields in by_vocabulary.values()]
        self.lookups = [Lookup(self, (s,), s.fields, True) for s in self.stored if s.chained]
        if plain := {s.vocabulary: s for s in self.stored if not s.chained}:
            fields = tuple(field for field in self.fields if field.vocabulary in plain)
            self.lookups.append(Lookup(self, tuple(plain.values()), fields, False))
        self._widths = [first.width(field) for field in first.pooled]
        self._unpooled_widths = {field.name: first.width(field) for field in first.unpooled}
        self._dims = [table.dim for table in self.tables.values()]
        self.is_uniform = not first.unpooled and len(set(self._widths)) == 1

    def unpack(self, rows: StoredRows) -> dict[Read, Tensor]:
        """In the declared shapes."""
        found: dict[Read, Tensor] = {}
        if rows.pooled is not None:
            pooled = rows.pooled if self._is_flat else rows.pooled.unflatten(1, self._by_field)
            found.update(self._by_table(pooled, self._widths))
        for name, own in rows.unpooled.items():
            for table, part in self._by_table(own, [self._unpooled_widths[name]]).items():
                found[table, name] = part
        return found

    def state_values(self, columns: int) -> int:
        """The fp32 numbers that the optimizer keeps beside a row of this width."""
        return {"rowwise_adagrad": 1, "adagrad": columns}.get(self.optimizer.name, 0)

    @property
    def _by_field(self) -> tuple[int, int]:
        return len(self._widths), _padded(sum(self._dims))

    def _by_table(self, rows: Tensor, widths: list[int]) -> dict[str, Tensor]:
        """The last axis is a stored row, or in a flat table the rows of these widths."""
        if self._is_flat:
            sizes = [size for width in widths for size in (width, _padded(width) - width)]
            if any(sizes[1::2]):
                rows = torch.cat(rows.split(sizes, dim=1)[::2], dim=1)
            return dict.fromkeys(self.tables, rows)
        used = sum(self._dims)
        if self._is_ftrl:  # the weight is read from one column, its gradient lands in the next
            return dict.fromkeys(self.tables, rows[..., :1].detach() + rows[..., 1:2])
        if self._dims == [_padded(used)]:
            return dict.fromkeys(self.tables, rows)
        parts = rows.split([*self._dims, _padded(used) - used], dim=-1)
        return dict(zip(self.tables, parts[:-1], strict=True))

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


def lookups_of(packs: Sequence[Pack]) -> list[Lookup]:
    return [lookup for pack in packs for lookup in pack.lookups]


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
