import subprocess
import sys
from datetime import timedelta, timezone
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import csv

import crossfield
from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.serving.tables import read_table
from tests.serving.helpers import train_pairs


@pytest.fixture(scope="module")
def model(shipped):
    return crossfield.load("small", shipped.workdir)


READERS = {
    "pandas": pd.read_csv,
    "pandas objects": lambda file: pd.read_csv(file).astype(object),
    "pandas categories": lambda file: pd.read_csv(file, dtype="category"),
    "pandas, in capitals": lambda file: pd.read_csv(file).rename(columns=str.upper).iloc[:, ::-1],
    "pandas, by position": lambda file: pd.read_csv(file, header=None, skiprows=1),
    "pandas lists": lambda file: pd.read_csv(file).assign(tags=lambda t: t.tags.str.split("|")),
    "pandas sets": lambda file: pd.read_csv(file).assign(
        tags=lambda t: t.tags.str.split("|").map(set, na_action="ignore")
    ),
    "pandas sparse": lambda file: pd.read_csv(file).astype({"price": "Sparse[float]"}),
    "polars": pl.read_csv,
    "arrow": csv.read_csv,
}


@pytest.mark.parametrize("reader", READERS)
def test_every_kind_of_table_gives_the_same_scores(shipped, model, reader):
    table = READERS[reader](shipped.file)
    np.testing.assert_allclose(model.predict(table), shipped.scores, 0, 1e-5)
    assert model.predict(table[:0]).shape == (0,)


def test_values_that_polars_has_no_type_for_are_read():
    hour = {"role": "categorical", "source": "when", "part": "hour"}
    schema = Schema(columns={"id": "categorical", "when": "time", "hour": hour})
    noon = pd.Timestamp("2026-05-01 12:00", tz=timezone(timedelta(hours=5, minutes=30)))
    for ids in ([UUID(int=1), UUID(int=2)], pd.Categorical([7, "a"])):
        table = pd.DataFrame({"id": ids, "when": noon})
        assert read_table(table, schema).rows() == [(str(each), "6") for each in ids]
    table = pa.table({"id": ["a"], "when": pa.array([noon])})
    assert read_table(table, schema).rows() == [("a", "6")]


@pytest.mark.parametrize(
    "decimal, expected", [("comma", [1234, -1.234]), ("point", [1.234, -1234])]
)
def test_numbers_as_text_follow_the_decimal_mark_of_training(decimal, expected):
    schema, texts = Schema(columns={"x": "dense"}, decimal=decimal), ["1.234", "-1,234"]
    for kind in (str, "category"):
        assert read_table(pd.DataFrame({"x": texts}, dtype=kind), schema)["x"].to_list() == expected
    mixed = pd.DataFrame({"x": [*texts, 1.234, 2, True, "9.5", None]})
    assert read_table(mixed, schema)["x"].to_list() == [*expected, 1.234, 2, 1, 9.5, None]


def test_bad_tables_are_named(shipped, model):
    with pytest.raises(crossfield.UserError, match="lack price"):
        model.predict(shipped.rows.drop("price"))
    with pytest.raises(crossfield.UserError, match="Row 2: price is 'dear'"):
        model.predict(shipped.rows[:2].to_pandas().assign(price=[1.5, "dear"]))
    with pytest.raises(crossfield.UserError, match="not a str"):
        model.predict("rows.csv")


def test_recommendations_carry_the_predicted_scores(tmp_path):
    model = crossfield.load(train_pairs(tmp_path, "mf")[0]["run"])
    best = model.recommend([3, 7], top=2)
    assert best["user"].to_list() == ["3", "3", "7", "7"]
    np.testing.assert_allclose(best["score"], model.predict(best), 0, 1e-5)
    for alone in ("37", 37, np.int64(37)):
        assert model.recommend(alone).equals(model.recommend(["37"]))
    for users, message in (([3, None], "user is empty"), (["\udcff"], "not valid Unicode")):
        with pytest.raises(crossfield.UserError, match=message):
            model.recommend(users)


def imported_in(folder):
    program = "import sys, crossfield; print(*{'torch', 'polars', 'ray'} & set(sys.modules))"
    command = [sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder)


def test_the_import_is_light_and_ignores_a_folder_without_code(tmp_path):
    (tmp_path / "models").mkdir()
    done = imported_in(tmp_path)
    assert (done.returncode, done.stdout) == (0, "\n")


def test_the_users_own_modules_keep_their_names(tmp_path):
    for file in ("models.py", "pipeline/__init__.py", "jobs.py"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text("OWNER = 'user'")
    program = (
        "import crossfield.jobs.cli, crossfield.models.registry, jobs, models, pipeline\n"
        "print(jobs.OWNER, models.OWNER, pipeline.OWNER)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed == "user user user\n"
