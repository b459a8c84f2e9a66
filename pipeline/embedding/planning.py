"""Where each table goes: TorchRec's planner, told the real sizes and what may be chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn
from torchrec import DataType
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.fbgemm_qcomm_codec import (
    CommType,
    QCommsConfig,
    get_qcomm_codecs_registry,
)
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.enumerators import EmbeddingEnumerator
from torchrec.distributed.planner.proposers import GreedyProposer, UniformProposer
from torchrec.distributed.planner.stats import NoopEmbeddingStats
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation
from torchrec.distributed.planner.types import PlannerError, ShardingOption, Storage
from torchrec.distributed.types import CacheParams, ShardingPlan

from crossfield.pipeline.config.train import TrainSettings
from crossfield.pipeline.embedding.collections import fused_params, stored_by_key
from crossfield.pipeline.embedding.layout import ALIGNMENT, Pack, StoredTable, table_bytes
from crossfield.pipeline.errors import UserError

SHARDINGS = ["table_wise", "row_wise", "column_wise", "data_parallel"]
RESERVED = 0.15  # of each GPU's memory, for the dense layers and their activations
GB = 1 << 30
WIDEST_ON_CUDA = 2048  # values in a row, for FBGEMM's backward kernels


@dataclass(frozen=True)
class Cluster:
    workers: int
    device: str
    workers_per_node: int
    device_bytes: int  # of one GPU
    host_bytes: int  # for one worker


@dataclass(frozen=True)
class TablePlan:
    sharding: ShardingPlan
    tables: list[dict[str, Any]]  # name, rows, dim, sharding, kernel, ranks
    memory: list[dict[str, float]]  # by rank: device_gb, host_gb


class Sharder(EmbeddingBagCollectionSharder):
    def __init__(self, device: str, all_to_all: str = "fp32") -> None:
        precision = CommType(all_to_all)
        codecs = None
        if precision != CommType.FP32:
            codecs = get_qcomm_codecs_registry(QCommsConfig(precision, precision))
        super().__init__(fused_params(device), codecs)

    def sharding_types(self, compute_device_type: str) -> list[str]:
        return SHARDINGS  # row-wise works on gloo too, though TorchRec does not offer it there


class _Enumerator(EmbeddingEnumerator):
    """TorchRec takes an optimizer's state to be as narrow as its table, but it is always fp32."""

    def __init__(self, tables: Mapping[str, tuple[Pack, StoredTable]], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._tables = tables

    def populate_estimates(self, sharding_options: list[ShardingOption]) -> None:
        super().populate_estimates(sharding_options)
        for option in sharding_options:
            pack, _ = self._tables[option.name]
            in_host = option.compute_kernel == "fused_uvm_caching" or self._compute_device == "cpu"
            for shard in option.shards:
                rows, columns = shard.size
                missed = rows * pack.state_values(columns) * (4 - option.tensor.element_size())
                shard.storage += Storage(hbm=0, ddr=missed) if in_host else Storage(missed, 0)


def plan_tables(
    network: nn.Module,
    packs: Sequence[Pack],
    settings: TrainSettings,
    cluster: Cluster,
    ids_per_row: Mapping[str, float],
) -> TablePlan:
    """Needs no device and no process group. `ids_per_row` is by field, where it is not 1."""
    tables = stored_by_key(packs)
    topology = Topology(
        cluster.workers,
        cluster.device,
        hbm_cap=cluster.device_bytes,
        ddr_cap=cluster.host_bytes,
        local_world_size=cluster.workers_per_node,
    )
    batch_size = -(-settings.batch_size // cluster.workers)
    constraints = {
        key: _constraints(pack, stored, settings, cluster, ids_per_row)
        for key, (pack, stored) in tables.items()
    }
    planner = EmbeddingShardingPlanner(
        topology,
        batch_size,
        enumerator=_Enumerator(tables, topology, batch_size, constraints),
        storage_reservation=FixedPercentageStorageReservation(RESERVED),
        proposer=[GreedyProposer(), UniformProposer()],
        stats=NoopEmbeddingStats(),
        constraints=constraints,
    )
    try:
        sharding = planner.plan(network, [Sharder(cluster.device)])
    except PlannerError as error:
        raise UserError(_why_it_does_not_fit(packs, settings, cluster)) from error

    if cluster.device == "cuda":
        for option in planner.get_selected_options():
            _refuse_wide_rows(*tables[option.name], max(shard.size[1] for shard in option.shards))

    chosen = {key: placed for module in sharding.plan.values() for key, placed in module.items()}
    described = [
        {
            "name": stored.name,
            "rows": stored.rows,
            "dim": stored.width,
            "sharding": chosen[key].sharding_type,
            "kernel": chosen[key].compute_kernel,
            "ranks": sorted(set(chosen[key].ranks)),
        }
        for key, (_, stored) in tables.items()
    ]
    memory = [{"device_gb": 0.0, "host_gb": 0.0} for _ in range(cluster.workers)]
    for shard in (shard for option in planner.get_selected_options() for shard in option.shards):
        memory[shard.rank]["device_gb"] += shard.storage.hbm / GB
        memory[shard.rank]["host_gb"] += shard.storage.ddr / GB
    return TablePlan(sharding, described, memory)


def _constraints(
    pack: Pack,
    stored: StoredTable,
    settings: TrainSettings,
    cluster: Cluster,
    ids_per_row: Mapping[str, float],
) -> ParameterConstraints:
    rowwise_state = pack.optimizer.name == "rowwise_adagrad"
    min_partition = None
    if settings.sharding == "column_wise":
        min_partition = max(stored.width // cluster.workers // ALIGNMENT, 1) * ALIGNMENT
    ids = [max(ids_per_row.get(field.name, 1.0), 1.0) for field in stored.fields]
    vectors = sum(n if f.pooling == "none" else 1 for f, n in zip(stored.fields, ids, strict=True))
    bags = round(vectors * -(-settings.batch_size // cluster.workers))  # of a rank, if chained
    shardings: list[str]
    if settings.sharding != "auto":
        shardings = [settings.sharding]
    elif cluster.workers == 1:
        shardings = ["table_wise"]
    elif cluster.device == "cpu" and stored.rows <= settings.batch_size * vectors:
        shardings = ["data_parallel"]  # its whole gradient is less to send than a batch's vectors
    else:
        shardings = [kind for kind in SHARDINGS if not (kind == "column_wise" and rowwise_state)]
        if settings.cuda.fp16_tables:  # replicated tables are updated without stochastic rounding
            shardings.remove("data_parallel")
    if (cluster.workers - 1) * -(-stored.rows // cluster.workers) >= stored.rows:
        # The last rank would get no row, and FBGEMM's CPU update then reads out of bounds.
        shardings = [kind for kind in shardings if kind != "row_wise"] or ["table_wise"]
    cache = settings.cuda.host_cache if pack.optimizer.name != "ftrl" else None
    cached = ["fused_uvm_caching"] if cache else []
    return ParameterConstraints(
        sharding_types=shardings,
        compute_kernels=cached
        if cache and settings.cuda.cache_all
        else ["fused", "dense", *cached],
        min_partition=min_partition,
        pooling_factors=[sum(ids) / vectors] if stored.chained else ids,
        batch_sizes=[bags] if stored.chained else None,
        is_weighted=next(lookup for lookup in pack.lookups if stored in lookup.stored).weighted,
        output_dtype=DataType.FP32,
        cache_params=CacheParams(load_factor=cache) if cache else None,
    )


def _refuse_wide_rows(pack: Pack, stored: StoredTable, columns: int) -> None:
    if columns > WIDEST_ON_CUDA:
        raise UserError(
            f"A GPU would hold {columns:,} columns of the table {stored.name}, and FBGEMM takes "
            f"at most {WIDEST_ON_CUDA:,}. Lower model.dim, or split its rows over at least "
            f"{-(-stored.width // WIDEST_ON_CUDA)} GPUs with train.sharding=column_wise "
            f"train.tables.{pack.group}.name=adagrad."
        )


def _why_it_does_not_fit(packs: Sequence[Pack], settings: TrainSettings, cluster: Cluster) -> str:
    in_bytes = table_bytes(packs, settings.cuda.fp16_tables)
    sizes = {name: size / GB for name, size in in_bytes.items()}
    largest = max(sizes, key=sizes.__getitem__)
    on_gpus = cluster.device == "cuda"
    room = (cluster.device_bytes * (1 - RESERVED) if on_gpus else cluster.host_bytes) / GB
    remedies = ["more workers", "a lower data.max_size, model.dim or train.batch_size"]
    if settings.sharding != "auto":
        remedies.insert(0, "train.sharding=auto")
    if on_gpus:
        remedies += ["train.cuda.fp16_tables=true", "train.cuda.host_cache=0.2"]
    return (
        f"The tables do not fit. With optimizer state they take {sum(sizes.values()):.1f} GB "
        f"({largest}: {sizes[largest]:.1f} GB) before any batch, and there is room for "
        f"{room:.1f} GB on each of {cluster.workers} {cluster.device} workers. "
        f"Try {', or '.join(remedies)}."
    )
