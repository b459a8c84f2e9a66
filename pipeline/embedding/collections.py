"""Lookups as TorchRec collections: bags of ids in, stored rows out."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import torch
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode
from torch import Tensor, nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import (
    DataType,
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    KeyedJaggedTensor,
    KeyedTensor,
)
from torchrec.optim import RowWiseAdagrad

from crossfield.models.features import Bag, Field
from crossfield.models.layers.permutation import permuted
from crossfield.pipeline.embedding.layout import Lookup, Pack, StoredRows, StoredTable, lookups_of

EPSILON = 1e-8  # of both Adagrads
_OPTIMIZERS = {
    "rowwise_adagrad": RowWiseAdagrad,
    "adagrad": torch.optim.Adagrad,
    "sgd": torch.optim.SGD,
    "ftrl": torch.optim.SGD,  # only collects the gradient: see ftrl.py
}


def stored_by_key(packs: Sequence[Pack]) -> dict[str, tuple[Pack, StoredTable]]:
    """TorchRec's name for each table. Users' column names need not be valid module names."""
    pairs = [(pack, stored) for pack in packs for stored in pack.stored]
    return {f"table{number}": pair for number, pair in enumerate(pairs)}


def build_collections(packs: Sequence[Pack], fp16: bool) -> nn.ModuleList:
    """One collection for each lookup, on the meta device: nothing is allocated before sharding."""
    collections = nn.ModuleList()
    for lookup in lookups_of(packs):
        pack = lookup.pack
        half = fp16 and pack.optimizer.name != "ftrl"
        configs = [
            EmbeddingBagConfig(
                name=key,
                num_embeddings=stored.rows,
                embedding_dim=stored.width,
                feature_names=[
                    field.name for field in stored.fields[: 1 if stored.chained else None]
                ],
                data_type=DataType.FP16 if half else DataType.FP32,
                init_fn=lambda weight: weight,  # shards are initialised by global row, later
            )
            for key, (owner, stored) in stored_by_key(packs).items()
            if owner is pack and stored in lookup.stored
        ]
        collection = EmbeddingBagCollection(configs, lookup.weighted, torch.device("meta"))
        _apply_optimizer_in_backward(
            _OPTIMIZERS[pack.optimizer.name],
            collection.parameters(),
            {"lr": 1.0},
            register_hook=False,
        )
        collections.append(collection)
    return collections


def fused_params(device: str) -> dict[str, object]:
    """An id out of range must fail, not train row 0. The CPU lookup checks that by itself."""
    check = BoundsCheckMode.NONE if device == "cpu" else BoundsCheckMode.FATAL
    return {"eps": EPSILON, "bounds_check_mode": check}


def bag_counts(lookup: Lookup, bags: Mapping[str, Bag]) -> list[int]:
    """How many vectors each field of a chained lookup gets, or else all of them."""
    return [
        len(bag.ids if field.pooling == "none" or bag.lengths is None else bag.lengths)
        for field in (lookup.fields if lookup.chained else lookup.fields[:1])
        for bag in [bags[field.name]]
    ]


def jagged_ids(
    lookup: Lookup, bags: Mapping[str, Bag], counts: list[int], stride: int
) -> KeyedJaggedTensor:
    """The lookup's input, with empty bags added up to `stride` for each feature."""
    own = [Bag(bags[f.name].ids) if f.pooling == "none" else bags[f.name] for f in lookup.fields]
    sizes = [len(bag.ids) for bag in own]  # known here, so no device has to be asked
    sizes = [sum(sizes)] if lookup.chained else sizes
    lengths = torch.ones(len(sizes), stride, dtype=torch.long)
    lengths[:, sum(counts) :] = 0
    for index, bag in enumerate(own):
        if bag.lengths is not None:
            feature, start = (0, sum(counts[:index])) if lookup.chained else (index, 0)
            lengths[feature, start : start + len(bag.lengths)] = bag.lengths
    weights = None
    if lookup.weighted:
        weights = torch.cat(
            [torch.ones(len(bag.ids)) if bag.weights is None else bag.weights for bag in own]
        )
    return KeyedJaggedTensor(
        [field.name for field in lookup.fields[: len(sizes)]],
        torch.cat([bag.ids for bag in own]).long(),
        weights,
        lengths.flatten(),
        stride=stride,
        length_per_key=sizes,
    )


def stored_rows(pack: Pack, results: Iterator[tuple[KeyedTensor, list[int]]]) -> StoredRows:
    """Takes one result, with its `bag_counts`, for each of the pack's lookups."""
    found: dict[Field, Tensor] = {}
    for lookup in pack.lookups:
        result, counts = next(results)
        if lookup.chained:
            parts = _split(result.values(), counts)
        else:
            rows = _in_field_order(lookup, result, *counts)
            if lookup.fields == pack.fields:
                return StoredRows(rows, {})
            widths = {stored.vocabulary: stored.width for stored in lookup.stored}
            parts = rows.split([widths[field.vocabulary] for field in lookup.fields], dim=1)
        found.update(zip(lookup.fields, parts, strict=True))
    pooled = torch.cat([found[field] for field in pack.pooled], dim=1) if pack.pooled else None
    return StoredRows(pooled, {f.name: rows for f, rows in found.items() if f.pooling == "none"})


def _split(rows: Tensor, counts: list[int]) -> Sequence[Tensor]:
    """Without the empty bags at the end. A split's gradient is a copy, so none is made in vain."""
    if counts == [len(rows)]:
        return [rows]
    return rows.split([*counts, len(rows) - sum(counts)])[:-1]


def _in_field_order(lookup: Lookup, pooled: KeyedTensor, rows: int) -> Tensor:
    """A lookup's result comes in the order of the sharding plan."""
    names = [field.name for field in lookup.fields]
    if pooled.keys() == names:
        values = pooled.values()
    elif pooled.values().is_cpu and len(set(pooled.length_per_key())) == 1:
        places = {name: place for place, name in enumerate(pooled.keys())}
        by_field = pooled.values().unflatten(1, (len(names), -1))
        order = _both_ways(tuple(places[name] for name in names))
        values = permuted(by_field, 1, *order).flatten(1)  # at half the cost of `regroup`
    else:
        values = KeyedTensor.regroup([pooled], [names])[0]
    return values if len(values) == rows else values[:rows]


@cache
def _both_ways(order: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    there = torch.tensor(order)
    return there, there.argsort()
