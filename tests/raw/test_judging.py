"""What `init` concludes from the values. Names here say nothing unless a test is about them."""

import numpy as np
import polars as pl
import pytest

from crossfield.jobs.init import init
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.data.draft.config import draft_config
from crossfield.pipeline.data.leaks import leak_notes
from crossfield.pipeline.errors import UserError
from tests.prepare.support import prepare_rows
from tests.raw.support import drafted, write

ROWS = 6000
MAY = 1_777_593_600


@pytest.fixture
def random():
    return np.random.default_rng(0)


def saved(folder, header=True, **columns):
    return write(folder, pl.DataFrame(columns).write_csv(include_header=header))


def roles(path, label="y"):
    return draft_config(str(path), label).roles


def test_whole_numbers_are_ids_or_amounts_by_their_values(tmp_path, random):
    popular = random.lognormal(size=200)
    ids = {
        "own_effects": random.integers(20, 80, ROWS),
        "own_frequencies": 500 + random.choice(200, ROWS, p=popular / popular.sum()),
        "far_apart": random.choice(random.integers(5_000_000, size=900), ROWS),
        "numbered": random.integers(1, 900, ROWS),
        "long": random.choice(random.integers(10**9, 2 * 10**9, 300), ROWS),
    }
    amounts = {
        "trend": random.integers(0, 200, ROWS),
        "bell": random.normal(40, 9, ROWS).astype(int),
        "tail": random.lognormal(2, 1.5, ROWS).astype(int),
        "recurring": random.lognormal(10, 1, 80).astype(int)[ids["own_effects"]],
        "rounded": random.integers(1, 60, ROWS) * 5 + (random.random(ROWS) < 0.3) * 2,
    }
    logits = random.normal(size=80)[ids["own_effects"]] + amounts["trend"] / 100 - 1
    found = roles(saved(tmp_path, **ids, **amounts, y=logits > random.logistic(size=ROWS)))
    assert found == dict.fromkeys(ids, "categorical") | dict.fromkeys(amounts, "dense") | {
        "y": "label"
    }


@pytest.mark.parametrize("unit", [1, 1000])
def test_the_finest_time_of_the_row_is_taken(tmp_path, random, unit):
    user, day = random.integers(900, size=ROWS), random.integers(20, size=ROWS)
    path = saved(
        tmp_path,
        user=user,
        joined_at=(MAY - random.integers(10**7, size=900))[user],
        a=20260501 + day,
        b=(MAY + day * 86_400 + random.integers(24, size=ROWS) * 3600) * unit,
        y=random.random(ROWS) < 0.3,
    )
    data = drafted(path, "y")
    assert (data.time, data.split, data.named("ignored")) == ("b", "time", ["joined_at", "a"])
    assert data.columns["b_hour"].source == "b"
    assert drafted(path, "y", "data.columns.a=time").time == "a"


def test_a_phrase_is_one_value(tmp_path, random):
    phrases = ["Child under 18 never married", "Child 18+ ever married", "Spouse of householder"]
    genres = [", ".join(random.choice([*"abcdef"], 3, replace=False)) for _ in range(ROWS)]
    path = saved(tmp_path, a=random.choice(phrases, ROWS), b=genres, y=random.random(ROWS) < 0.3)
    assert roles(path) == {"a": "categorical", "b": "multi_hot", "y": "label"}


def test_leaks_are_set_aside_with_the_way_back(tmp_path, random):
    def chance(share):
        return random.random(ROWS) < share

    user, is_child = random.integers(300, size=ROWS), chance(0.3)
    y = chance(0.4) & ~is_child
    leaks = {
        "a": np.where(y, 4, 1) + random.integers(2, size=ROWS),
        "b": y + random.normal(0, 0.2, ROWS),
        "c": np.where(y & chance(0.1), "code", ""),
        "d": (y & chance(0.2)) * random.random(ROWS),
        "e": np.where(y, random.uniform(5, 20, ROWS), random.uniform(0, 8, ROWS)),
        "is_shared": chance(0.02),
        "dwellTimeMs": random.lognormal(8 + y).astype(int),
    }
    honest = {
        "user": user,
        "is_child": is_child,
        "has_purchased": (random.random(300) < 0.2)[user],
        "clicked_last_7d": chance(0.2),
        "play_mode": random.choice(["loop", "once"], ROWS),
    }
    path = saved(tmp_path, **leaks, **honest, y=y)
    result, text = init(path, "y", tmp_path / "draft.yaml")
    assert [*result["set_aside"]] == [*leaks]
    assert "nearly decides y" in text
    assert "data.columns.a=categorical" in text
    assert all(f"\n  {name} " in text for name in leaks | honest)
    assert drafted(path, "y", "data.columns.b=dense").columns["b"].role == "dense"


def test_a_run_is_told_of_a_field_that_decides_its_label(tmp_path, random):
    rows = [
        {"y": int(stars > 3), "stars": stars, "word": "abcdef"[stars], "site": n % 7}
        for n, stars in enumerate(random.integers(1, 6, 300))
    ]
    columns = {"y": "label", "stars": "dense", "word": "categorical", "site": "categorical"}
    notes = leak_notes(prepare_rows(tmp_path, rows, columns))
    assert sorted(note.split()[0] for note in notes) == ["stars", "word"]


@pytest.fixture
def log(random):
    return {
        "visitorid": random.integers(10**6, size=50).repeat(12),
        "sku": random.choice(random.integers(10**6, size=90), 600),
        "at": MAY + random.integers(10**6, size=600),
        "y": random.integers(2, size=600),
    }


@pytest.mark.parametrize("header", [True, False])
def test_a_log_gets_a_history_and_a_group(tmp_path, log, header):
    user, item, _, label = log if header else [f"column_{n}" for n in (1, 2, 3, 4)]
    data = drafted(saved(tmp_path, header, **log), label)
    history = data.columns["history"]
    assert (history.of, history.by, history.where, data.groups) == ([item], user, label, [user])
    assert "history" not in drafted(tmp_path / "log", label, "data.columns.history=ignored").columns


def test_a_narrow_log_starts_with_two_ids(tmp_path, log, random):
    log["sku"] = random.geometric(0.01, 600)  # numbered by popularity, so shaped like a count
    assert drafted(saved(tmp_path, False, **log), "4").columns["history"].of == ["column_2"]


@pytest.mark.parametrize("setting", ["sku=dens", "y.thresold=1", "skew.bucket=true"])
def test_a_wrong_setting_of_a_column_is_named(tmp_path, log, setting):
    with pytest.raises(UserError, match=setting.partition("=")[0].partition(".")[0]):
        drafted(saved(tmp_path, **log), "y", f"data.columns.{setting}")


def test_a_log_sorted_by_user_without_times_is_split_at_random(tmp_path, log):
    del log["at"]
    assert drafted(saved(tmp_path, **log), "y").split == "random"


def test_several_labels_get_a_model_for_several(tmp_path, log, random):
    path = saved(tmp_path, **log, seconds=random.lognormal(size=600), stars=[1, 4, 5] * 200)
    out = tmp_path / "draft.yaml"
    init(path, ["seconds", "y", "stars"], out, ["data.columns.stars.given=y"])
    settings = load_settings(str(out))
    columns = settings.data.columns
    assert (settings.model.name, columns["history"].where) == ("mmoe", "y")
    assert (columns["seconds"].amount, columns["stars"].threshold) == (True, 4)
    assert columns["stars"].given == "y"


@pytest.mark.parametrize(
    ("order", "model", "split"),
    [("at", "sasrec", "leave_one_out"), ("n", "sasrec", "leave_one_out"), ("y", "neumf", "random")],
)
def test_without_a_label_it_is_a_log_of_users_and_items(tmp_path, log, order, model, split):
    log["n"] = np.tile(np.arange(12), 50)
    path = saved(tmp_path, **{name: log[name] for name in ("sku", "visitorid", order)})
    init(path, None, out := tmp_path / "draft.yaml")
    settings = load_settings(str(out))
    data = settings.data
    assert (settings.model.name, data.split) == (model, split)
    assert (data.named("user"), data.named("item")) == (["visitorid"], ["sku"])
    assert data.time == (order if model == "sasrec" else None)


def test_without_a_label_two_ids_are_needed(tmp_path, log):
    with pytest.raises(UserError, match="--label"):
        roles(saved(tmp_path, sku=log["sku"], price=log["at"] / 1e7), None)
