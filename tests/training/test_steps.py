"""Steps on sharded, fused tables against plain PyTorch."""

import itertools
import math

import pytest
import torch
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    SplitTableBatchedEmbeddingBagsCodegen,
)
from torchrec.distributed.embeddingbag import ShardedEmbeddingBagCollection

from crossfield.jobs.prepare import prepare
from crossfield.jobs.training.job import train
from crossfield.pipeline.checkpoints.store import best_checkpoint
from crossfield.pipeline.data.hiding import StandIns
from crossfield.pipeline.data.loader import Loader
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from crossfield.pipeline.training.worker import Worker, lone_process_group
from tests.support import (
    assert_sharded,
    sharded_for_steps,
    small_settings,
    train_on_ranks,
    train_small,
)
from tests.training.plain_fm import counts, train_plain_fm

STEPS = 6


def sharded_model(settings):
    dataset = prepare(settings).dataset
    sharded = sharded_for_steps(settings, dataset, Worker(0, 1, torch.device("cpu")))
    batches = Loader(dataset, "train", 0, 1).shuffled(
        settings.train.batch_size, settings.seed, 0, 0
    )
    shown = StandIns(dataset).among(batches, settings.seed, 0, 0)
    return sharded, list(itertools.islice(shown, STEPS))


def weights(sharded):
    return {tuple(r.key.split("/")[1:]): r.tensor.double() for r in sharded.tables.weight_regions()}


def saved(result):
    return best_checkpoint(Run(Location(result["run"])).checkpoints())


def test_tables_are_sharded_and_fused_and_a_step_changes_just_the_rows_looked_up(tmp_path):
    with lone_process_group("cpu"):
        sharded, batches = sharded_model(small_settings(tmp_path, "train.batch_size=4"))
        before = weights(sharded)
        sharded.train_step(iter([sharded.feed(batches[0])]), 1, 1.0)
    assert all(isinstance(c, ShardedEmbeddingBagCollection) for c in sharded._network.collections)
    assert all(
        isinstance(k.module, SplitTableBatchedEmbeddingBagsCodegen) for k in sharded.tables.kernels
    )
    features = sharded.model.features
    assert len(before) == 2 * len({field.vocabulary for field in features.as_fields})
    for (table, vocabulary), after in weights(sharded).items():
        fields = [field for field in features.as_fields if field.vocabulary == vocabulary]
        looked_up = sum(counts(field, batches[0], features).abs().sum(0) for field in fields) > 0
        assert looked_up.any()
        assert torch.equal((after != before[table, vocabulary]).any(1), looked_up)


@pytest.mark.parametrize(
    ("workers", "sharding", "rule"),
    [
        (1, "table_wise", "rowwise_adagrad"),
        (2, "table_wise", "sgd"),
        (3, "table_wise", "rowwise_adagrad"),
        (3, "row_wise", "rowwise_adagrad"),
        (2, "row_wise", "adagrad"),
        (3, "column_wise", "adagrad"),
        (3, "data_parallel", "rowwise_adagrad"),
        (2, "data_parallel", "adagrad"),
    ],
)
def test_steps_equal_plain_pytorch(tmp_path, workers, sharding, rule):
    settings = small_settings(
        tmp_path,
        "model.name=fm",
        "model.dim=10",
        "train.batch_size=191",
        f"train.max_steps={STEPS}",
        f"train.sharding={sharding}",
        "train.warmup_steps=0",
        "train.optimizer={name: sgd, lr: 0.1}",
        f"train.tables.embedding={{name: {rule}, lr: 0.05, l2: 0.02}}",
    )
    with lone_process_group("cpu"):
        sharded, batches = sharded_model(settings)
    expected = weights(sharded)
    train_plain_fm(expected, sharded.model.features, batches, rule, lr=0.05, l2=0.02, bias_lr=0.1)

    result = train_on_ranks(settings, workers)

    assert_sharded(result, sharding)
    assert {rank for table in result["tables"] for rank in table["ranks"]} == set(range(workers))
    checkpoint = saved(result)
    for key, table in expected.items():
        torch.testing.assert_close(checkpoint.read_table(*key).double(), table, atol=2e-5, rtol=0)


@pytest.mark.parametrize("rule", ["adagrad", "rowwise_adagrad"])
def test_a_large_tables_l2_is_paid_several_steps_at_a_time(tmp_path, rule):
    settings = small_settings(
        tmp_path,
        "model.name=fm",
        "model.dim=3",
        "data.columns.place={role: categorical, hash_size: 54000}",  # a sweep every four steps
        "train.batch_size=64",
        f"train.max_steps={STEPS}",
        "train.optimizer={name: sgd, lr: 0.1}",
        f"train.tables.embedding={{name: {rule}, lr: 0.05, l2: 0.02}}",
    )
    with lone_process_group("cpu"):
        sharded, batches = sharded_model(settings)
    deferred, prompt = weights(sharded), weights(sharded)
    for tables, period in ((deferred, 4), (prompt, 1)):
        train_plain_fm(tables, sharded.model.features, batches, rule, 0.05, 0.02, 0.1, period)
    checkpoint = saved(train(settings))
    for key, table in deferred.items():
        torch.testing.assert_close(checkpoint.read_table(*key).double(), table, atol=2e-5, rtol=0)
    assert max((deferred[key] - prompt[key]).abs().max() for key in prompt) > 1e-3


@pytest.mark.parametrize(
    ("workers", "sharding"), [(1, "table_wise"), (2, "row_wise"), (2, "data_parallel")]
)
def test_ftrl_equals_the_scalar_algorithm(tmp_path, workers, sharding):
    alpha, l1, l2 = 0.1, 1.5, 0.3
    settings = small_settings(
        tmp_path,
        "model.name=lr",
        f"train.max_steps={STEPS}",
        f"train.sharding={sharding}",
        "train.warmup_steps=0",
        "train.optimizer={name: sgd, lr: 1e-30}",
        f"train.tables.embedding={{name: ftrl, lr: {alpha}, l1: {l1}, l2: {l2}}}",
    )
    with lone_process_group("cpu"):
        sharded, batches = sharded_model(settings)
    features = sharded.model.features
    w, z, n = (
        {v: torch.zeros(len(t)).double() for (_, v), t in weights(sharded).items()} for _ in "wzn"
    )
    for batch in batches:
        x = {
            v: sum(counts(f, batch, features) for f in features.as_fields if f.vocabulary == v)
            for v in w
        }
        errors = sum(x[v] @ w[v] for v in w).sigmoid() - batch.labels["label"]
        for v in w:
            for i, g in enumerate((errors @ x[v]).tolist()):
                z[v][i] += g - w[v][i] * (math.sqrt(n[v][i] + g * g) - math.sqrt(n[v][i])) / alpha
                n[v][i] += g * g
                shrunk = 0 if abs(z[v][i]) <= l1 else z[v][i] - math.copysign(l1, z[v][i])
                w[v][i] = -shrunk / ((1 + math.sqrt(n[v][i])) / alpha + l2)

    checkpoint = saved(train_on_ranks(settings, workers))

    found = torch.cat([checkpoint.read_table("linear", v)[:, 0].double() for v in w])
    expected = torch.cat(list(w.values()))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    assert torch.equal(found == 0, expected == 0)
    assert 0.2 < (found == 0).double().mean() < 0.9


def test_l2_that_is_owed_is_settled_as_if_applied_at_every_step(tmp_path):
    large = ["model.name=lr", "data.columns.place={role: categorical, hash_size: 200000}"]
    rule = "train.tables.embedding={name: sgd, lr: 0.1, l2: 0.5}"
    with lone_process_group("cpu"):
        sharded, batches = sharded_model(small_settings(tmp_path, *large, rule))
        before = weights(sharded)["linear", "place"]
        feeds = map(sharded.feed, batches)
        for step in range(1, STEPS + 1):
            sharded.train_step(feeds, step, 1.0)
        untouched = torch.ones(len(before), dtype=torch.bool)
        untouched[torch.cat([batch.bags["place"].ids for batch in batches]).long()] = False
        assert torch.equal(weights(sharded)["linear", "place"][untouched], before[untouched])
        sharded.settle()
    after = weights(sharded)["linear", "place"]
    torch.testing.assert_close(after[untouched], before[untouched] / 1.05**STEPS, rtol=1e-6, atol=0)


def test_a_loss_that_is_not_finite_never_reaches_a_checkpoint(tmp_path):
    wild = "train.optimizer.name=sgd", "train.optimizer.lr=1e30", "train.checkpoint_every=3"
    with pytest.raises(UserError, match="not finite by step 2"):
        train_small(tmp_path, "name=wild", *wild)
    assert not list((tmp_path / "runs" / "wild").rglob("checkpoint.json"))


def test_an_id_out_of_range_fails_and_trains_no_row(tmp_path):
    with lone_process_group("cpu"):
        sharded, batches = sharded_model(small_settings(tmp_path))
        feeds, size = (
            [sharded.feed(batch) for batch in batches],
            sharded.model.features.fields[0].size,
        )
        sharded.train_step(iter(feeds), 1, 1.0)
        before = weights(sharded)
        feeds[1].ids[0].values()[0] = size
        with pytest.raises(RuntimeError, match="out of bounds"):
            sharded.train_step(iter(feeds[1:]), 2, 1.0)
    assert all(torch.equal(table, before[key]) for key, table in weights(sharded).items())


def test_row_weights_count_like_repeated_rows(tmp_path):
    def scores(name, lines):
        (tmp_path / name).write_text("label,a,w\n" + "\n".join(lines) + "\n")
        config = {"label": "label", "a": "categorical", "w": "weight"}
        return load_and_train(tmp_path, name, config)

    weighted = scores("weighted.csv", ["1,x,2", "0,x,1", "0,y,1", "1,y,0"])
    repeated = scores("repeated.csv", ["1,x,1", "1,x,1", "0,x,1", "0,y,1"])
    assert weighted.std() > 0.05
    torch.testing.assert_close(weighted, repeated)


def load_and_train(folder, name, columns):
    from crossfield.jobs.training.job import train
    from crossfield.pipeline.config.load import load_settings

    data = {"path": str(folder / name), "columns": columns, "valid_fraction": 0, "test_fraction": 0}
    config = {"workdir": str(folder), "data": data, "tracking": {"enabled": False}}
    rule = "train.tables.embedding={name: sgd, lr: 1, l2: 0}"
    result = train(load_settings(config, ["model.name=lr", "train.epochs=3", rule]))
    return saved(result).read_table("linear", "a")
