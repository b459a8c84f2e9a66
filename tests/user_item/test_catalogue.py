import numpy as np
import polars as pl
import pytest

from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.user_item.catalogue import Catalogue
from tests.prepare.support import prepare_rows, read_split, small_chores, write_csv

COLUMNS = {
    "user": "user",
    "item": "item",
    "t": "time",
    "price": {"role": "dense", "tower": "item", "scale": "none"},
    "tags": {"role": "multi_hot", "tower": "item", "pooling": "weighted"},
    "device": "categorical",
    "recent": {"role": "sequence", "of": "item", "by": "user"},
    "name": "title",
    "genre": "categorical",
    "text": {"role": "vector", "scale": "none"},
}
ITEMS = [
    {"item": "a", "name": "Alpha", "genre": "jazz", "text": "1 2"},
    {"item": "new", "name": "Novel", "genre": "jazz", "text": "3 4"},
]


def prepare_log(folder, rows, **data):
    write_csv(folder / "items.csv", ITEMS)
    side = {"items": {"path": "items.csv", "key": "item", "columns": [*ITEMS[0]]}}
    log = [
        {"user": user, "item": item, "t": t, "price": price, "tags": f"x:{price}", "device": "d"}
        for user, item, t, price in rows
    ]
    with small_chores(60):
        return prepare_rows(folder, log, COLUMNS, side_files=side, split="leave_one_out", **data)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    rows = [("u", "a", 3, 30), ("u", "a", 1, 10), ("u", "b", 2, 20), ("u", "a", 4, 40)]
    return prepare_log(tmp_path_factory.mktemp("log"), [*rows, ("u", "held", 5, 50)])


def catalogue_of(dataset, tower):
    return Catalogue(Encoder.open(dataset.folder / "encoding"), tower)


def test_items_have_their_side_files_columns_and_their_latest_training_rows(dataset):
    items = catalogue_of(dataset, "item")
    assert items.values.to_list() == [None, None, "a", "b", "new"]
    assert items.titles().to_list() == [None, None, "Alpha", None, "Novel"]
    assert items.find(pl.Series(["new", "held", "a"])).tolist() == [4, 1, 2]
    encoded = items.encoded(np.array([4, 2, 3])).to_pydict()
    assert encoded.keys() == read_split(dataset, "train").keys() - {"label"}
    assert encoded["ids/item"] == [1, 2, 3]
    assert encoded["ids/genre"] == [2, 2, 0]
    assert encoded["vectors/text"] == [[3, 4], [1, 2], [0, 0]]
    assert encoded["dense/price"] == [0, 30, 20]
    assert encoded["weights/tags"] == [[], [30], [20]]
    assert encoded["ids/user"] == encoded["ids/device"] == [0, 0, 0]
    assert items.encoded(np.empty(0, int)).num_rows == 0


def test_a_user_has_the_newest_events(dataset):
    encoded = catalogue_of(dataset, "user").encoded(np.arange(3)).to_pydict()
    assert encoded["ids/recent/item"] == [[], [], [2, 3, 2, 2, 1]]
    assert encoded["ids/item"] == [0, 0, 0]


def test_an_item_without_a_row_today_keeps_its_features(dataset, tmp_path):
    later = prepare_log(tmp_path, [("v", "a", 9, 90)], vocabulary_from=str(dataset.folder))
    assert catalogue_of(later, "item").frame(np.array([2, 3]))["price"].to_list() == [90, 20]
