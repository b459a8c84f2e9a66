import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from crossfield.jobs.cli import build_app
from crossfield.jobs.compare.job import compare
from crossfield.jobs.training.job import resume
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Evaluated, StageStarted
from crossfield.pipeline.runs import Run
from crossfield.pipeline.tracking.journal import read_journal
from tests.support import small_config, write_small
from tests.user_item.logs import settings_for, tastes, write


def compare_small(workdir, *overrides, models=("lr",), seeds=1):
    """The leaderboard, and the step at which each run that trained began."""
    events = []
    board = compare(small_config(workdir), overrides, models, seeds, events.append)
    return board, [event.step for event in events if isinstance(event, StageStarted)]


def test_each_model_has_its_own_settings_and_only_new_runs_train(tmp_path):
    own = "models.fm.model.dim=4"
    assert len(compare_small(tmp_path, own, models=["fm"], seeds=2)[1]) == 2
    board, trained = compare_small(tmp_path, own, models=["lr", "fm"], seeds=2)
    assert len(trained) == 2

    rows = {row["model"]: row for row in board["leaderboard"]}
    runs = [Run.find(folder) for folder in rows["fm"]["runs"]]
    assert [run.record().settings.seed for run in runs] == [0, 1]
    assert runs[0].record().settings.model.options["dim"] == 4
    assert rows["fm"]["valid"]["scores"] == [run.result()["valid"]["auc"] for run in runs]
    assert Path(board["folder"], "leaderboard.png").read_bytes().startswith(b"\x89PNG")
    parent = json.loads(Path(board["folder"], "journal.jsonl").read_text().splitlines()[0])
    assert read_journal(Run.find(rows["lr"]["runs"][0]).folder)[0][0]["parent"] == parent["key"]


def test_a_run_is_not_reused_after_its_settings_or_data_change(tmp_path):
    board, _ = compare_small(tmp_path, "train.epochs=1")
    assert compare_small(tmp_path, "train.epochs=1", "name=other")[1] == []
    assert compare_small(tmp_path, "train.epochs=1", "train.batch_size=256")[1] == [0]

    resume(Run.find(board["leaderboard"][0]["runs"][0]), ["train.epochs=2"])
    assert compare_small(tmp_path, "train.epochs=1")[1] == [0]
    write_small(tmp_path / "small.csv", seed=1)
    assert compare_small(tmp_path, "train.epochs=1")[1] == [0]


def test_a_users_model_is_known_by_its_source_wherever_a_ray_job_puts_it(tmp_path):
    def trained(folder, source):
        (file := tmp_path / folder / "mine.py").parent.mkdir()
        file.write_text(source)
        _, steps = compare_small(tmp_path, models=[f"{file}:Net"])
        file.unlink()
        return steps

    assert trained("first", "from crossfield.models.click.lr import LR as Net") == [0]
    assert trained("second", "from crossfield.models.click.lr import LR as Net") == []
    assert trained("third", "from crossfield.models.click.lr import LR as Net  # changed") == [0]


def test_an_interrupted_run_is_resumed(tmp_path):
    def interrupt(event):
        if isinstance(event, Evaluated):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compare(small_config(tmp_path), ["train.epochs=2"], ["lr"], 1, interrupt)
    assert compare_small(tmp_path, "train.epochs=2")[1] == [8]


@pytest.mark.parametrize(
    ("models", "override", "message"),
    [
        (["fm", "mf"], "seed=0", "For mf: model mf: needs a user-item log"),
        (["fm", "depfm"], "seed=0", "Did you mean deepfm"),
        (["fm", "lr"], "model.dim=4", "For lr: Unknown setting model.dim"),
    ],
)
def test_mistakes_are_refused_before_any_training(tmp_path, models, override, message):
    with pytest.raises(UserError, match=message):
        compare_small(tmp_path, override, models=models)
    assert not (tmp_path / "runs").exists()


def test_the_command_ranks_rating_models_by_lowest_rmse(tmp_path):
    arguments = [
        *("compare", "movielens-ratings", "--models", "mf, i_autorec", "--seeds", "1", "--json"),
        *(f"workdir={tmp_path}", f"data.path={write(tmp_path / 'log.tsv', tastes())}"),
        *("tracking.enabled=false", "data.valid_fraction=0.1", "model.dim=8", "train.epochs=1"),
    ]
    outcome = CliRunner().invoke(build_app(arguments), arguments, catch_exceptions=False)
    board = json.loads(outcome.stdout)
    best, second = (row["valid"]["mean"] for row in board["leaderboard"])
    assert board["metric"] == "rmse" and best < second


def test_models_of_different_tasks_share_no_metric(tmp_path):
    config = settings_for(tmp_path, "movielens-ratings", tastes()).model_dump(mode="json")
    with pytest.raises(UserError, match="gmf predicts rankings and mf predicts ratings"):
        compare({key: config[key] for key in ("data", "workdir", "tracking")}, [], ["gmf", "mf"])
    assert not list(tmp_path.rglob("run.json"))
