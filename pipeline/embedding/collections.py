"""Packs as TorchRec collections, and bags of ids as their input."""

from collections.abc import Mapping, Sequence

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

from crossfield.models.features import Bag
from crossfield.pipeline.embedding.layout import Pack, StoredTable
from crossfield.pipeline.embedding.reorder import reorder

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
    """One collection for each pack, on the meta device: nothing is allocated before sharding."""
    collections = nn.ModuleList()
    for pack in packs:
        half = fp16 and pack.optimizer.name != "ftrl"
        configs = [
            EmbeddingBagConfig(
                name=key,
                num_embeddings=stored.rows,
                embedding_dim=stored.width,
                feature_names=[field.name for field in stored.fields],
                data_type=DataType.FP16 if half else DataType.FP32,
                init_fn=lambda weight: weight,  # shards are initialised by global row, later
            )
            for key, (owner, stored) in stored_by_key(packs).items()
            if owner is pack
        ]
        collection = EmbeddingBagCollection(configs, is_weighted(pack), torch.device("meta"))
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


def is_weighted(pack: Pack) -> bool:
    return any(field.pooling in ("mean", "weighted", "number") for field in pack.fields)


def rows_of(pack: Pack, bags: Mapping[str, Bag]) -> int:
    """How many vectors a field gets: the ids of an unpooled field are bags of one."""
    bag = bags[pack.fields[0].name]
    return len(bag.ids if pack.unpooled or bag.lengths is None else bag.lengths)


def jagged_ids(pack: Pack, bags: Mapping[str, Bag], stride: int) -> KeyedJaggedTensor:
    """The pack's input, with empty bags added up to `stride` rows."""
    own = [bags[field.name] for field in pack.fields]
    rows = rows_of(pack, bags)
    lengths = torch.ones(len(own), stride, dtype=torch.long)
    lengths[:, rows:] = 0
    for index, bag in enumerate(own):
        if bag.lengths is not None and not pack.unpooled:
            lengths[index, :rows] = bag.lengths
    weights = None
    if is_weighted(pack):
        weights = torch.cat(
            [torch.ones(len(bag.ids)) if bag.weights is None else bag.weights for bag in own]
        )
    return KeyedJaggedTensor(
        [field.name for field in pack.fields],
        torch.cat([bag.ids for bag in own]).long(),
        weights,
        lengths.flatten(),
        stride=stride,
        length_per_key=[len(bag.ids) for bag in own],  # known here, so no device has to be asked
    )


def in_field_order(pack: Pack, pooled: KeyedTensor, rows: int) -> Tensor:
    """A lookup's result comes in the order of the sharding plan."""
    names = [field.name for field in pack.fields]
    if pooled.keys() == names:
        values = pooled.values()
    elif pooled.values().is_cpu and len(set(pooled.length_per_key())) == 1:
        places = {name: place for place, name in enumerate(pooled.keys())}
        by_field = pooled.values().unflatten(1, (len(names), -1))
        values = reorder(by_field, tuple(places[name] for name in names)).flatten(1)
    else:
        values = KeyedTensor.regroup([pooled], [names])[0]
    return values if len(values) == rows else values[:rows]
