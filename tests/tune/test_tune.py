import json
from pathlib import Path

import pytest

from crossfield.jobs.ray import cluster
from crossfield.jobs.ray.session import ray_session
from crossfield.jobs.ray.tuner import _placement
from crossfield.jobs.training.job import train
from crossfield.jobs.tune.job import _save, tune
from crossfield.jobs.tune.record import Search, Trial
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.config.settings import RaySettings
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking.journal import read_journal
from tests.support import small_config
from tests.targets.test_targets import SMALL
from tests.targets.test_targets import config as several_labels

RATE = "train.tables.embedding.lr"
# The config's own rate learns; with the next the weights hardly move, and the last diverges.
SPACE = f"{RATE}: [0.2, 1.0e-9, 1.0e+30, 2e-1]"
OVERRIDES = ["name=search", "model.name=fm", f"{RATE}=0.2", "train.epochs=4", "seed=1"]


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """Two trials, continued to six, of which the space holds three."""
    workdir = tmp_path_factory.mktemp("tune")
    (workdir / "space.yaml").write_text(SPACE)

    def run(trials, *overrides):
        overrides = [*OVERRIDES, *overrides]
        return tune(small_config(workdir), overrides, trials, str(workdir / "space.yaml"))

    with ray_session(RaySettings(), cpus=1):
        yield workdir, run, run(2), run(6)


def test_weak_trials_stop_early_and_failures_are_recorded(search):
    workdir, _, _, result = search
    outcomes = {(trial["values"][RATE], trial["status"]) for trial in result["trials"]}
    assert outcomes == {(0.2, "finished"), (1e-9, "stopped early"), (1e30, "failed")}
    endings = {"finished": "finished", "stopped early": "stopped", "failed": "failed"}
    for trial in result["trials"]:
        records, _ = read_journal(Run.find(trial["run"], str(workdir)).folder)
        assert records[-1]["status"] == endings[trial["status"]]
        assert not any(record.get("split") == "test" for record in records)
        assert trial["error"] is None or trial["error"] in records[-1]["error"]


def test_a_search_continues_from_its_trials_until_its_space_is_used_up(search):
    workdir, run, first, second = search
    assert len(second["trials"]) == 3 and all(t in second["trials"] for t in first["trials"])
    assert run(6) == second and len(list((workdir / "runs").glob("search-trial*"))) == 3
    assert (first["space_used_up"], second["space_used_up"]) == (False, True)
    with pytest.raises(UserError, match="has other settings"):
        run(7, "train.batch_size=64")


def test_the_config_comes_first_and_the_best_trains_as_it_stands(search):
    *_, result = search
    stored = json.loads(Path(result["folder"], "search.json").read_text())
    assert stored["trials"][0]["values"] == result["best"]["values"] == {RATE: 0.2}
    trained = train(load_settings(result["config"]))
    assert trained["valid"]["auc"] == pytest.approx(result["best"]["score"], abs=1e-4)


def test_several_labels_are_searched_for_the_lowest_loss_ratio(search, tmp_path):
    (space := tmp_path / "space.yaml").write_text("train.optimizer.lr: [1.0e-9, 0.01]")
    result = tune(several_labels(tmp_path), [*SMALL, "train.epochs=1"], 20, str(space))
    best, other = result["trials"]
    assert (result["metric"], best["values"]) == ("loss_ratio", {"train.optimizer.lr": 0.01})
    assert best["score"] == Run.find(best["run"], str(tmp_path)).result()["valid"]["loss_ratio"]
    assert best["score"] < other["score"]
    assert load_settings(result["config"]).data == load_settings(several_labels(tmp_path)).data


def test_the_best_config_outlives_the_ray_job_that_held_its_model(tmp_path):
    shipped = tmp_path / "runtime_resources" / "mine.py"
    shipped.parent.mkdir()
    shipped.write_text("from crossfield.models.click.lr import LR as Net")
    run = Run(Location.of(tmp_path / "runs" / "trial1"))
    run.model_file.write_bytes(shipped.read_bytes())
    settings = load_settings("criteo", [f"model.name={shipped}:Net", "train.epochs=7"])
    trial = Trial(run="trial1", values={}, status="finished", scores=[0.7])
    folder = Location.of(tmp_path / "tuning" / "search")
    _save(Search(fingerprint="", space={}, trials=[trial]), settings, folder)
    best = load_settings(str(folder / "best.yaml"))
    assert (best.model.name, best.train.epochs) == (f"{run.model_file}:Net", 7)


@pytest.mark.parametrize(
    ("up", "at_once"),
    [([], 4), ([{"CPU": 16}], 4), ([{"CPU": 32, "GPU": 4}] * 2, 8)],
)
def test_trials_ask_for_the_gpus_that_a_cluster_can_add(monkeypatch, up, at_once):
    nodes = [{"Alive": True, "Resources": node} for node in ({"node:__internal_head__": 1}, *up)]
    monkeypatch.setattr("ray.nodes", lambda: nodes)
    monkeypatch.setenv(cluster.NODE_GROUPS, '[{"most": 2, "cpus": 32, "gpus": 4}]')
    assert _placement(load_settings("criteo"))[1:] == ({"CPU": 4, "GPU": 1}, at_once)
