"""What is decided before anything starts: resources, shared storage, what `submit` ships."""

import subprocess
import sys
from importlib.metadata import distributions, version

import pytest

from crossfield.jobs.ray import cluster
from crossfield.jobs.ray.submit import submit
from crossfield.jobs.ray.submit_package import pack
from crossfield.jobs.training.resources import Node, Resources, choose_resources
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.config.train import TrainSettings
from crossfield.pipeline.errors import UserError

HEAD, GPU_NODE = Node(0, 0), Node(32, 4)
FULL_SIZE = [HEAD, Node(16, 0), GPU_NODE, GPU_NODE]

MINE = "from crossfield.models.click.lr import LR as Net"


@pytest.mark.parametrize(
    ("asked", "up", "at_most", "expected"),
    [
        ({}, [Node(8, 0)], [], Resources(1, "cpu", 8)),
        ({"workers": 3}, [Node(8, 0)], [], Resources(3, "cpu", 2)),
        ({}, FULL_SIZE, [], Resources(8, "cuda", 8)),
        ({"workers": 1}, FULL_SIZE, [], Resources(1, "cuda", 8)),
        ({}, [HEAD], FULL_SIZE, Resources(4, "cuda", 8)),
        ({"workers": 8}, [HEAD], FULL_SIZE, Resources(8, "cuda", 8)),
    ],
)
def test_resources(asked, up, at_most, expected):
    assert choose_resources(TrainSettings(**asked), up, "here", at_most) == expected


def test_more_than_can_ever_be_had_fails_with_the_numbers():
    with pytest.raises(UserError, match=r"9 GPUs, but here has 80 cores and 8 GPUs at full size"):
        choose_resources(TrainSettings(workers=9), [HEAD], "here", FULL_SIZE)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["workdir=s3://bucket/w"], "Set tracking.uri"),
        (["workdir=/no-such-mount/w", "tracking.enabled=false"], "will add cannot see the workdir"),
        (["workdir=/tmp/ray/runtime_resources/w", "tracking.enabled=false"], "Ray deletes"),
    ],
)
def test_a_cluster_that_can_grow_needs_shared_stores(monkeypatch, overrides, message):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv(cluster.NODE_GROUPS, '[{"most": 2, "cpus": 32, "gpus": 4}]')
    monkeypatch.setattr("crossfield.jobs.ray.session.is_connected", lambda: True)
    monkeypatch.setattr(cluster, "_nodes_up", lambda head_only=False: [HEAD])
    settings = load_settings("criteo", ["ray.address=auto", *overrides])
    with pytest.raises(UserError, match=message), cluster.cluster_session(settings):
        pass


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """The user's folder, which is the working folder, and the one to ship."""
    user, shipped = tmp_path / "it's mine", tmp_path / "shipped"
    user.mkdir()
    shipped.mkdir()
    monkeypatch.chdir(user)
    return user, shipped


def test_a_packed_job_has_the_same_settings_and_no_data(folders, monkeypatch):
    user, shipped = folders
    (user / "log.tsv").write_text("private rows")
    (user / "models.py").write_text(MINE)
    (user / "job.yaml").write_text(
        "preset: criteo\ndata: {path: log.tsv}\nmodel: {name: 'models.py:Net'}\n"
        "models: {'models.py:Net': {train: {epochs: 7}}}\n"
    )
    here = load_settings("job.yaml", ["seed=3"])
    name, config, *overrides = pack(["job.yaml", "seed=3"], shipped)
    monkeypatch.chdir(shipped)
    there = load_settings(config, overrides)
    assert (name, there.train.epochs) == ("train", 7)
    assert there.model_copy(update={"model": here.model}) == here
    assert there.model.name == f"{shipped}/file-0/models.py:Net"
    assert (shipped / "file-0" / "models.py").read_text() == MINE
    assert not list(shipped.rglob("log.tsv"))


def test_packing_does_not_run_a_model_whose_imports_only_the_cluster_has(folders):
    user, shipped = folders
    (user / "net.py").write_text("import only_on_the_cluster")
    assert 'model.name="file-0/net.py:Net"' in pack(["criteo", "model.name=net.py:Net"], shipped)


def test_compared_models_keep_their_own_paths(folders, monkeypatch):
    user, shipped = folders
    (user / "net.py").write_text(MINE)
    (user / "job.yaml").write_text(
        "preset: criteo\ndata: {path: log.tsv}\nmodels:\n  deepfm: {train: {init_from: old/run}}\n"
        "  'net.py:Net': {data: {path: é.tsv}}\n"
    )
    packed = pack(["compare", "job.yaml", "--models", "deepfm,fm,net.py:Net"], shipped)
    _, models, _, config, *overrides = packed
    monkeypatch.chdir(shipped)
    names = models.removeprefix("--models=").split(",")
    there = [load_settings(config, [*overrides, f"model.name={name}"]) for name in names]
    assert [(each.data.path, each.train.init_from, each.workdir) for each in there] == [
        (f"{user}/log.tsv", f"{user}/old/run", f"{user}/workdir"),
        (f"{user}/log.tsv", None, f"{user}/workdir"),
        (f"{user}/é.tsv", None, f"{user}/workdir"),
    ]


def test_a_packed_config_keeps_its_text_and_may_come_from_a_uri(folders):
    user, shipped = folders
    (user / "job.yaml").write_text(
        "name: 010\ndata: {columns: {0: label, on: categorical, 1_0: dense}}\n"
    )
    for number, config in enumerate(["job.yaml", f"file://{user}/job.yaml"]):
        (folder := shipped / str(number)).mkdir()
        _, packed, *overrides = pack([config], folder)
        assert load_settings(str(folder / packed), overrides) == load_settings("job.yaml")


def test_packed_code_knows_its_version_and_commit_where_none_is_installed(folders, monkeypatch):
    _, shipped = folders
    ours = {"version": version("crossfield"), "commit": "c0ffee", "modified": True}
    monkeypatch.setattr("crossfield.jobs.ray.submit_package.code_version", lambda: ours)
    pack(["criteo"], shipped)
    (found,) = distributions(name="crossfield", path=[str(shipped)])
    assert found.version == version("crossfield")
    ask = f"from crossfield.pipeline.package import code_version; assert code_version() == {ours}"
    subprocess.run([sys.executable, "-E", "-c", ask], cwd=shipped, check=True)


def test_other_commands_keep_their_options_and_paths(folders):
    user, shipped = folders
    words = ["predict", "first", "rows.csv", "--out", "s.csv", "--keep", "id", "--ray"]
    assert pack(words, shipped) == [
        *("predict", f"--out={user}/s.csv", "--keep=id", "--ray", f"--workdir={user}/workdir"),
        *("first", f"{user}/rows.csv"),
    ]


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        (["criteo", "tracking.uri=http://me:secret@127.0.0.1"], [], "holds credentials"),
        (["criteo", "train.epoch=3"], [], "train.epochs"),
        (["criteo", "model.name=gone.py:Net"], [], "no file"),
        (["criteo"], ["NOT_SET=secret"], r"Export NOT_SET\.$"),
    ],
)
def test_mistakes_are_refused_before_connecting(folders, words, variables, message):
    with pytest.raises(UserError, match=message):
        submit(words, "no address", variables)
