import json

import pytest
from typer.testing import CliRunner

from crossfield.jobs.cli import build_app
from crossfield.pipeline.data.synth import write_criteo
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location
from tests.prepare.support import prepare_rows


def run(*arguments):
    arguments = [str(argument) for argument in arguments]
    return CliRunner().invoke(build_app(arguments), arguments, catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    letters = ["260", "260", "260", "b", "b", None, None, "c", "b", "new"]
    rows = [{"y": int(n < 2), "a": a, "x": n or None, "z": None} for n, a in enumerate(letters)]
    columns = {"y": "label", "a": "categorical", "x": {"role": "dense", "bucket": True}}
    folder = tmp_path_factory.mktemp("inspect")
    return prepare_rows(folder, rows, columns | {"z": "dense"}, min_count=2).folder


@pytest.mark.parametrize(
    ("preset", "rows"), [("criteo", [80, 10, 10]), ("criteo-terabyte", [96, 2, 2])]
)
def test_prepare_reports_the_data_set(tmp_path, preset, rows):
    for day in (2, 10):
        write_criteo(Location.of(tmp_path / "days" / f"day_{day}.gz"), 50, seed=day)
    arguments = ("prepare", preset, f"data.path={tmp_path}/days", f"workdir={tmp_path}")
    result = json.loads(run(*arguments, "--json"))
    assert result["rows"] == dict(zip(("train", "valid", "test"), rows, strict=True))
    assert result["dataset"].startswith(f"{tmp_path}/datasets/")
    assert 0 < result["seconds"]["prepare"] < result["seconds"]["total"]
    assert run(*arguments).startswith(f"Already prepared: {rows[0]} train")


def test_inspect_gives_sizes_and_rates(dataset):
    result = json.loads(run("inspect", dataset, "--json"))
    assert result["rows"] == {"train": 8, "valid": 1, "test": 1}
    assert result["positive_rate"] == {"train": 0.25, "valid": 0, "test": 0}
    assert result["features"]["a"] == {
        "role": "categorical",
        "size": 4,
        "missing": {"train": 0.25, "valid": 0, "test": 0},
        "unseen": {"train": 0.125, "valid": 0, "test": 1},
    }
    assert result["features"]["z"]["missing"]["train"] == 1
    assert "12.50%" in run("inspect", dataset.name, "--workdir", dataset.parent.parent)


def test_inspect_looks_values_up(dataset):
    def look_up(*options):
        found = json.loads(run("inspect", dataset, "--json", "--feature", *options))["values"]
        return [(entry["value"], entry["id"], entry["count"]) for entry in found]

    assert look_up("a") == [("260", 2, 3), ("b", 3, 2)]
    asked = ("--value", "260.0", "--value", "c", "--id", 3)
    assert look_up("a", *asked) == [("260.0", 2, 3), ("c", 1, 0), ("b", 3, 2)]
    assert look_up("x", "--value", 4) == [("4", 2, 3)]  # the bucket of 1, 3 and 4
    assert "unseen" in run("inspect", dataset, "--feature", "a", "--value", "c")
    with pytest.raises(UserError, match="Did you mean a"):
        look_up("aa")
    with pytest.raises(UserError, match="run from 0 to 3"):
        look_up("a", "--id", 4)
