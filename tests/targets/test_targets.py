"""Several labels, amounts and ratings, from a synthetic table to every use of the model."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

import crossfield
from crossfield.jobs.compare.job import compare
from crossfield.jobs.scoring.evaluate import evaluate
from crossfield.jobs.training.job import resume, train
from crossfield.jobs.training.summary import summary
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.scorer import Scorer
from tests.support import train_on_ranks

LABELS = {
    "clicked": "label",
    "bought": {"role": "label", "given": "clicked"},
    "seconds": {"role": "label", "amount": True},
    "stars": {"role": "label", "rating": True},
}
SMALL = "model.dim=4", "model.hidden=[16]"
MEAN_SECONDS = np.array([2.0, 10.0, 40.0, 150.0])  # by item


def draw(rows, seed):
    """Each label follows one feature. Four in five amounts are 0, and the rest have a long tail."""
    random = np.random.default_rng(seed)
    user, item = random.integers(4, size=(2, rows))
    tail = random.lognormal(-0.5, 1, rows) * 5 * (random.random(rows) < 0.2)
    columns = {
        "user": user.astype(str),
        "item": item.astype(str),
        "clicked": (random.random(rows) < 0.1 + 0.25 * user).astype(int),
        "bought": (random.random(rows) < 0.8 - 0.2 * item).astype(int),
        "seconds": MEAN_SECONDS[item] * tail,
        "stars": np.where(
            random.random(rows) < 0.5, 1 + user + random.integers(2, size=rows), np.nan
        ),
    }
    return pl.DataFrame(columns).fill_nan(None)


def config(folder, labels=LABELS, rows=4000):
    table = draw(rows, 0).select("user", "item", *labels)
    if len(labels) == 1:
        table = table.drop_nulls()
    if not (file := folder / "log.csv").exists():
        table.write_csv(file)
    columns = {"user": {"role": "categorical", "group": True}, "item": "categorical", **labels}
    return {
        "workdir": str(folder),
        "data": {"path": str(file), "columns": columns},
        "model": {"name": "mmoe"},
        "train": {"batch_size": 256, "precision": "fp32", "epochs": 4, "optimizer": {"lr": 0.01}},
        "tracking": {"enabled": False},
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("targets")


@pytest.fixture(scope="module")
def settings(folder):
    own = "train.target_weights.bought=2", "evaluation.slice_by=user"
    return load_settings(config(folder), [*SMALL, *own])


@pytest.fixture(scope="module")
def result(settings):
    return train(settings)


def test_each_target_is_measured_on_its_own_rows_as_scikit_learn_does(folder, result):
    rows = draw(4000, 0).tail(result["rows"]["test"])
    scores, found = crossfield.load(result["run"]).predict(rows), result["test"]["targets"]
    assert list(scores) == list(found) == list(LABELS)
    defined = {"bought": rows["clicked"] == 1, "stars": rows["stars"].is_not_null()}
    oracles = {
        "clicked": ("logloss", metrics.log_loss, 1),
        "bought": ("logloss", metrics.log_loss, 1),
        "seconds": ("deviance", metrics.mean_poisson_deviance, 1),
        "stars": ("rmse", metrics.root_mean_squared_error, 2),
    }
    ratios = {}
    for name, (metric, oracle, power) in oracles.items():
        own = defined[name].to_numpy() if name in defined else slice(None)
        y, p = rows[name].to_numpy()[own], scores[name][own].astype(float)
        assert found[name][metric] == pytest.approx(oracle(y, p), rel=1e-4)
        ratios[name] = (oracle(y, p) / oracle(y, np.full(len(y), y.mean()))) ** power
    assert max(ratios.values()) < 0.95
    expected = (sum(ratios.values()) + ratios["bought"]) / 5
    assert result["test"]["loss_ratio"] == pytest.approx(expected, rel=1e-4)
    assert (result["monitor"], result["higher_is_better"]) == ("loss_ratio", False)
    assert "gauc" in found["bought"]

    for part in result["test_details"]["targets"]["seconds"]["slices"]:
        inside = (rows["user"] == part["value"]).to_numpy()
        error = metrics.mean_absolute_error(
            rows["seconds"].filter(inside), scores["seconds"][inside]
        )
        assert (part["rows"], part["mae"]) == (inside.sum(), pytest.approx(error, rel=1e-4))


def test_evaluate_on_an_export_gives_the_trainers_metrics(folder, result):
    draw(4000, 0).tail(result["rows"]["test"]).write_csv(folder / "test.csv")
    assert crossfield.export(result["run"], folder / "export")["onnx"]
    found = evaluate(Scorer.open(str(folder / "export")), str(folder / "test.csv"))["metrics"]
    assert found["loss_ratio"] == pytest.approx(result["test"]["loss_ratio"], rel=1e-5)
    for name, expected in result["test"]["targets"].items():
        assert found["targets"][name] == pytest.approx(expected, rel=1e-4)


def test_the_summary_has_a_line_for_each_target(settings, result):
    lines = summary(result, settings).splitlines()
    assert all(
        sum(f" {name}: " in line for line in lines) == 3 for name in LABELS
    )  # a constant's too


@pytest.mark.parametrize("name", ["ple", "esmm"])
def test_two_workers_and_a_resume_change_nothing(folder, name):
    def settings(*overrides):
        return load_settings(config(folder), [f"model.name={name}", *SMALL, *overrides])

    whole = train(settings("train.max_steps=8"))
    half = train_on_ranks(settings("train.max_steps=4", "train.sharding=table_wise"), 2)
    resumed = resume(Run.find(half["run"]), ["train.max_steps=8"])
    assert resumed["test"]["loss_ratio"] == pytest.approx(whole["test"]["loss_ratio"], rel=1e-4)
    assert half["test"]["loss_ratio"] != pytest.approx(whole["test"]["loss_ratio"], rel=1e-3)


def test_a_warm_start_gives_no_label_the_tower_of_another(folder, result):
    swapped = config(folder, dict(reversed(LABELS.items())))
    start = f"train.init_from={result['run']}", "train.max_steps=1"
    assert "the dense layers" in train(load_settings(swapped, [*SMALL, *start]))["notes"][0]


def test_a_warm_start_goes_on_from_the_earlier_loss(folder, result):
    start = f"train.init_from={result['run']}", "train.max_steps=1", "train.optimizer.lr=1e-9"
    slow = "train.tables.embedding.lr=1e-9", "train.target_weights.bought=2"
    again = train(load_settings(config(folder), [*SMALL, *start, *slow]))
    assert again["valid"]["loss_ratio"] == pytest.approx(result["valid"]["loss_ratio"], rel=1e-4)


def test_compare_ranks_on_the_ratio(folder):
    board = compare(config(folder), [*SMALL, "train.epochs=1"], ["shared_bottom", "mmoe"], seeds=1)
    first, second = (row["valid"]["mean"] for row in board["leaderboard"])
    assert board["metric"] == "loss_ratio" and first < second


@pytest.mark.parametrize("name", ["lr", "dcn"])
def test_an_amounts_predicted_mean_is_unbiased(tmp_path, name):
    own = config(tmp_path, {"seconds": LABELS["seconds"]}, rows=60_000)
    own["train"] = {"precision": "fp32"}
    result = train(load_settings(own, [f"model.name={name}", *SMALL * (name == "dcn")]))
    assert (result["monitor"], result["higher_is_better"]) == ("deviance", False)
    rows = draw(4000, 1)
    scores = crossfield.load(result["run"]).predict(rows)
    expected = MEAN_SECONDS[rows["item"].cast(int)]
    assert scores.mean() == pytest.approx(expected.mean(), rel=0.07)
    assert np.abs(scores - expected).mean() < 0.1 * expected.mean()


def test_noisy_steps_leave_an_amounts_mean_where_it_belongs(tmp_path):
    own = config(tmp_path, {"seconds": LABELS["seconds"]})
    result = train(
        load_settings(own, ["model.name=lr", "train.optimizer.lr=0.3", "train.epochs=1"])
    )
    rows = pl.read_csv(tmp_path / "log.csv")[: result["rows"]["train"]]
    scores = crossfield.load(result["run"]).predict(rows)
    assert scores.mean() == pytest.approx(rows["seconds"].mean(), rel=1e-4)


def test_a_feature_model_predicts_ratings(tmp_path):
    own = config(tmp_path, {"stars": LABELS["stars"]})
    result = train(load_settings(own, ["model.name=fm", "train.epochs=20"]))
    assert result["test"]["rmse"] == pytest.approx(0.5, abs=0.03)  # the coin that was added


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.name=fm", "one of shared_bottom, mmoe, ple, esmm"),
        ("train.target_weights.bougt=2", "Did you mean bought"),
        ("train.loss=squared", "single yes-or-no label"),
    ],
)
def test_mistakes_are_refused(folder, override, message):
    with pytest.raises(UserError, match=message):
        train(load_settings(config(folder), [override]))
