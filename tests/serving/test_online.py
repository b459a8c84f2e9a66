"""Requests scored in this process, as the server scores them."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import crossfield
from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving.layout import Export, find_trained
from crossfield.pipeline.serving.online import OnlineModel
from crossfield.pipeline.serving.requests import ToScore, read_to_score
from crossfield.pipeline.serving.tables import read_rows
from crossfield.pipeline.storage import Location
from tests.formats.readings import raw_rows, unpacked


def opened(path):
    return OnlineModel(find_trained(str(path)))


@pytest.fixture(scope="module")
def model(shipped):
    return opened(shipped.export)


@pytest.fixture(scope="module")
def rows(shipped):
    return pl.read_csv(shipped.file).to_dicts()


def score(model, content):
    return model.score(read_to_score(json.dumps(content).encode()))[0]


def test_json_types_and_text_give_the_same_scores(shipped, model, rows):
    lists = [row | {"tags": row["tags"] and row["tags"].split("|")} for row in rows]
    mixed = [row | {"price": str(row["price"])} if i % 2 else row for i, row in enumerate(rows)]
    for content in ({"rows": rows}, shipped.rows.to_dicts(), lists, mixed):
        np.testing.assert_allclose(score(model, content), shipped.scores, 0, 1e-5)
    np.testing.assert_allclose(score(model, rows * 3), np.tile(shipped.scores, 3), 0, 1e-5)


def test_torch_scores_a_run_and_an_export_without_a_graph(shipped, model, rows, tmp_path):
    copy = shutil.copytree(shipped.export, tmp_path / "export")
    (copy / "model.onnx").unlink()
    assert model.description["runtime"] == "onnxruntime"
    for other in (opened(shipped.run), OnlineModel(Export(Location.of(copy)))):
        assert other.description["runtime"] == "torch"
        np.testing.assert_allclose(score(other, rows), shipped.scores, 0, 1e-5)


def test_version_1_exports_are_served(tmp_path):
    folder = unpacked(Path(__file__).parents[1] / "formats/v1.zip", tmp_path)
    rows = raw_rows(folder, "clicks.csv")[:-1]
    for export in (folder / "exports/fp32", folder / "exports/int8"):
        expected = crossfield.load(export).predict(rows)
        np.testing.assert_allclose(score(opened(export), rows.to_dicts()), expected, 0, 1e-5)


def test_numbered_fields_stand_in_the_order_of_their_numbers():
    schema = Schema(columns={f"x{i}": "dense" for i in range(12)})
    rows = [{str(i): i for i in reversed(range(12))}]
    assert read_rows(rows, schema).rows() == [tuple(range(12))]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"price": "dear"}, "Row 2: price is 'dear'"),
        ({"price": 10**400}, "Row 2: price"),
        ({"price": float("inf")}, "Row 2: price"),
        ({"price": [1]}, "price"),
        ({"user": {"id": 3}}, "user must be"),
        ({"user": "\ud800"}, "user is not valid Unicode"),
        ({"topics": "o1:heavy"}, "Row 2: topics"),
        ({"user": ...}, "Row 2 lacks user"),
    ],
)
def test_a_bad_value_is_named(model, rows, change, message):
    bad = {name: value for name, value in (rows[1] | change).items() if value is not ...}
    with pytest.raises(UserError, match=message):
        score(model, [rows[0], bad])


@pytest.mark.parametrize("content", [{}, {"rows": []}, {"rows": [[1]]}, {"rows": "all"}, 7])
def test_a_body_without_rows_is_refused(model, content):
    with pytest.raises(UserError, match="rows must be"):
        score(model, content)


def test_a_failing_request_spares_the_others_in_its_batch(shipped, model, rows):
    model.unseen.take()
    for bad in (rows[0] | {"topics": "o1:3e38|o2:3e38"}, rows[0] | {"price": "dear"}, {"user": 1}):
        requests = [ToScore(each, {}) for each in (rows[:2], [bad], rows[2:5])]
        first, failure, last, shared = model.score_together([*requests, ToScore([{}], rows[5])])
        assert isinstance(failure, UserError)
        np.testing.assert_allclose(np.hstack([first, last, shared])[0], shipped.scores[:6], 0, 1e-5)
        assert model.unseen.take().rows == 6
