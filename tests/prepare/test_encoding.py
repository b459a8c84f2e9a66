import gzip
import json
import math
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crossfield.pipeline.data import values
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.prepare import inputs, splits
from crossfield.pipeline.data.prepare.build import build_dataset
from crossfield.pipeline.data.raw.canonical import canonical_frame
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location
from tests.prepare import oracles
from tests.prepare.support import (
    ALL_TRAIN,
    SIMPLE,
    contents,
    prepare_rows,
    read_split,
    read_vocabulary,
    settings_for,
    small_chores,
    write_csv,
)

WORDS = ["a", "b", "007", "é", "a-long-value-number-1", "a-long-value-number-2"]
TEXT = st.none() | st.sampled_from([*WORDS, "two\nlines", 'a "b", c'])
ROW = st.fixed_dictionaries(
    {
        "y": st.integers(0, 1),
        "item": TEXT,
        "clicked": st.lists(st.sampled_from([*WORDS, "c"]), max_size=3),
        "own": TEXT,
        "hashed": TEXT,
        "count": st.none() | st.integers(-3, 40),
    }
)
COLUMNS = {
    "y": "label",
    "item": "categorical",
    "clicked": {"role": "multi_hot", "vocabulary": "item"},
    "own": {"role": "categorical", "min_count": 2, "max_size": 5},
    "hashed": {"role": "categorical", "hash_size": 6},
    "count": {"role": "dense", "bucket": True},
}


def write_parts(folder, rows, cuts, zipped):
    bounds = sorted({0, len(rows), *(cut % len(rows) for cut in cuts)})
    for number, start in enumerate(bounds[:-1]):
        part = [
            row | {"clicked": "|".join(row["clicked"])} for row in rows[start : bounds[number + 1]]
        ]
        file = Path(write_csv(folder / f"day_{number + 8}.csv", part))
        if zipped and number % 2:
            file.write_bytes(gzip.compress(file.read_bytes()))


@given(
    rows=st.lists(ROW, min_size=10, max_size=50),
    cuts=st.lists(st.integers(0, 50), max_size=3),
    zipped=st.booleans(),
    piece_bytes=st.sampled_from([150, 400, 1 << 20]),
    chore_bytes=st.sampled_from([900, 1 << 20]),
    workers=st.integers(1, 3),
    hash_mask=st.sampled_from([1, 2**64 - 1]),
    min_count=st.integers(1, 3),
    max_size=st.none() | st.integers(3, 8),
)
def test_ids_and_counts_equal_a_naive_implementation(
    tmp_path_factory, rows, cuts, zipped, piece_bytes, chore_bytes, workers, hash_mask, min_count,
    max_size,
):  # fmt: skip
    folder = tmp_path_factory.mktemp("naive")
    write_parts(folder / "log", rows, cuts, zipped)
    limits = {"min_count": min_count, "max_size": max_size}
    data = settings_for(folder, COLUMNS, path=str(folder / "log"), **limits).data
    with (
        small_chores(piece_bytes, chore_bytes),
        patch.object(values, "HASH_MASK", hash_mask),
        ThreadPoolExecutor(workers) as pool,
    ):
        found = inputs.Inputs.find(data, str(folder))
        dataset = build_dataset(found, Location.of(folder / "out"), pool.map)

    ends = len(rows) * 8 // 10, len(rows) * 9 // 10
    train, valid, test = rows[: ends[0]], rows[ends[0] : ends[1]], rows[ends[1] :]
    items = [value for row in train for value in (row["item"], *row["clicked"])]
    expected = {
        "item": oracles.vocabulary(items, **limits),
        "own": oracles.vocabulary([row["own"] for row in train], 2, 5),
        "count": oracles.vocabulary([oracles.bucket(row["count"]) for row in train], **limits),
    }
    assert {name: read_vocabulary(dataset, name) for name in expected} == expected
    item, own, count = map(oracles.encoder, expected.values())
    for split, part in {"train": train, "valid": valid, "test": test}.items():
        shards = read_split(dataset, split)
        assert shards["label"] == [row["y"] for row in part]
        assert shards["ids/item"] == [item(row["item"]) for row in part]
        assert shards["ids/clicked"] == [list(map(item, row["clicked"])) for row in part]
        assert shards["ids/own"] == [own(row["own"]) for row in part]
        assert shards["ids/hashed"] == [oracles.hashed(row["hashed"], 6) for row in part]
        assert shards["ids/count"] == [count(oracles.bucket(row["count"])) for row in part]
    sizes = {field.name: field.size for field in dataset.encoding.fields}
    assert sizes["clicked"] == sizes["item"] == len(expected["item"]) + 2
    assert sizes["hashed"] == 6


def scaled(tmp_path, scale, train, held_out):
    columns = {"y": "label", "x": {"role": "dense", "scale": scale}}
    test = write_csv(tmp_path / "test.csv", [{"y": 0, "x": x} for x in held_out])
    rows = [{"y": 1, "x": x} for x in train]
    dataset = prepare_rows(tmp_path, rows, columns, test=test, valid_fraction=0)
    return read_split(dataset, "test")["dense/x"]


@pytest.mark.parametrize(
    ("scale", "shape"),
    [("standard", float), ("log", lambda x: math.copysign(math.log1p(abs(x)), x))],
)
def test_scalers_are_fitted_on_the_training_rows(tmp_path, scale, shape):
    train = [-4, 0, 1, 1, 30, 2.5]
    mean, spread = statistics.mean(map(shape, train)), statistics.pstdev(map(shape, train))
    result = scaled(tmp_path, scale, [*train, None], [1000, -1, None])
    assert result == pytest.approx([(shape(1000) - mean) / spread, (shape(-1) - mean) / spread, 0])


def test_quantile_scaling_gives_standardised_ranks(tmp_path):
    result = scaled(tmp_path, "quantile", [1, 10, 100], [-5, 1, 10, 55, 100, 1e9])
    assert result == pytest.approx(np.array([-1, -1, 0, 0.5, 1, 1]) * 1.5**0.5, abs=1e-6)


@pytest.mark.parametrize(
    ("scale", "train", "expected"),
    [
        ("none", [1, 2], [7, 3e38]),
        ("standard", [0.1] * 7, [6.9, 500]),
        ("standard", [None, None], [0, 0]),
    ],
)
def test_odd_columns_scale_to_finite_numbers(tmp_path, scale, train, expected):
    assert scaled(tmp_path, scale, train, [7, 3e38]) == pytest.approx(expected)


def test_a_sampled_scaler_does_not_depend_on_the_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "SAMPLE_ROWS", 300)
    rows = [{"y": n % 2, "x": n * 0.37} for n in range(2000)]
    whole = prepare_rows(tmp_path / "whole", rows, {"y": "label", "x": "dense"})
    with small_chores(3000):
        cut = prepare_rows(tmp_path / "cut", rows, {"y": "label", "x": "dense"})
    assert len(cut.files("train")) > 3
    assert contents(cut) == contents(whole)
    assert whole.encoding.scalers["x"].mean == pytest.approx(800 * 0.37, rel=0.1)


RICH_COLUMNS = {
    "y": "label",
    "a": "categorical",
    "h": {"role": "categorical", "hash_size": 50},
    "tags": {"role": "multi_hot", "pooling": "weighted"},
    "x": {"role": "dense", "bucket": True, "scale": "log"},
    "w": "weight",
    "g": "group",
}
RICH_ROWS = [
    {"y": 1, "a": "260", "h": "p", "tags": "u:0.5|v:2", "x": 9, "w": 2.0, "g": "first"},
    {"y": 0, "a": "260.0", "h": None, "tags": None, "x": None, "w": 1.0, "g": "second"},
    {"y": 0, "a": None, "h": "q", "tags": "v:1", "x": -1.5, "w": 0.5, "g": "first"},
]


def test_weighted_lists_weights_and_groups(tmp_path):
    dataset = prepare_rows(tmp_path, RICH_ROWS, RICH_COLUMNS, **ALL_TRAIN)
    shards = read_split(dataset, "train")
    assert shards["ids/a"] == [2, 2, 0]
    assert shards["ids/tags"] == [[3, 2], [], [2]]
    assert shards["weights/tags"] == [[0.5, 2], [], [1]]
    assert shards["weight"] == [2, 1, 0.5]
    assert shards["group"][0] == shards["group"][2] != shards["group"][1]
    assert [field.mean_length for field in dataset.encoding.fields] == [1, 1, 1, 1]
    assert dataset.manifest.tallies["train"].missing == {"a": 1, "h": 1, "tags": 1, "x": 1}


def test_scoring_encodes_rows_as_preparation_did(tmp_path):
    dataset = prepare_rows(tmp_path, RICH_ROWS, RICH_COLUMNS, **ALL_TRAIN)
    shards = read_split(dataset, "train")
    encoder = Encoder.open(dataset.folder / "encoding")
    frame = canonical_frame(pl.DataFrame(RICH_ROWS), encoder.schema)
    for start, stop in [(0, 3), (1, 2), (2, 3), (0, 0)]:
        expected = {name: column[start:stop] for name, column in shards.items()}
        assert encoder.encode(frame[start:stop]).to_pydict() == expected
    many = encoder.encode(pl.concat([frame] * 2000)).to_pydict()
    assert many == {name: column * 2000 for name, column in shards.items()}
    assert encoder.values("tags").to_pylist() == [None, None, "v", "u"]
    new = pl.DataFrame({"a": ["new"], "h": ["new"], "tags": ["new:3"], "x": [1e6]})
    encoded = encoder.encode(canonical_frame(new, encoder.schema, need_label=False)).to_pydict()
    assert (encoded["ids/a"], encoded["ids/tags"], encoded["ids/x"]) == ([1], [[1]], [1])
    assert "label" not in encoded


def test_preparation_imports_no_heavy_library():
    code = "import json, sys, crossfield.jobs.prepare; print(json.dumps([*sys.modules]))"
    modules = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not {"torch", "torchrec", "ray", "mlflow"} & {*modules}


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ({"role": "categorical", "vocabulary": "aa"}, "Did you mean a"),
        ({"role": "categorical", "vocabulary": "a", "min_count": 2}, "no effect beside vocabulary"),
        ({"role": "categorical", "hash_size": 9, "max_size": 5}, "no effect beside hash_size"),
        ({"role": "categorical", "hash_size": 2}, "missing and unseen"),
        ({"role": "dense", "min_count": 2}, "makes no ids"),
        ({"role": "categorical", "bucket": True}, "dense"),
    ],
)
def test_settings_without_effect_are_refused(tmp_path, column, message):
    with pytest.raises(UserError, match=message):
        settings_for(tmp_path, SIMPLE | {"b": column})
