import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import mlflow
import mlflow.pyfunc.scoring_server
import numpy as np
import onnx
import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score

import crossfield
from crossfield.jobs.scoring import export as job
from crossfield.pipeline.data.raw.numbers import MISSING
from crossfield.pipeline.data.raw.values import as_text
from crossfield.pipeline.data.user_item.interactions import Interactions
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving import to_onnx, weights
from crossfield.pipeline.serving.publish import publishing
from crossfield.pipeline.serving.table_file import quantise
from crossfield.pipeline.storage import Location
from docs import score_with_onnx
from tests.serving.helpers import onnx_scorer, train_clicks, train_pairs

OWN_MODEL = """
from dataclasses import dataclass
from crossfield.models.base import Model, Table

class Squares(Model):
    @dataclass(frozen=True)
    class Settings:
        frozen_batch: bool = False

    def __init__(self, features, settings):
        super().__init__(features, settings)
        self.tables = {"vectors": Table(features.fields, 4, init_std=0.3)}

    def forward(self, inputs):
        vectors = inputs["vectors"]
        rows = int(vectors.shape[0]) if self.settings.frozen_batch else vectors.shape[0]
        return vectors.reshape(rows, -1).square().sum(dim=1) - 1
"""


def python(program, *arguments, folder=None):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder)


def test_an_export_holds_no_pickle_and_no_local_path(shipped):
    files = [file for file in shipped.export.rglob("*") if file.is_file()]
    kinds = {".json", ".safetensors", ".onnx", ".parquet", ".py", ".yaml", ".txt", ""}
    assert {file.suffix for file in files} <= kinds
    assert "python_model:" not in (shipped.export / "MLmodel").read_text()
    for path in (shipped.workdir, Path(job.__file__).parent):
        assert not [file for file in files if str(path).encode() in file.read_bytes()]


def test_tables_are_read_in_bounded_chunks(shipped, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "CHUNK_NUMBERS", 40)
    crossfield.export(shipped.run, tmp_path / "export")
    for file in (shipped.export / "tables").iterdir():
        assert (tmp_path / "export/tables" / file.name).read_bytes() == file.read_bytes()


def test_int8_reports_its_size_and_the_auc_lost(shipped, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "CHUNK_NUMBERS", 40)
    result = crossfield.export(shipped.run, tmp_path, int8=True)
    stored = [t for file in tmp_path.glob("tables/*") for t in load_file(file).values()]
    assert torch.int8 in {tensor.dtype for tensor in stored}
    assert sum(t.nbytes for t in stored) == result["table_bytes"] < result["fp32_table_bytes"] / 2

    predict = crossfield.load(tmp_path).predict
    scores = predict(shipped.rows)
    assert 0 < np.abs(scores - shipped.scores).max() < 0.02
    np.testing.assert_allclose(onnx_scorer(tmp_path)(shipped.rows), scores, 0, 1e-5)
    valid = pl.read_csv(shipped.workdir / "small.csv")[1250:1500]
    lost = shipped.result["valid"]["auc"] - roc_auc_score(valid["label"], predict(valid))
    assert result["int8"]["lost"] == pytest.approx(lost, abs=1e-7)


def test_rounding_is_within_half_a_step_and_keeps_zero_rows():
    vectors = torch.randn(50, 8, generator=torch.Generator().manual_seed(0))
    vectors *= torch.logspace(-20, 3, 50)[:, None]
    vectors[7] = 0
    stored = quantise(vectors)
    errors = (stored["vectors"] * stored["scales"] - vectors).abs()
    assert (errors <= vectors.abs().amax(dim=1, keepdim=True) / 253).all()


def test_onnxruntime_and_pyarrow_alone_score_raw_rows(shipped, tmp_path):
    rows = shipped.rows.with_columns(
        user=pl.when(pl.int_range(pl.len()) % 3 > 0).then("user").otherwise(pl.lit("new")),
        count=pl.when(pl.int_range(pl.len()) % 4 > 0).then("count").otherwise(pl.lit("NA")),
    )
    rows.write_csv(tmp_path / "rows.csv")
    program = (
        "import runpy, sys\n"
        "sys.modules.update(dict.fromkeys('torch polars crossfield pipeline models'.split()))\n"
        f"runpy.run_path({score_with_onnx.__file__!r}, run_name='__main__')"
    )
    done = python(program, shipped.export, tmp_path / "rows.csv")
    assert done.returncode == 0, done.stderr
    expected = crossfield.load(shipped.run).predict(rows)
    np.testing.assert_allclose(np.array(done.stdout.split(), float), expected, 0, 1e-5)


def test_the_onnx_script_reads_values_as_crossfield_does():
    texts = ["Malmo\u0308", " a\xa0b ", "2.6e+02", "2.5e+00", "1e5", "260.0", "007.0", "TRUE"]
    assert list(map(score_with_onnx.canonical, texts)) == as_text(pl.Series(texts)).to_list()
    assert {*score_with_onnx.NO_NUMBER} == {*MISSING}


def test_onnx_loops_only_over_long_bags_and_takes_empty_ones(shipped, tmp_path, monkeypatch):
    monkeypatch.setattr(to_onnx, "LONG_BAG", 1)
    crossfield.export(shipped.run, tmp_path)
    empty = shipped.rows[:3].with_columns(pl.lit("").alias(n) for n in ("tags", "topics"))
    for export, loops in ((shipped.export, False), (tmp_path, True)):
        graph = onnx.load(export / "model.onnx", load_external_data=False).graph
        assert any(node.op_type == "Loop" for node in graph.node) == loops
        expected = crossfield.load(export).predict(empty)
        np.testing.assert_allclose(onnx_scorer(export)(empty), expected, 0, 1e-5)


def test_the_mlflow_model_can_be_registered(shipped, tmp_path):
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/m.db", f"sqlite:///{tmp_path}/m.db")
    client.create_registered_model("clicks")
    client.create_model_version("clicks", str(shipped.export))
    model = mlflow.pyfunc.load_model(client.get_model_version_download_uri("clicks", "1"))
    np.testing.assert_allclose(model.predict(shipped.rows.to_pandas()), shipped.scores, 0, 1e-5)


def test_mlflows_tools_keep_an_ids_leading_zeros(shipped, tmp_path):
    rows = pl.read_csv(shipped.workdir / "small.csv", infer_schema=False)
    user, item = pl.col("user").str.replace("u", "00"), pl.col("item").str.replace("i", "")
    rows.with_columns(user, item).write_csv(tmp_path / "small.csv")
    result, rows = train_clicks(tmp_path, "model.name=fm")
    crossfield.export(result["run"], tmp_path / "export")
    model = mlflow.pyfunc.load_model(str(tmp_path / "export"))
    text, schema = io.StringIO(rows.write_csv()), model.metadata.get_input_schema()
    parsed = mlflow.pyfunc.scoring_server.parse_csv_input(text, schema)
    assert parsed["item"].dtype == np.int64  # where numbers do no harm, they are taken
    expected = crossfield.load(result["run"]).predict(rows)
    np.testing.assert_allclose(model.predict(parsed), expected, 0, 1e-6)
    with pytest.raises(mlflow.MlflowException, match="column user"):
        model.predict(parsed.astype({"user": int}))


def test_an_export_holds_no_ratings_that_its_model_does_not_read(tmp_path):
    run = train_pairs(tmp_path, "mf")[0]["run"]
    crossfield.export(run, tmp_path / "export")
    trained, exported = (Location.of(f) / "encoding" for f in (run, tmp_path / "export"))
    assert len({*Interactions.read(trained).ratings.data}) > 1
    assert {*Interactions.read(exported).ratings.data} == {1}
    assert crossfield.load(tmp_path / "export").recommend().equals(crossfield.load(run).recommend())


def test_a_built_in_model_whose_graph_is_wrong_is_not_exported(shipped, tmp_path, monkeypatch):
    monkeypatch.setattr(to_onnx, "_export", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        crossfield.export(shipped.run, tmp_path / "export")
    assert not list(tmp_path.iterdir())


def test_the_mlflow_model_loads_where_crossfield_is_not_installed(shipped, tmp_path):
    folder = shutil.copytree(shipped.export, tmp_path / "moved")
    program = (
        "import sys, mlflow.pyfunc, pandas\n"
        "sys.meta_path = [f for f in sys.meta_path if 'crossfield' not in repr(f)]\n"
        "sys.modules.update(dict.fromkeys('torchrec fbgemm_gpu ray typer'.split()))\n"
        "scores = mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.read_csv(sys.argv[2]))\n"
        "print(sys.modules['crossfield'].__file__, *scores)"
    )
    done = python(program, folder, shipped.file, folder=tmp_path)
    assert done.returncode == 0, done.stderr
    code, *scores = done.stdout.split()
    assert Path(code).is_relative_to(folder)
    np.testing.assert_allclose(np.array(scores, float), shipped.scores, 0, 1e-5)


@pytest.mark.parametrize("frozen_batch", [False, True])
def test_a_users_model_travels_with_the_export(tmp_path, frozen_batch):
    (workdir := tmp_path / "work").mkdir()
    (workdir / "models.py").write_text(OWN_MODEL)
    choice = f"model.name={workdir}/models.py:Squares", f"model.frozen_batch={frozen_batch}"
    result, rows = train_clicks(workdir, *choice)
    expected = crossfield.load(result["run"]).predict(rows)
    exported = crossfield.export(result["run"], tmp_path / "export")
    shutil.rmtree(workdir)
    np.testing.assert_array_equal(crossfield.load(tmp_path / "export").predict(rows), expected)
    # A graph that only works at the example's batch size is left out, with the reason.
    assert exported["onnx"] == (tmp_path / "export/model.onnx").exists() == (not frozen_batch)
    assert len(exported["notes"]) == frozen_batch


def test_a_folder_in_use_is_refused_and_a_failure_leaves_nothing(shipped, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    for taken in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(UserError, match="already exists"):
            crossfield.export(shipped.run, taken)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(job, "write_onnx", interrupt)
    with pytest.raises(KeyboardInterrupt):
        crossfield.export(shipped.run, tmp_path / "export")
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_an_empty_folder_is_filled_and_not_replaced(shipped, tmp_path):
    (folder := tmp_path / "private").mkdir(mode=0o700)
    (tmp_path / "link").symlink_to(folder)
    before = folder.stat()
    crossfield.export(shipped.run, tmp_path / "link")
    assert (folder.stat().st_ino, folder.stat().st_mode) == (before.st_ino, before.st_mode)
    assert {*os.listdir(folder)} == {*os.listdir(shipped.export)} - {"__pycache__"}


@pytest.mark.parametrize("moves", [0, 1])
def test_a_killed_export_does_not_block_the_next(tmp_path, moves):
    def export(out):
        with publishing(Location.of(out)) as folder:
            folder.mkdir()
            for name in ("a", "b", "export.json"):
                (folder / name).write_text(name)

    def rename_or_die(*paths, left=[moves], rename=os.rename):  # noqa: B006
        left[0] -= 1
        return rename(*paths) if left[0] >= 0 else os._exit(9)

    out = tmp_path / "out"
    if moves:
        out.mkdir()
    if (child := os.fork()) == 0:
        os.rename = rename_or_die
        export(out)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert list(tmp_path.rglob("*.unfinished"))
    export(out)
    assert sorted(file.name for file in tmp_path.rglob("*")) == ["a", "b", "export.json", "out"]


def test_a_live_export_is_left_alone(tmp_path):
    with publishing(Location.of(tmp_path)) as folder:
        folder.mkdir()
        (folder / "export.json").write_text("{}")
        with pytest.raises(UserError, match="Another export"), publishing(Location.of(tmp_path)):
            pass
    assert os.listdir(tmp_path) == ["export.json"]


def test_a_flipped_bit_in_any_file_that_scores_is_refused(shipped, tmp_path):
    folder = shutil.copytree(shipped.export, tmp_path / "export")
    names = ("export.json", "dense.safetensors", "model.onnx")
    for file in (*map(folder.joinpath, names), *folder.glob("[te]*/*.*")):
        whole = file.read_bytes()
        at = whole.index(b'"rows": ') + 8 if file.name == "export.json" else len(whole) - 1
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :])
        with pytest.raises(UserError, match=f"{file.name} is (missing or )?damaged"):
            crossfield.load(folder)
        file.write_bytes(whole)


def test_damaged_newer_and_unfinished_exports_are_named(shipped, tmp_path):
    folder = shutil.copytree(shipped.export, tmp_path / "export")
    table = next(folder.glob("tables/*"))
    table.write_bytes(table.read_bytes()[:-8])
    with pytest.raises(UserError, match=f"{table.name} is missing or damaged"):
        crossfield.load(folder)
    (folder / "export.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(UserError, match="Upgrade"):
        crossfield.load(folder)
    (folder / "export.json").unlink()
    with pytest.raises(UserError, match="unfinished"):
        crossfield.load(folder)
