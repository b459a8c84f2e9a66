"""The module that TorchRec shards: table lookups, then the model, then the loss."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torchrec import KeyedTensor

from crossfield.models.base import Inputs, Model, Outputs, Read, named_outputs
from crossfield.pipeline.embedding.collections import build_collections, stored_rows
from crossfield.pipeline.embedding.layout import Pack, StoredRows
from crossfield.pipeline.onednn import OneDnnLinear
from crossfield.pipeline.training.feed import Feed


@dataclass(frozen=True)
class Step:
    """How a training step's loss is computed."""

    losses: Callable[[Outputs, Mapping[str, Tensor]], Tensor]  # one for each example
    batch_size: int  # divides every step's loss, so a row of a short batch counts no more
    workers: int = 1
    bf16: bool = False
    compiled: bool = False  # full batches; others are not worth a compilation of their own
    onednn: bool = False  # for the linear layers


class Head(nn.Module):
    """All that follows the lookups. Gives (loss, mean loss) in training, else (None, outputs)."""

    def __init__(self, model: Model, packs: Sequence[Pack], step: Step | None) -> None:
        super().__init__()
        self.model, self.packs, self._step = model, packs, step
        self._compiled = torch.compile(self._outputs) if step and step.compiled else None

    def forward(self, pooled: list[KeyedTensor], feed: Feed) -> tuple[Tensor | None, Any]:
        results = zip(pooled, feed.counts, strict=True)
        rows = [stored_rows(pack, results) for pack in self.packs]
        if not (self.training and (step := self._step)):
            return None, self._outputs(rows, feed.inputs)
        run: Callable[..., Outputs] = self._outputs
        if (
            self._compiled
            and feed.global_rows == step.batch_size
            and min(map(min, feed.counts)) > 1
        ):
            run = self._compiled
        with torch.autocast(feed.inputs.dense.device.type, torch.bfloat16, enabled=step.bf16):
            with OneDnnLinear() if step.onednn else contextlib.nullcontext():
                outputs = run(rows, feed.inputs)
            losses = step.losses({name: y.float() for name, y in outputs.items()}, feed.labels)
        loss = (losses if feed.weights is None else losses * feed.weights).sum() / step.batch_size
        # DDP and TorchRec both divide the gradients by the number of workers.
        return loss * step.workers, loss.detach() * (step.batch_size / feed.global_rows)

    def _outputs(self, rows: list[StoredRows], inputs: Inputs) -> Outputs:
        vectors: dict[Read, Tensor] = {}
        for pack, stored in zip(self.packs, rows, strict=True):
            vectors.update(pack.unpack(stored))
        return named_outputs(self.model, replace(inputs, vectors=vectors))


class Network(nn.Module):
    """Without a `step`, it only scores."""

    def __init__(
        self, model: Model, packs: Sequence[Pack], fp16_tables: bool, step: Step | None
    ) -> None:
        super().__init__()
        self.collections = build_collections(packs, fp16_tables)
        self.head = Head(model, packs, step)

    def forward(self, feed: Feed) -> tuple[Tensor | None, Any]:
        # The train pipeline traces this, and overlaps lookups whose ids come from `feed`.
        pooled = [lookup(feed.ids[index]) for index, lookup in enumerate(self.collections)]
        return self.head(pooled, feed)
