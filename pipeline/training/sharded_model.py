"""A stage's model on this worker: sharded tables, replicated dense layers and their optimizers."""

import itertools
import os
import socket
from collections import Counter
from collections.abc import Iterable, Iterator

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.remote_device import _remote_device
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
from torchrec.distributed.model_parallel import DefaultDataParallelWrapper

from crossfield.models.base import Outputs
from crossfield.pipeline.checkpoints.checkpoint import DENSE, Checkpoint
from crossfield.pipeline.checkpoints.regions import Region
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.manifest import Encoding
from crossfield.pipeline.embedding.installation import show_the_processor_to_fbgemm
from crossfield.pipeline.embedding.layout import pack_tables
from crossfield.pipeline.embedding.optimizer import SparseOptimizer
from crossfield.pipeline.embedding.planning import Cluster, Sharder, TablePlan, plan_tables
from crossfield.pipeline.embedding.shards import LocalTables
from crossfield.pipeline.machine import usable_memory
from crossfield.pipeline.onednn import OneDnnLinear
from crossfield.pipeline.parallel import in_background
from crossfield.pipeline.ranks import from_all_ranks
from crossfield.pipeline.training.dense_optimizer import DenseOptimizer
from crossfield.pipeline.training.feed import Feed
from crossfield.pipeline.training.network import Network, Step
from crossfield.pipeline.training.stages import Stage
from crossfield.pipeline.training.worker import Worker

FEEDS_AHEAD = 4


def plan_stage(
    stage: Stage, encoding: Encoding, cluster: Cluster, step: Step | None = None
) -> tuple[Network, TablePlan]:
    packs = pack_tables(stage.model, stage.settings)
    network = Network(stage.model, packs, stage.settings.cuda.fp16_tables, step)
    return network, plan_tables(network, packs, stage.settings, cluster, encoding.ids_per_row)


class ShardedModel:
    """Its tables hold zeros until they are initialised or loaded."""

    def __init__(
        self,
        stage: Stage,
        encoding: Encoding,
        worker: Worker,
        step: Step | None = None,
        rows_per_epoch: int | None = None,
    ) -> None:
        show_the_processor_to_fbgemm()
        self.model = stage.model.to(worker.device)
        self._worker = worker
        self._network, plan = plan_stage(stage, encoding, _measure_cluster(worker), step)
        self.plan: TablePlan = from_all_ranks(plan)[0]
        _place_on_real_devices(self.plan, worker)
        self.head = self._network.head
        batch_size = step.batch_size if step else stage.settings.batch_size
        self._parallel = DistributedModelParallel(
            self._network,
            device=worker.device,
            plan=self.plan.sharding,
            sharders=[Sharder(worker.device.type, stage.settings.cuda.all_to_all)],
            init_parameters=False,
            init_data_parallel=worker.count > 1,
            # This keeps DDP's buckets fixed from the first step, so a resumed run sums alike.
            data_parallel_wrapper=DefaultDataParallelWrapper(
                static_graph=False, find_unused_parameters=True
            ),
        )
        self.tables = LocalTables(self.head.packs, self._network.collections)
        self._sparse = SparseOptimizer(
            self.head.packs, self.tables, batch_size, rows_per_epoch or batch_size
        )
        self.dense_optimizer = DenseOptimizer(self.model, stage.settings.optimizer)
        row_wise = any(table["sharding"] == "row_wise" for table in self.plan.tables)
        self._equal_rows = row_wise and worker.device.type == "cpu"  # gloo gathers no other way
        self._pipeline = None
        if self._overlaps():
            self._pipeline = TrainPipelineSparseDist(
                self._parallel, self.dense_optimizer.optimizer, worker.device
            )
        self._parallel.train()

    def feed(self, batch: Batch, generator: torch.Generator | None = None) -> Feed:
        on_cpu = self._worker.device.type == "cpu"
        feed = Feed.of(batch, self.model, self.head.packs, generator, self._equal_rows, on_cpu)
        return feed.pinned(self._worker.device)

    def feeds(self, batches: Iterator[tuple[Batch, torch.Generator]]) -> Iterator[Feed]:
        """They are made on another thread, unless that would have to talk to the other ranks."""
        feeds = itertools.starmap(self.feed, batches)
        return feeds if self._equal_rows else in_background(feeds, FEEDS_AHEAD)

    def train_step(self, feeds: Iterator[Feed], step: int, rate_scale: float) -> Tensor:
        """Train on the next feed, and give this rank's part of its mean loss.

        On CUDA two more are read ahead, so `feeds` must end where `score` is next called.
        """
        self._sparse.scale_rates(rate_scale)
        self.dense_optimizer.scale_rate(rate_scale)
        if self._pipeline:
            mean_loss = self._pipeline.progress(feeds)
        else:
            self.dense_optimizer.optimizer.zero_grad()
            loss, mean_loss = self._parallel(next(feeds))
            loss.backward()
            self.dense_optimizer.optimizer.step()
        self._sparse.step(step)
        return mean_loss

    def settle(self) -> None:
        """Make the model whole and equal on every rank, for evaluating or saving."""
        self._sparse.l2.settle()
        if self._worker.count > 1:
            for buffer in self.model.buffers():  # batch-norm statistics drift apart
                if buffer.is_floating_point():
                    mean = buffer.double()
                    dist.all_reduce(mean)
                    buffer.copy_(mean / self._worker.count)

    def set_training(self, training: bool) -> None:
        if self._pipeline and not training:
            self._pipeline.detach()
        self._parallel.train(training)

    @torch.no_grad()
    def score(self, batch: Batch) -> Outputs:
        """Outputs in fp32. Call `set_training(False)` first."""
        with OneDnnLinear():
            _, outputs = self._network(self.feed(batch).to(self._worker.device))
        return {name: part.cpu() for name, part in outputs.items()}

    def regions(self) -> list[Region]:
        """All that this rank would save. Call inside `tables.uncached()`."""
        states = [*self.tables.state_regions(), *self.dense_optimizer.regions()]
        return [*self._dense_regions(), *self.tables.weight_regions(), *states]

    def load(self, checkpoint: Checkpoint, optimizers: bool) -> None:
        with self.tables.uncached():
            states: Iterable[Region] = self.tables.state_regions() if optimizers else ()
            checkpoint.read_into([*self._dense_regions(), *self.tables.weight_regions(), *states])
        if optimizers:
            self.dense_optimizer.load(checkpoint)

    def load_shared_tables(self, checkpoint: Checkpoint) -> None:
        """Take the tables that an earlier stage has under the same names."""
        regions = self.tables.weight_regions()
        with self.tables.uncached():
            checkpoint.read_into(region for region in regions if checkpoint.shape(region.key))

    def _dense_regions(self) -> list[Region]:
        return [
            Region.whole(DENSE + name, value) for name, value in self.model.state_dict().items()
        ]

    def _overlaps(self) -> bool:
        return self._worker.device.type == "cuda"


def _measure_cluster(worker: Worker) -> Cluster:
    on_gpu = worker.device.type == "cuda"
    device_bytes = torch.cuda.get_device_properties(worker.device).total_memory if on_gpu else 0
    node = socket.gethostname(), os.environ.get("NODE_RANK")
    nodes, hosts, devices = zip(*from_all_ranks((node, usable_memory(), device_bytes)), strict=True)
    neighbours: Counter[object] = Counter(nodes)
    host_bytes = min(host // neighbours[node] for node, host in zip(nodes, hosts, strict=True))
    per_node = neighbours[node] if len(set(neighbours.values())) == 1 else 1
    return Cluster(worker.count, worker.device.type, per_node, min(devices), host_bytes)


def _place_on_real_devices(plan: TablePlan, worker: Worker) -> None:
    """The planner takes rank r to have GPU r modulo the node's size, which Ray does not promise."""
    devices = from_all_ranks(str(worker.device))
    for module in plan.sharding.plan.values():
        for table in module.values():
            for shard in table.sharding_spec.shards if table.sharding_spec else ():
                rank = shard.placement.rank()
                shard.placement = _remote_device(f"rank:{rank}/{devices[rank]}")
