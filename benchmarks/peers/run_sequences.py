"""Rows/s of torch-rechub's and DeepCTR-Torch's DIN and DIEN: run_sequences.py PARQUET LONGEST."""

import json
import sys
import time
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from harness import SECONDS_A_MODEL, fused_adam
from sizes import DIM, SEQUENCE_BATCH, SEQUENCE_HIDDEN, SEQUENCE_IDS
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.models import ranking

with patch("threading.Thread.start"):  # on import, it starts a thread that asks PyPI for news
    from deepctr_torch import models
    from deepctr_torch.inputs import SparseFeat, VarLenSparseFeat

FILE, LONGEST = sys.argv[1], int(sys.argv[2])


def batches() -> list[dict[str, torch.Tensor]]:
    frame = pd.read_parquet(FILE)[: 8 * SEQUENCE_BATCH]
    padded = np.stack([np.pad(ids, (0, LONGEST - len(ids))) for ids in frame.pop("history")])
    columns = {name: column.to_numpy() for name, column in frame.items()}
    columns |= {"hist_item": padded, "length": (padded > 0).sum(1)}
    columns["neg_hist_item"] = np.where(padded > 0, SEQUENCE_IDS - padded, 0)
    parts = {name: torch.tensor(ids).long().split(SEQUENCE_BATCH) for name, ids in columns.items()}
    return [dict(zip(parts, each, strict=True)) for each in zip(*parts.values(), strict=True)]


def rechub(name: str):
    user, item = ([SparseFeature(n, SEQUENCE_IDS, DIM, padding_idx=0)] for n in ("user", "item"))
    history, others = (
        [SequenceFeature(n, SEQUENCE_IDS, DIM, "concat", shared_with="item", padding_idx=0)]
        for n in ("hist_item", "neg_hist_item")
    )
    mlp = {"dims": SEQUENCE_HIDDEN}
    if name == "din":
        model = ranking.DIN(user, history, item, mlp, {"dims": [32]})
        return model, lambda batch: (model(batch), 0)
    model = ranking.DIEN(user, history, others, item, mlp)
    return model, model


def deepctr(name: str):
    fields = [SparseFeat(n, SEQUENCE_IDS, DIM) for n in ("user", "item")]
    for n in ["hist_item", "neg_hist_item"][: 1 + (name == "dien")]:
        events = SparseFeat(n, SEQUENCE_IDS, DIM, embedding_name="item")
        fields.append(VarLenSparseFeat(events, LONGEST, length_name="length"))
    sizes = {"dnn_hidden_units": SEQUENCE_HIDDEN}
    if name == "din":
        model = models.DIN(fields, ["item"], att_hidden_size=(32,), **sizes)
    else:
        model = models.DIEN(fields, ["item"], "AUGRU", True, att_hidden_units=(32,), **sizes)

    def forward(batch):
        chances = model(torch.column_stack([batch[n] for n in model.feature_index]).float())
        return chances.squeeze(1), model.aux_loss.sum()

    return model, forward


def rows_per_s(model, forward, batches) -> int:
    optimizer, ends = fused_adam(model.parameters()), []
    while len(ends) < 5 or ends[-1] - ends[1] < SECONDS_A_MODEL:  # two steps warm up
        batch = batches[len(ends) % len(batches)]
        chances, auxiliary = forward(batch)
        optimizer.zero_grad()
        loss = torch.nn.functional.binary_cross_entropy(chances, batch["label"].float())
        (loss + auxiliary).backward()
        optimizer.step()
        ends.append(time.perf_counter())
    return round((len(ends) - 2) * SEQUENCE_BATCH / (ends[-1] - ends[1]))


if __name__ == "__main__":
    rows = batches()
    result = {
        name: {build.__name__: rows_per_s(*build(name), rows) for build in (rechub, deepctr)}
        for name in ("din", "dien")
    }
    print("\n" + json.dumps(result))
