import gzip
import json
import subprocess
import sys
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from crossfield.jobs.scoring import predict as job
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving.layout import find_trained
from crossfield.pipeline.serving.scores_file import check_destination, write_scores
from crossfield.pipeline.storage import Location


def predict(shipped, rows, out, *arguments):
    return job.predict(find_trained(str(shipped.export)), str(rows), Location.of(out), *arguments)


@pytest.fixture
def parts(shipped, tmp_path, monkeypatch):
    """The test rows with ids and no labels, as three files of many pieces each."""
    monkeypatch.setattr(job, "PIECE_BYTES", 8000)
    monkeypatch.setattr(job, "CHORE_ROWS", 37)
    ids = [f"{number:06d}" for number in range(len(shipped.rows))]
    rows = shipped.rows.drop("label").with_columns(id=pl.Series(ids))
    (folder := tmp_path / "in").mkdir()
    rows[:400].write_csv(folder / "day_1.csv")
    (folder / "day_2.csv.gz").write_bytes(gzip.compress(rows[400:700].write_csv().encode()))
    rows[700:].write_parquet(folder / "day_10.parquet")
    return folder, ids


@pytest.mark.parametrize("name, on_ray", [("s.csv", False), ("s.parquet", False), ("s.csv", True)])
def test_scores_and_ids_keep_the_input_order(shipped, parts, tmp_path, name, on_ray):
    folder, ids = parts
    result = predict(shipped, folder, tmp_path / name, ["id", "user"], on_ray)
    if name.endswith("csv"):
        written = pl.read_csv(tmp_path / name, schema_overrides={"id": pl.String})
    else:
        written = pl.read_parquet(tmp_path / name)
    assert written.columns == ["id", "user", "score"]
    assert written["id"].to_list() == ids and written["user"].equals(shipped.rows["user"])
    np.testing.assert_allclose(written["score"], shipped.scores, 0, 1e-5)
    assert (result["rows"], result["on_ray"]) == (len(ids), on_ray)
    assert {file.name for file in tmp_path.iterdir()} == {"in", name}


def test_unseen_values_are_scored_and_counted(shipped, tmp_path):
    users, tags = ["new", "u1", None, "u2"], ["t1|new", None, "t2", "other"]
    rows = shipped.rows.head(4).with_columns(user=pl.Series(users), tags=pl.Series(tags))
    rows.write_csv(tmp_path / "rows.csv")
    result = predict(shipped, tmp_path / "rows.csv", tmp_path / "scores.csv")
    rates = result["unseen_by_field"]
    assert (result["rows"], rates["user"], rates["tags"], rates["item"]) == (4, 0.25, 0.5, 0)


def test_a_malformed_row_leaves_earlier_scores_as_they_were(shipped, parts, tmp_path):
    folder, out = parts[0], tmp_path / "scores.csv"
    assert not predict(shipped, folder, out)["replaced"]
    assert predict(shipped, folder, out)["replaced"]
    earlier = out.read_bytes()
    shipped.rows.with_columns(price=pl.lit("dear")).write_csv(folder / "day_11.csv")
    with pytest.raises(UserError, match=r"day_11\.csv.*price"):
        predict(shipped, folder, out)
    assert out.read_bytes() == earlier
    assert {file.name for file in tmp_path.iterdir()} == {"in", "scores.csv"}


@pytest.mark.parametrize(
    "out, keep, message",
    [
        ("rows.csv", [], "is an input"),
        ("link.csv", [], "is an input"),
        ("notes.csv", [], "not an earlier output"),
        ("scores.xlsx", [], "End its name in"),
        ("scores.csv", ["usr"], "Did you mean user"),
        ("scores.csv", ["score"], "cannot be kept"),
    ],
)
def test_refusals_change_no_file(shipped, tmp_path, out, keep, message):
    shipped.rows.write_csv(tmp_path / "rows.csv")
    (tmp_path / "link.csv").symlink_to(tmp_path / "rows.csv")
    (tmp_path / "notes.csv").write_text("name,score\nfirst,3\n")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(UserError, match=message):
        predict(shipped, tmp_path / "rows.csv", tmp_path / out, keep)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_file_may_be_written_unlike_the_training_files(shipped, tmp_path):
    file, out = tmp_path / "rows.csv", tmp_path / "scores.csv"
    text = shipped.rows.with_columns(town=pl.lit("Malmö")).write_csv(separator=";")
    file.write_text(text, "latin-1")
    predict(shipped, file, out, ["town"], False, ["data.encoding=latin-1"])
    assert set(pl.read_csv(out)["town"]) == {"Malmö"}
    np.testing.assert_allclose(pl.read_csv(out)["score"], shipped.scores, 0, 1e-5)
    with pytest.raises(UserError, match="cannot be set"):
        predict(shipped, file, out, ["town"], False, ["data.columns.price=ignored"])


def test_a_pattern_that_the_shell_expanded_is_explained(shipped, tmp_path):
    with pytest.raises(UserError, match="pattern in quotes"):
        predict(shipped, shipped.file, tmp_path / "s.csv", [], False, ["dt=2/day_2.csv"])


@pytest.mark.parametrize("value", [b"\xff", timedelta(days=1), [1]])
def test_a_kept_column_that_is_no_text_needs_parquet(shipped, tmp_path, value):
    shipped.rows[:1].with_columns(key=pl.Series([value])).write_parquet(tmp_path / "rows.parquet")
    with pytest.raises(UserError, match=r"key holds .* write a \.parquet file"):
        predict(shipped, tmp_path / "rows.parquet", tmp_path / "s.csv", ["key"])


def test_a_file_without_rows_is_refused(shipped, tmp_path):
    shipped.rows.clear().write_csv(tmp_path / "rows.csv")
    with pytest.raises(UserError, match="no rows"):
        predict(shipped, tmp_path / "rows.csv", tmp_path / "scores.csv")
    assert not (tmp_path / "scores.csv").exists()


def test_the_command_takes_a_name_and_imports_no_training_library(shipped, tmp_path):
    program = (
        "import atexit, sys, crossfield.jobs.cli\n"
        "heavy = {'torchrec', 'fbgemm_gpu', 'ray', 'mlflow'}\n"
        "atexit.register(lambda: print(*heavy & set(sys.modules), end='', file=sys.stderr))\n"
        "crossfield.jobs.cli.main()"
    )
    arguments = ["predict", "small", shipped.file, "--out", "s.csv", "--workdir", shipped.workdir]
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments, "--keep", "user,item", "--json"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout)["rows"] == len(shipped.rows)
    np.testing.assert_allclose(pl.read_csv(tmp_path / "s.csv")["score"], shipped.scores, 0, 1e-5)


def test_a_replaced_file_stays_private_and_linked(shipped, tmp_path):
    private, link = tmp_path / "private.csv", tmp_path / "latest.csv"
    private.touch(0o600)
    link.symlink_to(private)
    predict(shipped, shipped.file, link)
    assert len(pl.read_csv(private)) == len(shipped.rows)
    assert link.is_symlink() and private.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_text_that_a_spreadsheet_would_run_stays_text(tmp_path, suffix):
    formulas = ['=HYPERLINK("http://a.example")', "+A1", "-1+A1", "@SUM(A1)", " =1", "\t1"]
    harmless = ["-5", "+1.5e3", "-1,5", "-", "a=b", "'=1"]
    frame = pl.DataFrame({"=name": formulas + harmless, "score": -1.0})
    frame = frame.insert_column(1, frame["=name"].cast(pl.Categorical).alias("kind"))
    out = Location.of(tmp_path / f"scores{suffix}")
    write_scores(out, [frame])
    check_destination(out, [], ["=name", "kind"])  # still known as an earlier output
    if suffix == ".parquet":
        assert pl.read_parquet(out.uri).rows() == frame.rows()
        return
    written = pl.read_csv(out.uri, separator="," if suffix == ".csv" else "\t")
    assert written.columns == ["'=name", "kind", "score"]
    assert written.rows() == [(t, t, -1) for t in [f"'{f}" for f in formulas] + harmless]
