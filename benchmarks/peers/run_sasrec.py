"""torch-rechub's SASRec, until its validation NDCG@10 stops rising: run_sasrec.py LOG LONGEST.

It has the paper's loss and sizes. Each user's last item is left out, and the one before validates,
against all unseen items. Only the training steps are timed.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import torch
from harness import fused_adam
from torch.nn.functional import logsigmoid
from torch_rechub.basic.features import SequenceFeature
from torch_rechub.models.matching import SASRec

LONGEST, BATCH, EPOCHS_A_CHECK, PATIENCE = int(sys.argv[2]), 256, 5, 3

log = pd.read_csv(sys.argv[1], sep="\t").sort_values(["user", "position"])
log["item"] = log["item"].factorize()[0] + 1
ITEMS = log["item"].max() + 1
lines = [items.to_numpy()[:-1] for _, items in log.groupby("user")["item"] if len(items) > 2]
targets = torch.tensor([line[-1] for line in lines])
known = torch.tensor(np.stack([np.pad(line[:-1], (LONGEST, 0))[-LONGEST - 1 :] for line in lines]))
seen = np.zeros((len(lines), ITEMS), bool)
for row, line in zip(seen, lines, strict=True):
    row[[0, *line[:-1]]] = True

features = [
    SequenceFeature(name, ITEMS, 64, "concat", shared_with=None if name == "seq" else "seq")
    for name in ("seq", "pos", "neg")
]
model = SASRec(features, LONGEST, dropout_rate=0.5)
optimizer = fused_adam(model.parameters())


def train_an_epoch() -> None:
    model.train()
    for rows in known[torch.randperm(len(known))].split(BATCH):
        seq, pos = rows[:, :-1], rows[:, 1:]
        good, bad = model({"seq": seq, "pos": pos, "neg": torch.randint_like(pos, 1, ITEMS)})
        optimizer.zero_grad()
        (-(logsigmoid(good) + logsigmoid(-bad))[seq > 0].mean()).backward()
        optimizer.step()


@torch.no_grad()
def ndcg() -> float:
    model.eval()
    table, gains = model.item_emb.embed_dict["seq"], []
    for users in torch.arange(len(known)).split(2048):
        seq = known[users, 1:]
        scores = model.seq_forward({"seq": seq}, table(seq))[:, -1] @ table.weight.T
        own = scores.gather(1, targets[users, None])
        ranks = ((scores > own) & ~torch.from_numpy(seen[users])).sum(1)
        gains.append((ranks < 10) / (ranks + 2).log2())
    return torch.cat(gains).mean().item()


checks, seconds = [], 0.0
while not checks or len(checks) - checks.index(max(checks)) <= PATIENCE:
    started = time.perf_counter()
    for _ in range(EPOCHS_A_CHECK):
        train_an_epoch()
    seconds += time.perf_counter() - started
    checks.append((ndcg(), seconds))
    print(checks[-1], file=sys.stderr)
print("\n" + json.dumps(dict(zip(("ndcg", "seconds"), max(checks), strict=True))))
