"""Runs each page's examples in order, in a folder of small synthetic files.

`not_run` says which commands are only parsed, and `pytest -v` lists them with the reason.
"""

import importlib.util
import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import typer

from crossfield.jobs.cli import build_app
from crossfield.jobs.ray.submit_package import COMMANDS as SUBMITTED
from crossfield.jobs.training.opening import resumed_settings
from crossfield.jobs.tune.space import extremes_of, read_space
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.config.model import model_settings
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.config.yaml_text import parse_yaml
from tests.docs.pages import PAGES, ROOT, ROWS, blocks, commands, write_inputs

SHELLS = ("sh", "bash")
BRIEFLY = ["train.epochs=1", "tracking.enabled=false"]
SHORTENED = {"train": BRIEFLY, "compare": [*BRIEFLY, "--seeds=1"], "synth": [f"--rows={ROWS}"]}
CRITEO = "crossfield train criteo data.path=train.txt name=RUN"
TAKEN_AS_DONE = {  # what a page expects its reader to have made already
    "ratings-and-ranking.md": "crossfield train movielens-ranking data.path=ml-1m/ratings.dat "
    "model.name=gmf name=RUN",
    "serving.md": f"{CRITEO} model.name=lr",
    "tracking.md": f"{CRITEO} model.name=lr",
}


def not_run(words):
    """Why this command is only parsed, with its settings loaded; None if it is run."""
    line = " ".join(words)
    if words[0] != "crossfield":
        return "another program"
    if words[1] in ("serve", "ui") or "https://" in line:
        return "needs a server"
    if words[1] == "submit" or "train.workers" in line:
        return "needs a cluster"
    if "s3://" in line:
        return "needs a bucket"
    if words[1] == "tune" or "best.yaml" in line or "--deep" in words:
        return "takes minutes"
    return None


def run(words):
    arguments = [*words[1:], *SHORTENED.get(words[1], ())]
    assert not build_app(arguments)(arguments, standalone_mode=False), words


def parse(name, *arguments):
    command = typer.main.get_command(build_app([name])).commands[name]
    values = command.make_context(name, list(arguments)).params
    overrides = values.get("overrides") or ()
    if name == "submit":
        words = values["words"]
        parse(*(words if words[0] in SUBMITTED else ["train", *words]))
    elif name == "resume":
        resumed_settings(Settings(), overrides)
    elif config := values.get("config"):  # Criteo's preset stands in for the reader's own file
        model_settings(load_settings("criteo" if ".yaml" in config else config, overrides).model)


def check_other_program(words):
    """Whatever it names of this project exists."""
    if words[0] in ("torchrun", "ray") and "crossfield" in words:
        parse(*words[words.index("crossfield") + 1 :])
    elif words[0] == "make":
        makefiles = (ROOT / "Makefile").read_text() + (ROOT / "infra/local.mk").read_text()
        assert f"\n{words[1]}:" in makefiles
    elif words[0].endswith("python") and words[1] == "-m":
        assert importlib.util.find_spec(words[2])
    elif words[0].startswith("CROSSFIELD_"):
        name, _, value = words[0].partition("=")
        assert json.loads(value) and name in (ROOT / "jobs/ray/cluster.py").read_text()
    elif words[0] == "curl":
        body = json.loads(words[words.index("-d") + 1])
        assert body.keys() & ({"rows"} if words[1].endswith("/predict") else {"user", "history"})
    else:
        assert words[0] in ("docker", "kubectl", "export", "pip", "source", "ln")
        assert all((ROOT / word).exists() for word in words if word.startswith("infra/"))


def run_yaml(text):
    """A search space, some columns, or a config. A config whose data are here is trained."""
    if named := re.match(r"# (\w+\.yaml)\n", text):
        Path(named[1]).write_text(text)  # the commands that follow train it
        return
    Path("example.yaml").write_text(text)
    values = parse_yaml(text)
    if all("." in key for key in values):
        for override in extremes_of(read_space("example.yaml")):
            model_settings(load_settings("criteo", [override]).model)
    elif not values.keys() & Settings.model_fields.keys():
        load_settings({"preset": "avazu", "data": {"columns": values}})
    else:
        settings = load_settings("example.yaml")
        model_settings(settings.model)
        if settings.data.path and Path(settings.data.path).is_relative_to(Path.cwd()):
            run(["crossfield", "train", "example.yaml"])


def run_python(text):
    if model := re.search(r"^class (\w+)\(\w+\):", text, re.MULTILINE):
        Path(f"{model[1].lower()}.py").write_text(text)  # the command that follows trains it
        return
    names = {"rows": pd.read_parquet("logs/day_1.parquet")}
    exec(text, names)
    assert len(names["scores"]) == ROWS


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_inputs(folder)
    return folder


@pytest.fixture
def in_a_readers_folder(inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])  # loading an MLflow model adds to it
    yield
    if mlflow := sys.modules.get("mlflow"):
        mlflow.set_tracking_uri(None)


@pytest.mark.parametrize("page", filter(blocks, PAGES), ids=lambda page: page.name)
def test_a_pages_examples_run(page, in_a_readers_folder):
    if page.name in TAKEN_AS_DONE:
        run(shlex.split(TAKEN_AS_DONE[page.name]))
    for language, text in blocks(page):
        if language in SHELLS:
            for words in commands(text):
                if not not_run(words):
                    run(words)
        elif language == "yaml":
            run_yaml(text)
        elif language == "python":
            run_python(text)


ONLY_PARSED = [
    pytest.param(words, id=f"{reason}: {' '.join(words)}")
    for page in PAGES
    for language, text in blocks(page)
    if language in SHELLS
    for words in commands(text)
    if (reason := not_run(words))
]


@pytest.mark.parametrize("words", ONLY_PARSED)
def test_a_command_that_is_not_run_parses(words):
    if words[0] == "crossfield":
        parse(*words[1:])
    else:
        check_other_program(words)


def test_doctor_passes(capsys):
    run(["crossfield", "doctor", "--json"])
    assert json.loads(capsys.readouterr().out)["fused step"].startswith("works")
