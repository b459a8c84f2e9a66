import pickle

import numpy as np
import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as sk

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.tasks.metrics.click import MAX_SLICES, ClickMetrics
from crossfield.pipeline.tasks.metrics.tally import ENTRY, Tally


def sample(rows, seed=0, decimals=6):
    random = np.random.default_rng(seed)
    logits = random.normal(-0.5, 1.5, rows).round(decimals).astype(np.float32)
    return {
        "outputs": logits,
        "labels": (random.random(rows) < expit(0.8 * logits)).astype(np.float32),
        "weights": random.choice([0.0, 0.25, 1.0, 7.5], rows),
        "groups": random.integers(0, 12, rows) + (2**62),  # apart only as integers
        "slices": random.integers(0, 3, rows),
    }


def measure(rows, batch=97, **options):
    metrics = ClickMetrics(**{"thorough": True} | options)
    for first in range(0, len(rows["labels"]), batch):
        metrics.update(**{name: column[first : first + batch] for name, column in rows.items()})
    return metrics.compute()


def oracle(rows, chosen=slice(None)):
    labels, weights = rows["labels"][chosen], rows["weights"][chosen]
    scores = expit(rows["outputs"][chosen].astype(np.float64))
    rate = np.average(labels, weights=weights)
    loss = sk.log_loss(labels, scores, sample_weight=weights)
    return {
        "auc": sk.roc_auc_score(labels, scores, sample_weight=weights),
        "logloss": loss,
        "pr_auc": sk.average_precision_score(labels, scores, sample_weight=weights),
        "normalised_entropy": loss
        / sk.log_loss(labels, np.full(len(labels), rate), sample_weight=weights),
        "calibration_ratio": np.average(scores, weights=weights) / rate,
    }


def group_auc(rows):
    aucs, weights = [], []
    for group in np.unique(rows["groups"]):
        chosen = (rows["groups"] == group) & (rows["weights"] > 0)
        if len(set(rows["labels"][chosen])) == 2:
            labels, scores, weight = (rows[n][chosen] for n in ("labels", "outputs", "weights"))
            aucs.append(sk.roc_auc_score(labels, scores, sample_weight=weight))
            weights.append(weight.sum())
    return np.average(aucs, weights=weights)


def assert_matches_oracle(result, rows):
    expected = oracle(rows) | {"gauc": group_auc(rows)}
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected, abs=1e-10)
    assert len(result.details["slices"]) == 3
    for found in result.details["slices"]:
        chosen = (rows["slices"] == found["id"]) & (rows["weights"] > 0)
        expected = oracle(rows, chosen) | {"id": found["id"], "rows": chosen.sum()}
        assert found == pytest.approx(expected, abs=1e-10)


@given(
    size=st.integers(200, 600),
    seed=st.integers(0, 1000),
    decimals=st.sampled_from([-2, 0, 1, 6]),
    run_rows=st.sampled_from([32, 100, 512, 4096]),
)
def test_metrics_equal_scikit_learns_with_ties_weights_and_spills(size, seed, decimals, run_rows):
    rows = sample(size, seed, decimals)
    assert_matches_oracle(measure(rows, run_rows=run_rows), rows)


def test_calibration_and_curves():
    rows = sample(2000)
    rows = {name: rows[name] for name in ("outputs", "labels")}
    result = measure(rows, run_rows=256)
    scores = expit(rows["outputs"].astype(np.float64))
    deciles = np.argsort(-scores).reshape(10, -1)
    predicted, observed = scores[deciles].mean(1), rows["labels"][deciles].mean(1)
    assert result.metrics["calibration_error"] == pytest.approx(np.abs(predicted - observed).mean())

    curves = result.details["curves"]
    assert curves["calibration"]["x"] == pytest.approx(predicted, abs=1e-6)
    assert curves["calibration"]["y"] == pytest.approx(observed, abs=1e-6)
    roc = sk.roc_curve(rows["labels"], scores, drop_intermediate=False)
    precision, recall, _ = sk.precision_recall_curve(rows["labels"], scores)
    for name, exact in (("roc", roc[:2]), ("precision_recall", (recall, precision))):
        points = np.array([curves[name]["x"], curves[name]["y"]]).T
        gaps = np.abs(points[:, None] - np.array(exact).T).max(2).min(1)
        assert len(points) >= 200 and gaps.max() < 1e-6


def test_the_squared_scale_clips_to_the_targets():
    rows = sample(500)
    scores, labels, weights = rows["outputs"].clip(-1, 1), rows["labels"], rows["weights"]
    found = measure(rows, scale="squared", thorough=False).metrics
    rmse = sk.root_mean_squared_error(2 * labels - 1, scores, sample_weight=weights)
    assert found["rmse"] == pytest.approx(rmse)
    assert found["auc"] == pytest.approx(sk.roc_auc_score(labels, scores, sample_weight=weights))


def test_large_logits_keep_their_order_and_loss():
    found = measure({"outputs": torch.tensor([200.0, 100.0]), "labels": torch.tensor([1.0, 0.0])})
    assert (found.metrics["auc"], found.metrics["logloss"]) == (1, pytest.approx(50))


def test_undefined_metrics_are_left_out():
    rows = sample(50)
    assert set(measure(rows | {"labels": np.zeros(50)}).metrics) == {"logloss", "calibration_error"}
    assert measure(rows | {"weights": np.zeros(50)}).metrics == {}
    assert ClickMetrics(thorough=True).compute().metrics == {}


def test_a_diverged_model_is_reported():
    with pytest.raises(UserError, match="not finite for 1 rows"):
        measure({"outputs": np.array([0.0, np.nan]), "labels": np.array([0, 1])})


def test_only_the_largest_slices_are_reported():
    rows = sample(1000) | {"weights": np.ones(1000), "slices": np.arange(1000)}
    rows["slices"][:30] = 500
    slices = measure(rows, run_rows=64).details["slices"]
    assert (len(slices), slices[0]["id"], slices[0]["rows"]) == (MAX_SLICES, 500, 31)


@pytest.mark.parametrize("tied", [0.0, 0.9])
def test_merged_chunks_stay_small_however_many_scores_are_tied(tied):
    entries = np.zeros(40_000, ENTRY)
    entries["cost"] = np.random.default_rng(0).random(len(entries)).clip(tied, None)
    entries["rows"] = 1
    tally = Tally(distributed=False, run_rows=1024)
    tally.add(entries)
    chunks = list(tally.merged())
    assert max(map(len, chunks)) < 1300
    assert sum(chunk["rows"].sum() for chunk in chunks) == len(entries)


def measure_share(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/group", world_size=3, rank=rank)
    share = [slice(0, 0), slice(0, 1450), slice(1450, None)][rank]  # none, spilled, in memory
    rows = {name: column[share] for name, column in sample(1500, decimals=2).items()}
    result = measure(rows, distributed=True, run_rows=128)
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(result))
    dist.destroy_process_group()


def test_three_ranks_of_which_one_has_no_rows(tmp_path):
    torch.multiprocessing.start_processes(measure_share, (tmp_path,), nprocs=3, start_method="fork")
    results = [pickle.loads((tmp_path / f"{rank}.pickle").read_bytes()) for rank in range(3)]
    assert results[0] == results[1] == results[2]
    assert_matches_oracle(results[0], sample(1500, decimals=2))
