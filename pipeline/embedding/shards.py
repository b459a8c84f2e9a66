"""The pieces of the tables that this rank holds, as plain tensors with global coordinates."""

import contextlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torchrec.distributed.batched_embedding_kernel import (
    BaseBatchedEmbeddingBag,
    BatchedFusedEmbeddingBag,
)

from crossfield.pipeline.checkpoints.regions import Region, state_key, table_key
from crossfield.pipeline.data.hiding import Mask
from crossfield.pipeline.embedding.collections import stored_by_key
from crossfield.pipeline.embedding.layout import Pack, Part, StoredTable, lookups_of
from crossfield.pipeline.machine import usable_cpus

SEEDED_ROWS = 4096  # rows that are drawn from one seed


@dataclass(frozen=True)
class Shard:
    stored: StoredTable
    first_row: int
    first_column: int
    weight: Tensor  # [rows, columns], the kernel's own memory
    state: Tensor | None  # Adagrad's sums: [rows], or like `weight`

    def parts(self) -> Iterator[tuple[Part, int, Tensor]]:
        """For each declared table with columns here: the first of them, and their weights."""
        for part in self.stored.parts:
            start = max(part.columns.start, self.first_column)
            stop = min(part.columns.stop, self.first_column + self.weight.shape[1])
            if start < stop:
                local = self.weight[:, start - self.first_column : stop - self.first_column]
                yield part, start - part.columns.start, local


class Span(NamedTuple):
    weight: Tensor
    state: Tensor | None


@dataclass(frozen=True)
class Kernel:
    """One FBGEMM module and its shards. Only those of replicated tables are not fused."""

    pack: Pack
    module: Any
    fused: bool
    shards: list[Shard]

    @property
    def cached(self) -> bool:
        """Whether its tables lie in host memory, behind a cache on the GPU."""
        return self.fused and bool(self.module.lxu_cache_weights.numel())

    @cached_property
    def spans(self) -> list[Span]:
        """The shards' memory, joined where it lies end to end, for rules that treat rows alike."""
        spans: list[Span] = []
        for shard in self.shards:
            span = Span(shard.weight, shard.state)
            if spans and all(map(_continues, spans[-1], span, strict=True)):
                span = Span(*map(_joined, spans.pop(), span, strict=True))
            spans.append(span)
        return spans


class LocalTables:
    def __init__(self, packs: Sequence[Pack], collections: nn.ModuleList) -> None:
        tables = stored_by_key(packs)
        self.kernels = [
            _kernel(lookup.pack, module, tables)
            for lookup, collection in zip(lookups_of(packs), collections, strict=True)
            for sharding in collection._lookups  # type: ignore[union-attr]
            for module in sharding.modules()
            if isinstance(module, BaseBatchedEmbeddingBag)
        ]
        for shard in self._shards():
            shard.weight.zero_()  # the padding stays so

    def initialise(self, seed: int, fresh: Mapping[str, Mask] | None = None) -> None:
        """A row's values depend on the seed, its table and its number, and not on the sharding.

        `fresh` marks the only rows to start anew, by stored table.
        """
        blocks = (
            (shard, start, None if fresh is None else fresh[shard.stored.name], seed)
            for shard in self._shards()
            for start in range(
                shard.first_row - shard.first_row % SEEDED_ROWS,
                shard.first_row + len(shard.weight),
                SEEDED_ROWS,
            )
        )
        with ThreadPoolExecutor(usable_cpus()) as pool:
            list(pool.map(lambda block: _draw(*block), blocks, buffersize=256))

    def _shards(self) -> Iterator[Shard]:
        return (shard for kernel in self.kernels for shard in kernel.shards)

    @contextlib.contextmanager
    def uncached(self) -> Iterator[None]:
        """In this block the shards are the only copy: GPU caches are written back, then emptied."""
        cached = [kernel.module for kernel in self.kernels if kernel.cached]
        for module in cached:
            module.flush()
        yield
        for module in cached:
            module.reset_cache_states()

    def weight_regions(self) -> Iterator[Region]:
        """By declared table, so that a checkpoint knows nothing of packing or sharding."""
        for shard in self._shards():
            for part, column, weight in shard.parts():
                key = table_key(part.table, shard.stored.vocabulary)
                shape = (shard.stored.rows, len(part.columns))
                yield Region(key, shape, (shard.first_row, column), weight)

    def state_regions(self) -> Iterator[Region]:
        for kernel in self.kernels:
            optimizer = kernel.pack.optimizer.name
            for shard in kernel.shards:
                key = state_key(optimizer, shard.stored.name)
                rows, width = shard.stored.rows, shard.stored.width
                if optimizer == "ftrl":
                    yield Region(key, (rows, 2), (shard.first_row, 0), shard.weight[:, 2:])
                elif shard.state is not None:
                    dims, corner = shard.state.dim(), (shard.first_row, shard.first_column)
                    yield Region(key, (rows, width)[:dims], corner[:dims], shard.state)


def _kernel(
    pack: Pack, module: BaseBatchedEmbeddingBag, tables: dict[str, tuple[Pack, StoredTable]]
) -> Kernel:
    fused = isinstance(module, BatchedFusedEmbeddingBag)
    weights = module.split_embedding_weights()
    if pack.optimizer.name in ("sgd", "ftrl"):
        states: list[Tensor | None] = [None] * len(weights)
    elif fused:
        states = [state for (state,) in module.emb_module.split_optimizer_states()]
    else:
        shapes = [w.shape[: 1 if pack.optimizer.name == "rowwise_adagrad" else 2] for w in weights]
        sizes = [shape.numel() for shape in shapes]
        memory = torch.zeros(sum(sizes), device=weights[0].device).split(sizes)
        states = [state.view(shape) for state, shape in zip(memory, shapes, strict=True)]
    shards = []
    for table, weight, state in zip(module.config.embedding_tables, weights, states, strict=True):
        row, column = table.local_metadata.shard_offsets if table.local_metadata else (0, 0)
        shards.append(Shard(tables[table.name][1], row, column, weight.detach(), state))
    return Kernel(pack, module.emb_module, fused, shards)


def _continues(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None:
        return True
    same_memory = first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
    adjacent = first.storage_offset() + first.numel() == second.storage_offset()
    return bool(same_memory and adjacent and first.shape[1:] == second.shape[1:])


def _joined(first: Any, second: Any) -> Any:
    if first is None:
        return None
    return first.as_strided((len(first) + len(second), *first.shape[1:]), first.stride())


def _draw(shard: Shard, start: int, fresh: Mask | None, seed: int) -> None:
    """The shard's rows among the `SEEDED_ROWS` from `start` on."""
    first, stop = (
        max(start, shard.first_row),
        min(start + SEEDED_ROWS, shard.first_row + len(shard.weight)),
    )
    local = slice(first - shard.first_row, stop - shard.first_row)
    rows: Any = slice(None)
    if fresh is not None:
        if not fresh[first:stop].any():
            return
        rows = torch.from_numpy(np.flatnonzero(fresh[first:stop]))
        for values in (shard.weight, shard.state):
            if values is not None:
                values[local][rows] = 0
    for part, column, weight in shard.parts():
        if part.init_std:
            name = zlib.crc32(table_key(part.table, shard.stored.vocabulary).encode())
            random = np.random.default_rng((seed, name, start))
            drawn = random.standard_normal((stop - start, len(part.columns)), np.float32)
            own = drawn[first - start :, column : column + weight.shape[1]] * np.float32(
                part.init_std
            )
            weight[local][rows] = torch.from_numpy(own)[rows].to(weight)
