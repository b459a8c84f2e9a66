import shutil

import pytest

from crossfield.jobs.prepare import prepare
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import RunRecord
from crossfield.pipeline.storage import Location
from crossfield.pipeline.versioned import write_versioned
from tests.prepare.support import (
    ALL_TRAIN,
    prepare_rows,
    read_split,
    read_vocabulary,
    settings_for,
    small_chores,
    write_csv,
)

COLUMNS = {
    "y": "label",
    "a": "categorical",
    "x": "dense",
    "h": {"role": "categorical", "hash_size": 9},
}


def day(tmp_path, letters, after=None, columns=COLUMNS, **data):
    rows = [{"y": n % 2, "a": letter, "x": n, "h": letter} for n, letter in enumerate(letters)]
    data |= {"min_count": 2, "vocabulary_from": after and str(getattr(after, "folder", after))}
    return prepare_rows(tmp_path, rows, columns, f"{letters}.csv", **ALL_TRAIN, **data)


@pytest.mark.parametrize("chore_bytes", [900, 1 << 20])
def test_extending_keeps_ids_and_scalers_and_carries_counts(tmp_path, chore_bytes):
    with small_chores(30, chore_bytes):
        first = day(tmp_path, "aaabbcz")
        (tmp_path / "aaabbcz.csv").unlink()
        second = day(tmp_path, "bbbbdddce", first)
        third = day(tmp_path, "ze", second)
    assert read_vocabulary(second, "a") == [("a", 3), ("b", 6), ("d", 3), ("c", 2)]
    assert read_split(second, "train")["ids/a"] == [3, 3, 3, 3, 4, 4, 4, 5, 1]
    assert read_vocabulary(third, "a")[4:] == [("e", 2), ("z", 2)]
    assert third.encoding.scalers == first.encoding.scalers
    assert not third.encoding.encodes_otherwise(first.encoding)
    assert not third.encoding.encodes_otherwise(third.encoding)
    assert first.encoding.encodes_otherwise(third.encoding)


def test_an_unrelated_encoding_is_no_extension(tmp_path):
    first = day(tmp_path, "aaabb").encoding
    assert day(tmp_path, "bbbaa").encoding.encodes_otherwise(first)  # other ids
    assert day(tmp_path, "aaaabb").encoding.encodes_otherwise(first)  # another scaler


def test_extending_obeys_the_cap(tmp_path):
    first = day(tmp_path, "aabb", max_size=5)
    second = day(tmp_path, "ccddddeee", first, max_size=5)
    assert read_vocabulary(second, "a") == [("a", 2), ("b", 2), ("d", 4)]
    assert read_vocabulary(day(tmp_path, "fff", second, max_size=5), "a")[-1] == ("d", 4)
    with pytest.raises(UserError, match="already has 5 ids"):
        day(tmp_path, "ff", second, max_size=4)


def test_a_frozen_vocabulary_gains_nothing(tmp_path):
    first = day(tmp_path, "aaabb")
    frozen = day(tmp_path, "cccb", first, extend_vocabulary=False)
    assert read_split(frozen, "train")["ids/a"] == [1, 1, 1, 3]
    assert read_vocabulary(frozen, "a") == read_vocabulary(first, "a")
    assert not frozen.encoding.encodes_otherwise(first.encoding)
    assert not first.encoding.encodes_otherwise(frozen.encoding)


def test_a_run_gives_its_vocabulary_even_after_its_data_set_is_deleted(tmp_path):
    first = day(tmp_path, "aaabbc")
    run = Location.of(tmp_path / "work" / "runs" / "monday")
    (first.folder / "encoding").copy_to(run / "encoding")
    record = RunRecord(settings=settings_for(tmp_path), dataset=first.folder.uri, digest="")
    write_versioned(record, run / "run.json")
    assert read_vocabulary(day(tmp_path, "bc", "monday"), "a") == [("a", 3), ("b", 3), ("c", 2)]
    shutil.rmtree(first.folder.uri)
    second = day(tmp_path, "bc", "monday")
    assert read_vocabulary(second, "a") == [("a", 3), ("b", 3)]
    assert "earlier counts" in second.manifest.notes[0]


def test_other_columns_are_refused(tmp_path):
    first = day(tmp_path, "aabb")
    with pytest.raises(UserError, match="column x differs"):
        day(tmp_path, "ab", first, COLUMNS | {"x": {"role": "dense", "scale": "log"}})
    with pytest.raises(UserError, match="no finished data set"):
        day(tmp_path, "ab", tmp_path)


def test_held_out_rows_of_the_log_may_count_but_fit_no_scaler(tmp_path):
    rows = [{"y": n % 2, "a": letter, "x": n, "h": ""} for n, letter in enumerate("aaaaaaaabb")]
    test = write_csv(tmp_path / "test.csv", [rows[0] | {"a": "c"}])
    unset, off, on = (
        prepare_rows(tmp_path, rows, COLUMNS, test=test, valid_fraction=0.2, count_held_out=count)
        for count in (None, False, True)
    )
    assert unset.folder == off.folder
    assert read_vocabulary(off, "a") == [("a", 8)]
    assert read_vocabulary(on, "a") == [("a", 8), ("b", 2)]
    assert on.encoding.scalers == off.encoding.scalers


def test_a_file_in_two_windows_counts_once(tmp_path):
    for name, letters in {"1": "aax", "2": "aby", "3": "abz"}.items():
        rows = [{"y": n % 2, "a": letter} for n, letter in enumerate(letters)]
        (tmp_path / "days").mkdir(exist_ok=True)
        write_csv(tmp_path / "days" / f"{name}.csv", rows)

    def window(days, **data):
        config = {
            "path": f"{tmp_path}/days/[{days}].csv",
            "columns": {"y": "label", "a": "categorical"},
        }
        config |= ALL_TRAIN | {"min_count": 2} | data
        return prepare(load_settings({"workdir": str(tmp_path), "data": config})).dataset

    second = window("2..3", vocabulary_from=str(window("1..2").folder))
    assert read_vocabulary(second, "a") == [("a", 4), ("b", 2)]


def test_rows_of_a_time_that_was_counted_count_once(tmp_path):
    def window(first, **data):
        rows = [{"y": n % 2, "a": "aaxbyab"[n], "t": n} for n in range(first, first + 5)]
        columns = {"y": "label", "a": "categorical", "t": "time"}
        return prepare_rows(
            tmp_path, rows, columns, f"{first}.csv", **ALL_TRAIN, min_count=2, **data
        )

    second = window(2, vocabulary_from=str(window(0).folder))
    assert read_vocabulary(second, "a") == [("a", 3), ("b", 2)]


def test_a_value_expires_after_so_many_data_sets_without_it(tmp_path):
    days = [day(tmp_path, "aaabb", max_size=4, expire_after=2)]
    for letters in ("aacc", "aaccc", "aab"):
        days.append(day(tmp_path, letters, days[-1], max_size=4, expire_after=2))
    values = ["".join(value for value, *_ in read_vocabulary(one, "a")) for one in days]
    assert values == ["ab", "ab", "ac", "ac"]
