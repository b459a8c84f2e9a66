"""Rows/s of DeepFM on stock TorchRec, and of its dense layers alone.

    stock_torchrec.py DEVICE fp32|bf16

The stock model has separate collections for vectors and linear weights, element-wise Adagrad and
fused Adam. Its batches are in memory. The dense layers alone bound any whole step.
"""

import itertools
import json
import logging
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel

DEVICE = torch.device(sys.argv[1])
PRECISION = torch.autocast(DEVICE.type, torch.bfloat16, enabled=sys.argv[2] == "bf16")
FIELDS, DIM, BATCH, IDS = [f"field{i}" for i in range(39)], 16, 4096, 20_000


def tower() -> nn.Module:
    widths = [len(FIELDS) * DIM, 400, 400, 400]
    hidden = [nn.Sequential(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*hidden, nn.Linear(widths[-1], 1), nn.Flatten(0)).to(DEVICE)


def collection(dim: int) -> EmbeddingBagCollection:
    tables = [EmbeddingBagConfig(IDS, dim, f"{f}x{dim}", feature_names=[f]) for f in FIELDS]
    bags = EmbeddingBagCollection(tables, device=torch.device("meta"))
    _apply_optimizer_in_backward(torch.optim.Adagrad, bags.parameters(), {"lr": 0.01})
    return bags


class Stock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.vectors, self.linear, self.tower = collection(DIM), collection(4), tower()

    def forward(self, batch: KeyedJaggedTensor) -> torch.Tensor:
        e = self.vectors(batch).values().unflatten(1, (-1, DIM))
        pairs = (e.sum(1) ** 2 - (e**2).sum(1)).sum(1) / 2
        return self.linear(batch).values().sum(1) + pairs + PRECISION(self.tower)(e.flatten(1))


def rows_per_s(logits_of, layers: nn.Module) -> int:
    optimizer = torch.optim.Adam(layers.parameters(), fused=True)
    labels = torch.rand(BATCH, device=DEVICE).round()

    def seconds(steps: int) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            loss = nn.functional.binary_cross_entropy_with_logits(logits_of().float(), labels)
            loss.backward()
            optimizer.step()
        loss.item()  # waits for a GPU
        return time.perf_counter() - started

    seconds(10)
    steps = 40 if DEVICE.type == "cpu" else 1000
    return round(steps * BATCH / seconds(steps))


def skewed_batch() -> KeyedJaggedTensor:
    ids = torch.pow(IDS, torch.rand(len(FIELDS) * BATCH)).long() - 1
    return KeyedJaggedTensor(FIELDS, ids, lengths=torch.ones_like(ids)).to(DEVICE)


def main() -> None:
    logging.disable(logging.WARNING)
    backend = "gloo" if DEVICE.type == "cpu" else "nccl"
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    model, batches = Stock(), itertools.cycle([skewed_batch() for _ in range(8)])
    sharded = DistributedModelParallel(model, device=DEVICE)
    stock = rows_per_s(lambda: sharded(next(batches)), model.tower)

    dense = PRECISION(layers := tower())
    e = torch.randn(BATCH, len(FIELDS) * DIM, device=DEVICE)
    e = e.bfloat16() if sys.argv[2] == "bf16" else e
    ceiling = rows_per_s(lambda: dense(e.detach().requires_grad_()), layers)
    print(json.dumps({"stock": stock, "ceiling": ceiling}))


if __name__ == "__main__":
    main()
