import shutil

import polars as pl
import pytest

from crossfield.pipeline.data.raw.canonical import canonical_frame
from crossfield.pipeline.data.raw.files import find_files
from crossfield.pipeline.data.raw.side import (
    settle,
    side_table,
    store_side_files,
    with_stored_side_files,
)
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location
from tests.raw.support import read, schema_of, write

COLUMNS = {
    "user": "user",
    "item": {"role": "item", "aliases": ["filmId"]},
    "liked": "label",
    "time": {"role": "time", "optional": True},
    "age": {"role": "dense", "optional": True},
    "title": {"role": "title", "optional": True},
    "genres": {"role": "multi_hot", "optional": True},
}
FILMS = {"key": "item", "optional": True}
SIDE_FILES = {
    "users": {"path": "users", "key": "user", "optional": True, "columns": ["user", "mail", "age"]},
    "named": FILMS | {"path": "films.csv", "columns": ["item", "title", "genres"]},
    "flagged": FILMS
    | {"path": "films", "columns": ["item", "title"], "flags": {"genres": ["War", "Noir"]}}
    | {"encoding": "latin-1"},
}
SCHEMA = schema_of(COLUMNS, side_files=SIDE_FILES)
USERS = "2::b@example.com::40\n10::a@example.com::30\n"
FILM_FILES = {
    "films": "7|Été, Le|1|1\n8|Rain|0|0\n".encode("latin-1"),
    "films.csv": 'genres,filmId,title\nWar|Noir,7.0,"Été, Le"\n,8,Rain\n',
}


def settled(folder, **files):
    log = write(folder, "10\t7\t1\n2\t8\t0\n3\t9\t1\n")
    for name, content in files.items():
        write(folder, content, name)
    return log, settle(SCHEMA, find_files(log))


@pytest.mark.parametrize("films", FILM_FILES)
def test_the_side_files_beside_the_log_are_joined(tmp_path, films):
    log, schema = settled(tmp_path, users=USERS, **{films: FILM_FILES[films]})
    assert read(log, schema).rows() == [
        ("10", "7", 1, 30, "Été, Le", ["War", "Noir"]),
        ("2", "8", 0, 40, "Rain", []),
        ("3", "9", 1, None, None, []),
    ]


def test_what_the_training_files_lack_is_left_out(tmp_path):
    log, schema = settled(tmp_path)
    assert read(log, schema).columns == ["user", "item", "liked"]
    assert read(write(tmp_path, "1\t2\t1\t99\n", "timed"), schema).rows() == [("1", "2", 1)]


def test_an_optional_column_that_was_trained_on_is_needed_in_scoring(tmp_path):
    log = write(tmp_path, "user,item,liked,age\n1,2,1,30\n")
    schema = settle(SCHEMA, find_files(log))
    with pytest.raises(UserError, match="no column age"):
        canonical_frame(pl.DataFrame({"user": 1, "item": 2}), schema, need_label=False)


def test_scoring_joins_the_stored_copy_unless_the_row_has_the_value(tmp_path):
    _, schema = settled(tmp_path / "data", users=USERS)
    folder = Location.of(tmp_path / "encoding")
    store_side_files(schema, folder)
    shutil.rmtree(tmp_path / "data")
    schema = with_stored_side_files(schema, folder)
    asked = pl.DataFrame({"user": [2, 10, None], "item": 7, "age": [None, 31, None]})
    assert canonical_frame(asked, schema, need_label=False)["age"].to_list() == [40, 31, None]
    assert side_table(schema, "users").columns == ["user", "age"]


def test_a_key_with_two_different_rows_is_refused(tmp_path):
    log, schema = settled(tmp_path, users=USERS + USERS)
    assert len(read(log, schema)) == 3
    write(tmp_path, USERS + "2::b@example.com::41\n", "users")
    with pytest.raises(UserError, match="different rows for user 2"):
        read(log, schema)


def test_a_required_side_file_must_exist(tmp_path):
    schema = schema_of(COLUMNS, side_files={"users": SIDE_FILES["users"] | {"optional": False}})
    with pytest.raises(UserError, match="no users beside"):
        settle(schema, find_files(write(tmp_path, "1,2,1\n")))


def joined(folder, users, columns, **settings):
    side = {"path": "users", "key": "user", "columns": ["user", "x"]}
    columns = {"user": "categorical", "y": "label", **columns}
    schema = schema_of(columns, side_files={"users": side}, **settings)
    log = write(folder, "user,y\n1,1\n2,0\n")
    write(folder, users, "users")
    return read(log, settle(schema, find_files(log)))


def test_a_feature_is_derived_from_a_side_file(tmp_path):
    columns = {"x": "ignored", "month": {"role": "categorical", "source": "x", "part": "month"}}
    assert joined(tmp_path, "user,x\n1,2026-05-01\n", columns)["month"].to_list() == ["5", None]


def test_the_settings_that_errors_name_hold_for_side_files(tmp_path):
    settings = {"decimal": "comma", "pad_short_rows": True}
    frame = joined(tmp_path, "user;x\n1;1.200\n2\n", {"x": "dense"}, **settings)
    assert frame["x"].to_list() == [1200, None]


@pytest.mark.parametrize(
    ("users", "cause"), [("1,3\n", "has no x for user 2"), (",3\n", "user is empty in every row")]
)
def test_a_row_to_train_on_needs_its_joined_weight(tmp_path, users, cause):
    with pytest.raises(UserError, match=cause):
        joined(tmp_path, "user,x\n" + users, {"x": "weight"})


def test_a_side_file_may_have_quotes_as_plain_text(tmp_path):
    log = write(tmp_path, "10\t7\t1\n")
    write(tmp_path, 'item,title,genres\n7,"Rain,War\n8,Sun,Noir\n', "films.csv")

    def titles(**form):
        schema = schema_of(COLUMNS, side_files={"named": SIDE_FILES["named"] | form})
        return side_table(settle(schema, find_files(log)), "named")["title"].to_list()

    with pytest.raises(UserError, match="side file's own quoted"):
        titles()
    assert titles(quoted=False) == ['"Rain', "Sun"]
