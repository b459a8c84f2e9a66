"""One table, read in several ways in one step, against plain PyTorch."""

import itertools
from pathlib import Path

import pytest
import torch

from crossfield.jobs.prepare import prepare
from crossfield.pipeline.checkpoints.store import best_checkpoint
from crossfield.pipeline.data.loader import Loader
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.storage import Location
from crossfield.pipeline.training.worker import Worker, lone_process_group
from tests.sequence.logs import log_settings
from tests.support import assert_sharded, sharded_for_steps, train_on_ranks
from tests.training.plain_fm import counts

MODEL = f"{Path(__file__).parent}/every_read.py:EveryRead"
STEPS, RATE = 3, 0.05


def plain_logits(rows, features, batch):
    """`rows` is by vocabulary, with the linear weight last."""
    [recent] = features.sequences
    pooled = {f: counts(f, batch, features) @ rows[f.vocabulary] for f in features.as_fields}
    logits = sum(e[:, -1] for e in pooled.values())
    for a, b in itertools.combinations(pooled.values(), 2):
        logits = logits + (a[:, :-1] * b[:, :-1]).sum(1)
    for field in recent.of:
        bag = batch.bags[f"recent/{field.name}"]
        worth = torch.zeros(len(batch), field.size).double()
        for example, ids in enumerate(bag.ids.split(bag.lengths.tolist())):
            for age, event in enumerate(reversed(ids.tolist())):
                worth[example, event] += 1 / (1 + age)
        e = worth @ rows[field.vocabulary]
        logits = logits + (e[:, :-1] * pooled[field][:, :-1]).sum(1) + e[:, -1]
    return logits


def joined(read, features):
    vocabularies = {field.vocabulary for field in features.as_fields}
    return {v: torch.cat([read("vectors", v), read("linear", v)], 1).double() for v in vocabularies}


@pytest.mark.parametrize(
    ("workers", "sharding"),
    [(2, "table_wise"), (3, "row_wise"), (2, "column_wise"), (2, "data_parallel")],
)
def test_every_read_of_a_row_makes_one_update(tmp_path, workers, sharding):
    """Adagrad squares the summed gradient, so an update for each read would differ."""
    settings = log_settings(
        tmp_path,
        f"model.name={MODEL}",
        "model.dim=6",
        "train.batch_size=61",
        f"train.max_steps={STEPS}",
        f"train.sharding={sharding}",
        "train.warmup_steps=0",
        "train.optimizer={name: sgd, lr: 1e-30}",
        f"train.tables.embedding={{name: adagrad, lr: {RATE}, l2: 0}}",
    )
    dataset = prepare(settings).dataset
    features = dataset.encoding.features()
    with lone_process_group("cpu"):
        sharded = sharded_for_steps(settings, dataset, Worker(0, 1, torch.device("cpu")))
        start = {tuple(r.key.split("/")[1:]): r.tensor for r in sharded.tables.weight_regions()}
        rows = joined(lambda *key: start[key], features)
    sums = dict.fromkeys(rows, 0)
    batches = Loader(dataset, "train", 0, 1).shuffled(61, settings.seed, 0, 0)
    for batch in itertools.islice(batches, STEPS):
        logits = plain_logits({v: r.requires_grad_() for v, r in rows.items()}, features, batch)
        loss = torch.binary_cross_entropy_with_logits(logits, batch.labels["label"].double()).mean()
        for v, gradient in zip([*rows], torch.autograd.grad(loss, [*rows.values()]), strict=True):
            sums[v] += gradient**2
            rows[v] = rows[v].detach() - RATE * gradient / (sums[v].sqrt() + 1e-8)

    result = train_on_ranks(settings, workers)

    assert_sharded(result, sharding)
    run = Run(Location(result["run"]))
    found = joined(best_checkpoint(run.checkpoints()).read_table, features)
    torch.testing.assert_close(found, rows, atol=5e-5, rtol=0)
    scored = Scorer(run).outputs(batch)["label"].double()
    torch.testing.assert_close(scored, plain_logits(found, features, batch), atol=1e-4, rtol=0)
