"""Sequences against a naive loop. The logs are synthetic."""

from unittest.mock import patch

import numpy as np
import polars as pl
import pytest

from crossfield.jobs.prepare import prepare
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import SPLITS
from crossfield.pipeline.data.prepare import partitions
from crossfield.pipeline.data.raw.canonical import canonical_frame
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving.unseen import UnseenCounts
from tests.prepare.support import (
    ALL_TRAIN,
    prepare_rows,
    read_split,
    read_vocabulary,
    settings_for,
    small_chores,
    write_csv,
)

LOG = {
    "y": "label",
    "n": "weight",  # numbers the rows
    "user": "group",
    "item": "categorical",
    "shop": "categorical",
    "t": "time",
}
RECENT = {"role": "sequence", "of": ["item", "shop"], "by": "user", "max_length": 4}


def random_log(seed, count, times=range(30)):
    """In no order, with equal times, missing keys and values, and long texts."""
    random = np.random.default_rng(seed)
    users = ["", "a user with a very long name", *(f"u{n}" for n in range(random.integers(1, 15)))]
    return [
        {
            "y": random.integers(2),
            "n": n,
            "user": random.choice(users),
            "item": f"an item named {random.zipf(1.5)}",
            "shop": random.choice(["", "s1", "s2"]),
            "t": 1_700_000_000 + random.choice(times),
        }
        for n in range(count)
    ]


def naive(dataset, row, log, length=4, where=False):
    events = [e for e in log if row["user"] and e["user"] == row["user"] and e["t"] < row["t"]]
    events = sorted((e for e in events if e["y"] or not where), key=lambda e: e["t"])[-length:]
    expected = {"gaps/recent": [row["t"] - event["t"] for event in events]}
    for name in ("item", "shop"):
        ids = {value: n for n, (value, _) in enumerate(dataset.vocabularies[name], 2)} | {"": 0}
        expected[f"ids/recent/{name}"] = [ids.get(event[name], 1) for event in events]
    return expected


class Prepared:
    def __init__(self, dataset):
        self.encoder = Encoder.open(dataset.folder / "encoding")
        self.folder = dataset.folder
        self.vocabularies = {name: read_vocabulary(dataset, name) for name in ("item", "shop")}
        shards = [pl.DataFrame(rows) for split in SPLITS if (rows := read_split(dataset, split))]
        self.rows = {int(row["weight"]): lists_of(row) for s in shards for row in s.to_dicts()}

    def frame(self, rows, need_label=False):
        return canonical_frame(pl.DataFrame(rows), self.encoder.schema, need_label)

    def scored(self, rows, encoder=None):
        encoded = (encoder or self.encoder).encode(self.frame(rows))
        return [lists_of(row) for row in encoded.to_pylist()]


def lists_of(row):
    return {name: cell for name, cell in row.items() if "/recent" in name}


@pytest.mark.parametrize("seed", range(6))
def test_built_histories_equal_a_naive_loops(tmp_path, seed):
    log, length, where = random_log(seed, 300), (1, 4, 100)[seed % 3], seed % 2 == 1
    for part in range(3):
        write_csv(tmp_path / "log" / f"{part}.csv", log[100 * part : 100 * part + 100])
    columns = LOG | {"recent": RECENT | {"max_length": length, "where": "y" if where else None}}
    data = {"split": ("time", "random")[seed // 3], "negative_rate": 0.5 if seed == 2 else 1}
    with small_chores(2000), patch.object(partitions, "PARTITION_ROWS", (70, 999)[seed == 0]):
        dataset = prepare(settings_for(tmp_path, columns, path=str(tmp_path / "log"), **data))
    found = Prepared(dataset.dataset)
    assert len(found.rows) == 300 or seed == 2
    assert found.rows == {n: naive(found, log[n], log, length, where) for n in found.rows}


@pytest.fixture(scope="module")
def monday(tmp_path_factory):
    log = random_log(7, 200)
    with patch.object(partitions, "PARTITION_ROWS", 70):
        dataset = prepare_rows(tmp_path_factory.mktemp("monday"), log, LOG | {"recent": RECENT})
    newest = [row for row in log if row in newest_of(log, row["user"])]
    return Prepared(dataset), log, newest


def newest_of(log, user):
    return sorted((row for row in log if row["user"] == user), key=lambda row: row["t"])[-4:]


def test_a_row_to_score_gets_the_stored_events_before_its_time(monday):
    found, _, newest = monday
    rows = random_log(7, 100, range(22, 34))
    rows += [rows[0] | {"user": "stranger"}]
    assert found.scored(rows) == [naive(found, row, newest) for row in rows]


def test_a_row_without_a_time_comes_after_all_stored_events(monday):
    found, log, newest = monday
    [scored] = found.scored([{"user": "u0", "item": "", "shop": ""}])
    latest = max(row["t"] for row in log)
    expected = naive(found, {"user": "u0", "t": latest + 1}, newest)
    assert scored == expected | {"gaps/recent": [gap - 1 for gap in expected["gaps/recent"]]}


def test_a_row_to_score_may_carry_its_lists(monday):
    found, log, newest = monday
    row, (common, _) = log[0] | {"user": "u0", "t": 2e9}, found.vocabularies["item"][0]
    cells = [(f"x|x|{common}|new|{common}", "s1|s1|||x"), ("[]", "[]"), (None, None)]
    own, empty, stored = found.scored([row | {"recent": a, "recent_shop": b} for a, b in cells])
    assert own == {
        "ids/recent/item": [1, 2, 1, 2],
        "ids/recent/shop": [
            [value for value, _ in found.vocabularies["shop"]].index("s1") + 2,
            0,
            0,
            1,
        ],
        "gaps/recent": [4, 3, 2, 1],
    }
    assert empty == {name: [] for name in own}
    assert stored["ids/recent/item"] == naive(found, row, newest)["ids/recent/item"] != []
    with pytest.raises(UserError, match="recent lists 1 values and recent_shop 0"):
        found.scored([row | {"recent": "x"}])


def test_a_lists_unseen_values_are_counted(monday):
    found, log, _ = monday
    common = found.vocabularies["item"][0][0]
    frame = found.frame([log[0] | {"recent": f"{common}|x|y|z", "recent_shop": "s1|s1|s1|s1"}])
    counts = UnseenCounts.of(found.encoder.encode(frame), found.encoder.encoding)
    assert counts.rates()["recent"] == 0.75


def test_rows_to_evaluate_join_the_stored_events_and_count_once(monday):
    found, log, newest = monday
    again = [row for row in log if row["t"] >= 1_700_000_028]
    rows = again + random_log(7, 60, range(30, 40))
    encoder = found.encoder.adding([found.frame(rows[:40], True), found.frame(rows[40:], True)])
    known = [row for row in newest if row not in again] + rows
    assert found.scored(rows, encoder) == [naive(found, row, known) for row in rows]
    assert found.scored(rows) == [naive(found, row, newest) for row in rows]


@pytest.mark.parametrize("extend", [True, False])
def test_the_next_day_goes_on_from_the_stored_events(monday, tmp_path, extend):
    found, log, _ = monday
    today = [row for row in log if row["t"] >= 1_700_000_029] + random_log(7, 80, range(30, 60))
    today = [row | {"n": n} for n, row in enumerate(today)]
    earlier = {"vocabulary_from": str(found.folder), "extend_vocabulary": extend}
    tuesday = Prepared(prepare_rows(tmp_path, today, LOG | {"recent": RECENT}, **earlier))
    whole = [row for row in log if row["t"] < 1_700_000_029] + today
    for n, row in enumerate(today):
        if row["t"] >= 1_700_000_030:
            assert tuesday.rows[n] == naive(tuesday, row, whole)
    later = [row | {"t": 1_700_000_099} for row in log[:30]]
    assert tuesday.scored(later) == [naive(tuesday, row, whole) for row in later]


def test_an_event_counts_once_though_its_side_file_has_changed(tmp_path):
    rows = [{"y": n % 2, "n": n, "user": "u", "item": "ab"[n % 2], "t": n // 2} for n in range(4)]
    side = {"items": {"path": "items.csv", "key": "item", "columns": ["item", "shop"]}}
    data, columns = {"side_files": side, **ALL_TRAIN}, LOG | {"recent": RECENT}
    for day, shop in (("monday", ""), ("tuesday", "s")):
        write_csv(tmp_path / day / "items.csv", [{"item": item, "shop": shop} for item in "ab"])
        dataset = prepare_rows(tmp_path / day, rows, columns, **data)
        data["vocabulary_from"] = str(dataset.folder)
    assert read_split(dataset, "train")["ids/recent/shop"] == [[], [], [2, 2], [2, 2]]


def test_lists_in_the_row_or_a_side_file_share_their_columns_vocabulary(tmp_path):
    write_csv(tmp_path / "users.csv", [{"user": "u", "liked": "c|a", "shops": "s|t"}])
    rows = [
        {"y": 1, "user": "u", "item": "a", "shop": "s", "seen": "x|a|b|b"},
        {"y": 0, "user": "v", "item": "a", "shop": "s", "seen": ""},
    ]
    columns = {name: LOG[name] for name in ("y", "user", "item", "shop")} | {
        "seen": {"role": "sequence", "of": "item", "max_length": 3},
        "liked": {"role": "sequence", "of": "item"},
        "shops": {"role": "sequence", "of": "shop", "beside": "liked"},
    }
    side = {"users": {"path": "users.csv", "key": "user", "columns": ["user", "liked", "shops"]}}
    dataset = prepare_rows(tmp_path, rows, columns, side_files=side, **ALL_TRAIN)
    assert read_vocabulary(dataset, "item") == [("a", 4), ("b", 2), ("c", 1)]
    stored = read_split(dataset, "train")
    assert (stored["ids/seen/item"], stored["gaps/seen"]) == ([[2, 3, 3], []], [[3, 2, 1], []])
    assert (stored["ids/liked/item"], stored["ids/liked/shop"]) == ([[4, 2], []], [[2, 3], []])
    assert [(s.name, s.of, s.mean_length) for s in dataset.encoding.sequences] == [
        ("seen", ["item"], 1.5),
        ("liked", ["item", "shop"], 1),
    ]


def test_a_log_of_positives_alone_with_one_left_out(tmp_path):
    rows = [{"user": u, "item": i, "t": t} for u in "uv" for t, i in enumerate("abcab", 1)]
    recent = {"role": "sequence", "of": "item", "by": "user", "max_length": 3}
    columns = {"user": "user", "item": "item", "t": "time", "recent": recent}
    dataset = prepare_rows(tmp_path, rows, columns, split="leave_one_out")
    assert [read_split(dataset, split)["ids/recent/item"] for split in SPLITS] == [
        [[], [2], [2, 3]] * 2,
        [[2, 3, 4]] * 2,
        [[3, 4, 2]] * 2,
    ]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"recent": RECENT, "t": "ignored"}, "recent is built from.*role `time`"),
        ({"recent": RECENT | {"of": "n"}}, "recent.of: n is not a column of single ids"),
        ({"recent": RECENT | {"of": "itme"}}, "Did you mean item"),
        ({"recent": RECENT | {"by": "t"}}, "recent.by: t is not a key"),
        ({"recent": RECENT | {"where": "shop"}}, "shop is not a yes-or-no label"),
        ({"recent": "sequence"}, "names its id columns"),
        ({"recent": RECENT | {"by": None}}, "line 2: recent lists 2 values and recent_shop 1"),
    ],
)
def test_bad_input(tmp_path, columns, cause):
    rows = [row | {"recent": "a|b", "recent_shop": "s"} for row in random_log(0, 5)]
    with pytest.raises(UserError, match=cause):
        prepare_rows(tmp_path, rows, LOG | columns)
