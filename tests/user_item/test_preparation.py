from unittest.mock import patch

import numpy as np
import pytest

from crossfield.jobs.prepare import prepare
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import SPLITS
from crossfield.pipeline.data.prepare import partitions
from crossfield.pipeline.data.user_item.events import Events
from crossfield.pipeline.data.user_item.interactions import Interactions
from crossfield.pipeline.data.user_item.published import read_negatives
from crossfield.pipeline.data.user_item.titles import read_titles
from crossfield.pipeline.errors import UserError
from tests.prepare.support import small_chores
from tests.user_item.logs import prepared, rows_of, tastes, write

RANKING, RATINGS = "movielens-ranking", "movielens-ratings"


def test_leave_one_out_takes_each_users_latest_items(tmp_path):
    rows = tastes()
    dataset = prepared(tmp_path, RANKING, rows)
    by_user = {}
    for user, item, rating, _ in sorted(rows, key=lambda row: row[3]):
        by_user.setdefault(user, []).append((user, item, rating))
    assert set(rows_of(dataset, "test")) == {own[-1] for own in by_user.values()}
    assert set(rows_of(dataset, "valid")) == {own[-2] for own in by_user.values()}
    earlier = {row for own in by_user.values() for row in own[:-2]}
    assert rows_of(dataset, "train") == [row[:3] for row in rows if row[:3] in earlier]


def test_short_histories_keep_a_training_item_and_equal_times_go_by_row(tmp_path):
    rows = [("a", "x", 1, 5), ("b", "y", 1, 5), ("b", "x", 2, 5)]
    rows += [("c", "x", 3, 9), ("c", "y", 4, 7), ("c", "z", 5, 7)]
    dataset = prepared(tmp_path, RANKING, rows)
    assert rows_of(dataset, "train") == [("a", "x", 1), ("b", "y", 1), ("c", "y", 4)]
    assert rows_of(dataset, "valid") == [("c", None, 5)]
    assert rows_of(dataset, "test") == [("b", "x", 2), ("c", "x", 3)]
    assert "2 users have too few items to give one to the valid split." in dataset.manifest.notes


@pytest.mark.parametrize(("columns", "kept"), [(4, 2), (3, 3)])
def test_repeats_stay_and_a_pair_has_its_latest_rating_or_else_its_last(tmp_path, columns, kept):
    rows = [("a", "x", 1, 10), ("a", "x", 2, 30), ("a", "x", 3, 20), ("b", "x", 0, 5)]
    whole = "data.valid_fraction=0", "data.test_fraction=0"
    dataset = prepared(tmp_path, RATINGS, [row[:columns] for row in rows], *whole)
    assert rows_of(dataset, "train") == [row[:3] for row in rows]
    stored = Interactions.read(dataset.folder / "encoding")
    assert sorted(stored.ratings.data) == [0, kept]
    assert stored.seen().sum() == 2  # a rating of 0 is still a rating
    [scale] = dataset.encoding.targets
    assert (scale.mean, scale.spread, scale.lowest, scale.highest) == pytest.approx(
        (1.5, 1.25**0.5, 0, 3)
    )


def test_a_later_repeat_takes_nothing_from_training(tmp_path):
    rows = [("a", "x", 1, time) for time in range(1, 11)]
    dataset = prepared(tmp_path, RATINGS, rows, "data.split=time", "data.valid_fraction=0.1")
    assert [dataset.rows(split) for split in SPLITS] == [8, 1, 1]


@pytest.mark.parametrize("split", ["leave_one_out", "random"])
def test_each_users_events_are_in_order_and_lead_to_their_rows(tmp_path, split):
    rows = [
        (user, f"i{int(item[1:]) % 9}", stars, time % 7) for user, item, stars, time in tastes()
    ]
    with small_chores(3000), patch.object(partitions, "PARTITION_ROWS", 200):
        dataset = prepared(tmp_path, RANKING, rows, f"data.split={split}")
    assert len(dataset.encoding.events) > 1 < len(dataset.files("train"))
    events, stored = Events.read(dataset.folder / "encoding"), [rows_of(dataset, s) for s in SPLITS]
    encoder = Encoder.open(dataset.folder / "encoding")
    for id_, user in list(enumerate(encoder.values("user").to_pylist()))[2:]:
        own = slice(events.starts[id_], events.starts[id_ + 1])
        expected = sorted((row for row in rows if row[0] == user), key=lambda row: row[3])
        places = zip(events.splits[own], events.rows[own], events.times[own], strict=True)
        assert [(*stored[split][row], time) for split, row, time in places] == expected
        assert encoder.values("item").take(events.items[own]).to_pylist() == [
            e[1] for e in expected
        ]
        if split == "leave_one_out":
            assert events.splits[own].tolist() == [0] * 12 + [1, 2]
    assert (np.isnan(events.ratings) == (events.splits > 0)).all()


def test_published_files_without_times(tmp_path):
    rows = [(user, item, 1) for user in "ab" for item in "pqrstu"] + [("c", i, 1) for i in "vwpq"]
    test = write(tmp_path / "test.tsv", [("a", "p", 5, 99)] * 2 + [("c", "r", 4, 99)])
    lines = [("(c,r)", "s", "r", "t", "new")] + [("(a,p)", "v", "w")] * 2
    lists = write(tmp_path / "lists", lines)
    given = f"data.test={test}", f"data.test_negatives={lists}"
    dataset = prepared(tmp_path, RANKING, rows + [("d", i, 1) for i in "pqrstuvw"], *given)
    assert ("a", "p", 1) in rows_of(dataset, "train") + rows_of(dataset, "valid")
    assert [row[0] for row in rows_of(dataset, "valid")] == ["a", "b", "c", "d"]
    items = Encoder.open(dataset.folder / "encoding").values("item")
    assert [items.take(ids).to_pylist() for ids in read_negatives(dataset)] == [
        ["v", "w"],
        ["s", "t"],
    ]
    notes = " ".join(dataset.manifest.notes)
    assert "one seeded random training item a user" in notes
    assert "1 published lists hold their own test item" in notes

    write(lists, [("(a,p)", "v", "w")])
    with pytest.raises(UserError, match="lacks 1 of the test pairs"):
        prepared(tmp_path, RANKING, rows, *given)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.split=leave_one_out", "time"),
        ("data.split=time", "time"),
        ("data.columns.user.hash_size=100", "cannot be hashed"),
    ],
)
def test_refusals(tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        prepared(tmp_path, RATINGS, [row[:3] for row in tastes()], override)


FLAGS = "|0|1|0|0|0|1" + "|0" * 13
FORMS = {
    "u.data": ("\t", [], "u.item", "7|Café (1999)|01-Jan-1999||url" + FLAGS, "latin-1"),
    "ratings.dat": ("::", [], "movies.dat", "7::Café (1999)::Action|Comedy", "latin-1"),
    "ratings.csv": (
        ",",
        [("userId", "movieId", "rating", "timestamp")],
        "movies.csv",
        'movieId,title,genres\n7,"Café (1999)",Action|Comedy',
        "utf-8",
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_presets_read_each_form_with_its_films(tmp_path, name):
    separator, header, films, text, encoding = FORMS[name]
    rows = [(user[1:], item[1:], rating, time) for user, item, rating, time in tastes()]
    log = write(tmp_path / name, header + rows, separator)
    (tmp_path / films).write_text(text + "\n", encoding)
    (tmp_path / "users.dat").write_text("1::F::25::3::11111\n2::M::35::4::22222\n")
    where = [f"workdir={tmp_path}/work", f"data.path={log}"]

    dataset = prepare(load_settings(RATINGS, where)).dataset
    assert [dataset.rows(split) for split in ("train", "valid", "test")] == [739, 17, 84]
    items = Encoder.open(dataset.folder / "encoding").values("item").to_pylist()
    titles = dict(zip(items, read_titles(dataset.folder / "encoding"), strict=True))
    assert {item: title for item, title in titles.items() if title} == {"7": "Café (1999)"}

    clicks = Encoder.open(prepare(load_settings("movielens", where)).dataset.folder / "encoding")
    assert set(clicks.values("genres").drop_null().to_pylist()) == {"Action", "Comedy"}
    assert set(clicks.values("gender").drop_null().to_pylist()) == {"F", "M"}


def test_a_log_of_two_named_columns(tmp_path):
    log = write(tmp_path / "own.csv", [("sku", "shopper")] + [r[1::-1] for r in tastes()], ",")
    data = {"path": str(log), "columns": {"shopper": "user", "sku": "item"}, "split": "random"}
    dataset = prepare(load_settings({"workdir": str(tmp_path), "data": data})).dataset
    stored = Interactions.read(dataset.folder / "encoding")
    assert stored.seen().sum() == len(tastes())
    assert set(stored.ratings.data) == {1}
