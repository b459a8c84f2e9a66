"""The module that TorchRec shards: table lookups, then the model, then the loss."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torchrec import KeyedTensor

from crossfield.models.base import Model, Outputs, Read, named_outputs
from crossfield.pipeline.embedding.collections import build_collections, stored_rows
from crossfield.pipeline.embedding.distinct import spread, update_on_one_thread
from crossfield.pipeline.embedding.layout import Pack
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
        self._compiled = torch.compile(named_outputs) if step and step.compiled else None

    def forward(self, pooled: list[KeyedTensor], feed: Feed) -> tuple[Tensor | None, Any]:
        results = zip(pooled, feed.counts, strict=True)
        vectors: dict[Read, Tensor] = {}
        for pack, places in zip(self.packs, feed.places, strict=True):
            for read, found in pack.unpack(stored_rows(pack, results)).items():
                vectors[read] = found if places is None else spread(found, places)
        inputs = replace(feed.inputs, vectors=vectors)
        if not (self.training and (step := self._step)):
            return None, named_outputs(self.model, inputs)
        if all(places is not None for places in feed.places):
            update_on_one_thread(pooled[-1].values())
        run: Callable[..., Outputs] = named_outputs
        if (
            self._compiled
            and feed.global_rows == step.batch_size
            and min(map(min, feed.counts)) > 1
        ):
            run = self._compiled
        with torch.autocast(feed.inputs.dense.device.type, torch.bfloat16, enabled=step.bf16):
            with OneDnnLinear() if step.onednn else contextlib.nullcontext():
                outputs = run(self.model, inputs)
            losses = step.losses({name: y.float() for name, y in outputs.items()}, feed.labels)
        loss = (losses if feed.weights is None else losses * feed.weights).sum() / step.batch_size
        # DDP and TorchRec both divide the gradients by the number of workers.
        return loss * step.workers, loss.detach() * (step.batch_size / feed.global_rows)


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
