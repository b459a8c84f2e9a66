import pytest

from crossfield.jobs.prepare import prepare
from crossfield.pipeline.data.manifest import SPLITS
from crossfield.pipeline.errors import UserError
from tests.prepare import oracles
from tests.prepare.support import (
    ALL_TRAIN,
    NUMBERED,
    contents,
    numbered_rows,
    prepare_rows,
    read_split,
    read_vocabulary,
    settings_for,
    small_chores,
    write_csv,
)

TIMED = NUMBERED | {"t": "time"}


def numbers(dataset):
    return [[*map(int, read_split(dataset, split).get("weight", []))] for split in SPLITS]


def test_the_default_is_80_10_10_in_order(tmp_path):
    dataset = prepare_rows(tmp_path, numbered_rows(10), NUMBERED)
    assert numbers(dataset) == [[1, 2, 3, 4, 5, 6, 7, 8], [9], [10]]


def test_validation_and_test_may_be_empty(tmp_path):
    dataset = prepare_rows(tmp_path, numbered_rows(3), NUMBERED, **ALL_TRAIN)
    assert numbers(dataset) == [[1, 2, 3], [], []]


def test_held_out_files_in_the_logs_folder_are_not_trained_on(tmp_path):
    rows = numbered_rows(12)
    write_csv(tmp_path / "log" / "day_2.csv", rows[:5])
    write_csv(tmp_path / "log" / "day_10.csv", rows[5:10])
    test = write_csv(tmp_path / "log" / "day_11.csv", rows[10:])
    settings = settings_for(tmp_path, NUMBERED, path=str(tmp_path / "log"), test=test)
    dataset = prepare(settings).dataset
    assert numbers(dataset) == [[*range(1, 10)], [10], [11, 12]]
    assert len(dataset.files("train")) == 1  # small files share a shard


def test_a_random_split_has_exact_shares_and_follows_its_seed(tmp_path):
    rows = numbered_rows(1000)
    first, second = (
        numbers(prepare_rows(tmp_path, rows, NUMBERED, split="random", seed=seed))
        for seed in (0, 1)
    )
    assert [len(split) for split in first] == [800, 100, 100]
    assert sorted(first[0] + first[1] + first[2]) == [*range(1, 1001)]
    assert first[0] == sorted(first[0])
    assert 35 < sum(n <= 500 for n in first[2]) < 65
    assert len({*first[2]} & {*second[2]}) < 25


def test_a_time_split_keeps_equal_times_together(tmp_path):
    rows = [row | {"t": f"2026-05-{10 - row['n'] % 10:02d}"} for row in numbered_rows(43)]
    train, valid, test = numbers(prepare_rows(tmp_path, rows, TIMED, split="time"))
    assert (valid, test) == ([1, 11, 21, 31, 41], [10, 20, 30, 40])
    assert len(train) == 34


def test_a_time_split_leaves_no_split_empty(tmp_path):
    rows = [row | {"t": min(row["n"], 3)} for row in numbered_rows(30)]
    assert numbers(prepare_rows(tmp_path, rows, TIMED, split="time")) == [[1], [2], [*range(3, 31)]]
    with pytest.raises(UserError, match="a different time for each split"):
        prepare_rows(tmp_path, rows[1:], TIMED, split="time")


def test_a_time_split_refuses_rows_without_a_time(tmp_path):
    rows = [row | {"t": row["n"] % 9 or None} for row in numbered_rows(30)]
    with pytest.raises(UserError, match="time"):
        prepare_rows(tmp_path, rows, TIMED, split="time")


def test_only_training_negatives_are_dropped_and_dropped_rows_are_not_counted(tmp_path):
    rows = numbered_rows(4000)
    dataset = prepare_rows(tmp_path, rows, NUMBERED, negative_rate=0.25)
    train, valid, test = numbers(dataset)
    assert valid + test == [*range(3201, 4001)]
    assert [n for n in train if n % 4 == 0] == [*range(4, 3201, 4)]
    assert (len(train) - 800) / 2400 == pytest.approx(0.25, abs=0.03)
    assert read_vocabulary(dataset, "a") == oracles.vocabulary(rows[n - 1]["a"] for n in train)
    assert dataset.encoding.negative_rate == 0.25


@pytest.mark.parametrize("split", ["random", "time"])
def test_chance_and_time_do_not_depend_on_the_layout(tmp_path, split):
    rows = [row | {"t": row["n"] * 37 % 101} for row in numbered_rows(300)]
    data = {"split": split, "negative_rate": 0.5}
    whole = prepare_rows(tmp_path / "whole", rows, TIMED, **data)
    write_csv(tmp_path / "log" / "1.csv", rows[:77])
    write_csv(tmp_path / "log" / "2.csv", rows[77:])
    with small_chores(500):
        cut = prepare(settings_for(tmp_path, TIMED, path=str(tmp_path / "log"), **data)).dataset
    assert len(cut.files("train")) > 3
    assert contents(cut) == contents(whole)
    train = numbers(cut)[0]
    assert read_vocabulary(cut, "a") == oracles.vocabulary(rows[n - 1]["a"] for n in train)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"split": "time"}, "needs a column with the role `time`"),
        ({"split": "leave_one_out"}, "`user` and `item`"),
        ({"test_negatives": "list.txt"}, "`user` and `item`"),
        ({"valid_fraction": 0.5, "test_fraction": 0.5}, "no rows to train on"),
        ({"valid_fraction": 0.8, "test_fraction": 0.1}, "no rows to train on"),
        ({"columns": {"a": "categorical"}}, "no label"),
        ({"columns": {"y": "label"}}, "no feature"),
        ({"valid": "log.csv"}, "judged on its training rows"),
    ],
)
def test_impossible_splits_are_refused(tmp_path, monkeypatch, data, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        prepare_rows(tmp_path, numbered_rows(5), **{"columns": NUMBERED} | data)


def labelled(labels):
    return [{"y": label, "a": "x"} for label in labels]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0] * 200 + [1] * 200, "positive in all 40 rows of the test split.*data.split=random"),
        ([0] * 50 + [1] * 50, "20 rows of the validation and test splits"),
        ([0] * 320 + [0, 1] * 40, "negative in all 320 rows of the training split"),
        ([0] * 400, "negative in all 400 rows of the data set"),
    ],
)
def test_one_class_that_chance_cannot_explain_is_refused(tmp_path, labels, cause):
    with pytest.raises(UserError, match=cause):
        prepare_rows(tmp_path, labelled(labels))


@pytest.mark.parametrize("negative_rate", [1, 0.01])
def test_a_rare_class_may_miss_a_split(tmp_path, negative_rate):
    rows = labelled([1] * 10 + [0] * 990)
    dataset = prepare_rows(tmp_path, rows, negative_rate=negative_rate)
    assert read_split(dataset, "test")["label"] == [0] * 100


def test_a_label_spelt_otherwise_in_one_split_is_shown(tmp_path):
    test = write_csv(tmp_path / "test.csv", labelled(["over 9K", "<=9K."] * 30))
    columns = {"y": {"role": "label", "positive": ">9K"}, "a": "categorical"}
    with pytest.raises(UserError, match=r"test.csv spells it '<=9K\.', 'over 9K'; only '>9K'"):
        prepare_rows(tmp_path, labelled([">9K", "<=9K"] * 99), columns, test=test)


@pytest.mark.parametrize(("other", "cause"), [("valid", "both"), ("path", "its training rows")])
def test_one_file_cannot_be_two_splits_under_any_name(tmp_path, other, cause):
    log, test = (write_csv(tmp_path / name, numbered_rows(40)) for name in ("log.csv", "test.csv"))
    (tmp_path / "link.csv").symlink_to(test)
    files = {"path": log, "test": test, other: str(tmp_path / "link.csv")}
    with pytest.raises(UserError, match=cause):
        prepare(settings_for(tmp_path, **files))
