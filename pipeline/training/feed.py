"""A batch in the form that TorchRec's train pipeline copies to a device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torchrec import KeyedJaggedTensor
from torchrec.streamable import Pipelineable

from crossfield.models.base import Inputs, Model
from crossfield.pipeline.data.batch import Batch, bare_inputs, model_bags
from crossfield.pipeline.embedding.collections import bag_counts, jagged_ids
from crossfield.pipeline.embedding.distinct import distinct_ids
from crossfield.pipeline.embedding.layout import Pack


@dataclass(frozen=True)
class Feed(Pipelineable):
    ids: list[KeyedJaggedTensor]  # by lookup
    counts: list[list[int]]  # likewise
    places: list[Tensor | None]  # by pack, where only its distinct ids are looked up
    inputs: Inputs  # without vectors
    labels: dict[str, Tensor]
    weights: Tensor | None
    global_rows: int

    @classmethod
    def of(
        cls,
        batch: Batch,
        model: Model,
        packs: Sequence[Pack],
        generator: torch.Generator | None,
        equal_rows: bool,
        on_cpu: bool,
    ) -> Feed:
        """With `equal_rows`, every rank calls this, and their lookups are padded to one size."""
        bags = model_bags(model, batch, generator)
        distinct = [distinct_ids(pack, bags) if on_cpu else None for pack in packs]
        lookups = [
            (lookup, found.bags if found else bags)
            for pack, found in zip(packs, distinct, strict=True)
            for lookup in pack.lookups
        ]
        counts = [bag_counts(*lookup) for lookup in lookups]
        strides = torch.tensor([*map(sum, counts)]).clamp(min=1)  # the kernels need a row
        if equal_rows:
            torch.distributed.all_reduce(strides, torch.distributed.ReduceOp.MAX)
        each = zip(lookups, counts, strides.tolist(), strict=True)
        ids = [jagged_ids(*lookup, own, stride) for lookup, own, stride in each]
        inputs = bare_inputs(model, batch, bags)
        places = [found.places if found else None for found in distinct]
        return cls(ids, counts, places, inputs, batch.labels, batch.weights, batch.global_rows)

    def pinned(self, device: torch.device) -> Feed:
        """So that copying it to the device holds nothing up."""
        if device.type == "cpu":
            return self
        with torch.cuda.device(device):
            return self._map(lambda part: part.pin_memory())

    def to(self, device: torch.device, non_blocking: bool = False) -> Feed:
        if device.type == "cpu":
            return self
        return self._map(lambda part: part.to(device, non_blocking=non_blocking))

    def record_stream(self, stream: torch.Stream) -> None:
        self._map(lambda part: part.record_stream(stream))

    def _map(self, change: Callable[[Any], Any]) -> Feed:
        def each(parts: Mapping[str, Tensor]) -> dict[str, Tensor]:
            return {name: change(part) for name, part in parts.items()}

        own = self.inputs
        return replace(
            self,
            ids=[change(ids) for ids in self.ids],
            inputs=Inputs({}, change(own.dense), *map(each, (own.examples, own.lengths, own.gaps))),
            labels=each(self.labels),
            weights=None if self.weights is None else change(self.weights),
        )
