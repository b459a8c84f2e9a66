"""The module that TorchRec shards: table lookups, then the model, then the loss."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torchrec import KeyedTensor

from crossfield.models.base import Inputs, Model
from crossfield.pipeline.embedding.collections import build_collections, in_field_order
from crossfield.pipeline.embedding.layout import Pack
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.training.feed import Feed

NOT_FINITE = (
    "The loss is not finite, so training stopped before this step reached the tables. "
    "Lower train.optimizer.lr or the tables' lr, or scale the dense columns."
)


class Head(nn.Module):
    """All that follows the lookups. Gives (loss, mean loss) in training, else (None, outputs)."""

    def __init__(self, model: Model, packs: Sequence[Pack]) -> None:
        super().__init__()
        self.model = model
        self.packs = packs
        self.losses: Callable[[Tensor, Tensor], Tensor]
        self.workers = 1
        self.batch_size = 1  # divides every step's loss, so a row of a short batch counts no more
        self.bf16 = False
        self._compiled: Callable[..., Tensor] | None = None

    def compile_full_batches(self) -> None:
        """Other batches, such as an epoch's last, are not worth a compilation of their own."""
        self._compiled = torch.compile(self._outputs)

    def forward(self, pooled: list[KeyedTensor], feed: Feed) -> tuple[Tensor | None, Tensor]:
        rows = list(map(in_field_order, self.packs, pooled, feed.rows, strict=True))
        if not self.training:
            return None, self._outputs(rows, feed.dense, feed.examples)
        run: Callable[..., Tensor] = self._outputs
        if self._compiled and feed.global_rows == self.batch_size and min(feed.rows) > 1:
            run = self._compiled
        with torch.autocast(feed.dense.device.type, torch.bfloat16, enabled=self.bf16):
            outputs = run(rows, feed.dense, feed.examples)
        assert feed.labels is not None
        losses = self.losses(outputs.float(), feed.labels)
        loss = (losses if feed.weights is None else losses * feed.weights).sum() / self.batch_size
        _require_finite(loss)
        # DDP and TorchRec both divide the gradients by the number of workers.
        return loss * self.workers, loss.detach() * (self.batch_size / feed.global_rows)

    def _outputs(self, rows: list[Tensor], dense: Tensor, examples: dict[str, Tensor]) -> Tensor:
        vectors: dict[str, Tensor] = {}
        for pack, stored in zip(self.packs, rows, strict=True):
            vectors.update(pack.unpack(stored))
        return self.model(Inputs(vectors, dense, examples))


class Network(nn.Module):
    def __init__(self, model: Model, packs: Sequence[Pack], fp16_tables: bool) -> None:
        super().__init__()
        self.collections = build_collections(packs, fp16_tables)
        self.head = Head(model, packs)

    def forward(self, feed: Feed) -> tuple[Tensor | None, Tensor]:
        # The train pipeline traces this, and overlaps lookups whose ids come from `feed`.
        pooled = [lookup(feed.ids[index]) for index, lookup in enumerate(self.collections)]
        return self.head(pooled, feed)


def _require_finite(loss: Tensor) -> None:
    if loss.is_cuda:  # stops the device before the backward pass, and the host need not wait
        torch._assert_async(loss.isfinite(), NOT_FINITE)
    elif not loss.isfinite():
        raise UserError(NOT_FINITE)
