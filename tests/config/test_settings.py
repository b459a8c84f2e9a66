"""Settings, and the messages that mistakes in them get."""

import subprocess
import sys

import pytest

from crossfield.jobs.cli import COMMANDS
from crossfield.pipeline.config.load import load_settings, preset_names
from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.embedding import installation
from crossfield.pipeline.errors import UserError
from tests.support import train_small


def test_a_feature_is_on_the_side_of_its_key():
    listed = {"role": "sequence", "of": "item"}
    columns = {
        "recent": {"role": "sequence", "of": ["item", "shop", "hour"], "by": "user"},
        "sold": listed | {"by": "shop"},
        "related": listed,
        "related_towns": {"role": "sequence", "of": "town", "beside": "related"},
        "cart": listed,
        "hour": {"role": "categorical", "source": "time", "part": "hour"},
    } | {"user": "user", "item": "item", "time": "time", "shop": "categorical"}
    sides = {
        key: {"path": f"{key}.csv", "key": key, "columns": [key, given]}
        for key, given in (("shop", "town"), ("item", "related"))
    }
    schema = Schema(columns=columns | {"town": "categorical"}, side_files=sides)
    assert schema.towers == dict.fromkeys(["user", "recent", "cart", "hour"], "user") | (
        dict.fromkeys(["item", "shop", "town", "sold", "related", "related_towns"], "item")
    )
    assert [*schema.histories_of("item")] == ["recent", "cart"]


def test_later_layers_win_and_each_has_settings_by_model(tmp_path):
    file = tmp_path / "job.yaml"
    file.write_text(
        "preset: criteo\ntrain: {epochs: 7, patience: 5, optimizer: {lr: 1e-2}}\n"
        "models:\n  lr: {train: {epochs: 8, max_steps: 3}}\n"
    )
    assert load_settings(str(file)).train.epochs == 7
    settings = load_settings(str(file), ["model.name=lr", "train.max_steps=4"])
    train = settings.train
    assert (train.epochs, train.patience, train.max_steps, train.optimizer.lr) == (8, 5, 4, 0.01)
    assert len(settings.data.columns) == 40


@pytest.mark.parametrize("preset", preset_names())
def test_presets_load(preset):
    assert load_settings(preset).data.named("label")


@pytest.mark.parametrize("name", ["007", "1e5", "2027-01-04", "no", "1.10"])
def test_a_name_that_looks_like_another_type_stays_as_typed(name):
    settings = load_settings({}, [f"name={name}", f"train.init_from={name}"])
    assert settings.name == settings.train.init_from == name


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=2", "Did you mean train.epochs"),
        ("epochs=2", "Did you mean train.epochs"),
        ("train.lr=1", "Did you mean train.optimizer.lr"),
        ("model=dcn", "Set model.name"),
        ("train.tables.embedding.rate=2", "Unknown setting train.tables.embedding.rate"),
        ("train.epochs", "key=value"),
        ("train.epochs=0", "train.epochs=0"),
        ("train.precision=fp16", "'auto', 'fp32' or 'bf16'"),
        ("train.tables.embedding.name=adam", "rowwise_adagrad"),
        ("train.tables.embedding.l1=1", "no effect"),
        ("train.tables.embedding.name=ftrl", "width 1"),
        ("train.tables.wide.lr=1", "no such tables"),
        ("train.stages.fm.epochs=1", "not pre-trained"),
        ("train.negatives=9", "no effect on deepfm"),
        ("train.cuda.fp16_tables=true", "no effect on CPU"),
        ("train.workers=60", "60 workers need"),
        ("evaluation.slice_by=usr", "Did you mean user"),
        ("model.name=DeepFm", "Did you mean deepfm"),
        ("model.hiden=[4]", "Did you mean model.hidden"),
        ("model.dim=wide", "model.dim=wide"),
        ("model.name=FM", "Did you mean fm"),
        ("model.hidden=64,32", r"in brackets: \[64,32\]"),
        ("models.deep_fm.train.epochs=2", "Did you mean models.deepfm"),
        ("models.dim=4", "Did you mean model.dim"),
        ("name=../out", r"name: '\.\./out' names a folder"),
        ("name=my run", "names a folder"),
        ("workdir=s3://key:secret@bucket", "^(?!.*secret).*credentials"),
    ],
)
def test_a_mistake_is_named_before_there_is_a_run(tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        train_small(tmp_path, "train.device=cpu", override)
    assert not (tmp_path / "runs").exists()


TORCH = installation.installed("torch").partition("+")[0]
FBGEMM = installation.installed("fbgemm-gpu-cpu") or installation.installed("fbgemm-gpu")


@pytest.mark.parametrize(
    ("fbgemm", "message"),
    [
        ({}, "no FBGEMM"),
        ({"fbgemm-gpu": FBGEMM}, "pip install 'fbgemm-gpu-cpu=="),
        ({"fbgemm-gpu-cpu": "1.8.0"}, "pip install 'fbgemm-gpu-cpu=="),
        ({"fbgemm-gpu-cpu": FBGEMM, "fbgemm-gpu": FBGEMM}, "pip uninstall"),
        ({"fbgemm-gpu-cpu": FBGEMM, "torchrec": "1.8.0"}, "--no-deps 'torchrec=="),
        ({"fbgemm-gpu-cpu": FBGEMM, "torch": "2.13.0"}, "pip install 'torch=="),
    ],
)
def test_a_missing_or_mismatched_fbgemm_gets_its_fix(monkeypatch, fbgemm, message):
    packages = {"torch": f"{TORCH}+cpu", "torchrec": installation.installed("torchrec"), **fbgemm}
    monkeypatch.setattr(installation, "installed", packages.get)
    with pytest.raises(UserError, match=message):
        installation.check_packages()


def test_help_and_a_wrong_key_load_no_heavy_library():
    def run(*arguments):
        code = "from crossfield.jobs.cli import main; main()"
        command = [sys.executable, "-X", "importtime", "-c", code, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert not imported & {"torch", "ray", "mlflow", "polars"}
        return done

    assert all(f"  {name} " in run_help for run_help in [run("--help").stdout] for name in COMMANDS)
    mistake = run("train", "criteo", "train.epoch=1")
    assert (mistake.returncode, mistake.stdout) == (2, "")
    assert "Traceback" not in mistake.stderr
