"""A batch in the form that TorchRec's train pipeline copies to a device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torchrec import KeyedJaggedTensor
from torchrec.streamable import Pipelineable

from crossfield.models.base import Model
from crossfield.pipeline.data.batch import Batch, example_of_each_id, model_bags
from crossfield.pipeline.embedding.collections import jagged_ids, rows_of
from crossfield.pipeline.embedding.layout import Pack


@dataclass(frozen=True)
class Feed(Pipelineable):
    ids: list[KeyedJaggedTensor]  # by pack
    rows: list[int]  # likewise
    dense: Tensor
    examples: dict[str, Tensor]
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
    ) -> Feed:
        """With `equal_rows`, every rank calls this, and their lookups are padded to one size."""
        bags = model_bags(model, batch, generator)
        rows = [rows_of(pack, bags) for pack in packs]
        strides = torch.tensor(rows).clamp(min=1)  # the kernels need a row
        if equal_rows:
            torch.distributed.all_reduce(strides, torch.distributed.ReduceOp.MAX)
        ids = [jagged_ids(pack, bags, int(size)) for pack, size in zip(packs, strides, strict=True)]
        unpooled = (pack.fields[0].name for pack in packs if pack.unpooled)
        examples = {name: example_of_each_id(bags[name]) for name in unpooled}
        return cls(ids, rows, batch.dense, examples, batch.labels, batch.weights, batch.global_rows)

    def to(self, device: torch.device, non_blocking: bool = False) -> Feed:
        if device.type == "cpu":
            return self
        return self._map(lambda part: part.pin_memory().to(device, non_blocking=non_blocking))

    def record_stream(self, stream: torch.Stream) -> None:
        self._map(lambda part: part.record_stream(stream))

    def _map(self, change: Callable[[Any], Any]) -> Feed:
        return replace(
            self,
            ids=[change(ids) for ids in self.ids],
            dense=change(self.dense),
            examples={name: change(examples) for name, examples in self.examples.items()},
            labels={name: change(labels) for name, labels in self.labels.items()},
            weights=None if self.weights is None else change(self.weights),
        )
