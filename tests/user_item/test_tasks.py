import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from crossfield.jobs.training.job import train
from crossfield.models.collaborative.autorec import ASKED, RATED
from crossfield.pipeline.data.batch import example_of_each_id
from crossfield.pipeline.data.manifest import FIRST_ID
from crossfield.pipeline.data.user_item.interactions import Pairs
from crossfield.pipeline.data.user_item.unseen import Unseen
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.tasks.held_out import ranks
from tests.user_item.logs import Posed, settings_for, tastes, write

RANKING, RATINGS = "movielens-ranking", "movielens-ratings"


def triples(batch):
    columns = batch.bags["user"].ids, batch.bags["item"].ids, *batch.labels.values()
    return list(zip(*(column.tolist() for column in columns), strict=True))


def pairs_of(task, *splits):
    parts = (Pairs.read(task.dataset, split) for split in splits)
    return {pair for p in parts for pair in zip(p.users.tolist(), p.items.tolist(), strict=True)}


@given(st.lists(st.lists(st.booleans(), min_size=5, max_size=5), min_size=1, max_size=6))
def test_unseen_numbers_exactly_the_items_not_seen(marks):
    seen = np.pad(marks, ((0, 0), (FIRST_ID, 0)))
    unseen = Unseen(csr_array(seen))
    for user, row in enumerate(seen):
        found = unseen.items(user, np.arange(unseen.counts[user]))
        assert found.tolist() == np.flatnonzero(~row)[FIRST_ID:].tolist()


def test_a_tie_or_nan_never_favours_the_positive():
    positives = np.array([0.9, 0.5, 0.3, np.nan])
    assert ranks(positives, np.array([0.5, 0.1, 0.5, np.nan])).tolist() == [2, 4, 4, 5]


def test_negatives_are_fresh_unseen_and_the_same_on_any_workers(tmp_path):
    everything = [("all", f"i{item}", 1, 1) for item in range(40)]
    everything += [("all", f"late{n}", 1, 2) for n in range(2)]
    settings = settings_for(tmp_path, RANKING, tastes() + everything, "train.batch_size=101")
    task = Posed(settings)
    steps, trained = [triples(batch) for batch in task.batches(0, 0)], pairs_of(task, "train")
    rows = [row for step in steps for row in step]
    assert sorted(row[:2] for row in rows if row[2]) == sorted(trained)
    negatives = [row[:2] for row in rows if not row[2]]
    assert not trained & set(negatives)
    assert {item for _, item in negatives} == set(range(FIRST_ID, FIRST_ID + 40))
    assert list(Counter(user for user, _ in negatives).values()) == [4 * 12] * 60  # none for "all"
    assert pairs_of(task, "test") & set(negatives)  # so the sampler gives no hint of the test
    later = [row[:2] for batch in task.batches(1, 0) for row in triples(batch) if not row[2]]
    assert sorted(later) != sorted(negatives)
    shares = [Posed(settings, rank, 3).batches(0, 2) for rank in range(3)]
    joined = [[row for b in step for row in triples(b)] for step in zip(*shares, strict=True)]
    assert joined == steps[2:]


def test_full_ranking_equals_a_loop_and_counts_an_unseen_item_as_a_miss(tmp_path):
    rows = [*tastes(), ("u0", "new", 1, 2 * 10**9)]
    overrides = "data.split=time", "evaluation.candidates=all", "evaluation.top_k=5"
    task = Posed(settings_for(tmp_path, RANKING, rows, *overrides))
    table = torch.randint(20, (62, 42), generator=torch.Generator().manual_seed(0)).float()
    popularity = Counter(item for _, item in pairs_of(task, "train"))
    seen, test = pairs_of(task, "train", "valid", "test"), pairs_of(task, "test")

    def expected(score):
        found = [
            1 + sum(score(u, j) >= score(u, i) for j in range(2, 42) if (u, j) not in seen)
            for u, i in test
            if i >= FIRST_ID
        ]
        hits = [rank for rank in found if rank <= 5]
        return [len(hits) / len(test), sum(1 / math.log2(rank + 1) for rank in hits) / len(test)]

    result = task.evaluate("test", lambda b: table[b.bags["user"].ids, b.bags["item"].ids], True)
    names = ["hr_at_5", "ndcg_at_5", "popularity_hr_at_5", "popularity_ndcg_at_5"]
    values = expected(lambda u, i: table[u, i]) + expected(lambda _, i: popularity[i])
    assert result.metrics == pytest.approx(dict(zip(names, values, strict=True)))
    assert "full catalogue" in result.details["note"]
    assert "1 whose user or item is unseen" in result.details["note"]


@pytest.mark.parametrize("published", [False, True])
def test_each_held_out_item_meets_its_own_distinct_negatives(tmp_path, published):
    overrides = ["evaluation.candidates=12"]
    if published:
        test = write(tmp_path / "test.tsv", [("u1", "i1", 1), ("u2", "i2", 1)])
        lists = write(tmp_path / "lists", [("(u1,i1)", "i3", "i1", "i5"), ("(u2,i2)", "i4", "i6")])
        overrides += [f"data.test={test}", f"data.test_negatives={lists}"]
    task, asked = Posed(settings_for(tmp_path, RANKING, tastes(), *overrides)), []

    def constant(batch):
        asked.extend(zip(*(bag.ids.tolist() for bag in batch.bags.values()), strict=True))
        return torch.zeros(len(batch))

    result, test = task.evaluate("test", constant, False), pairs_of(task, "test")
    assert len(set(asked)) == len(asked) == len(test) * (3 if published else 13)
    if published:
        assert result.metrics == {"hr_at_10": 1, "ndcg_at_10": 0.5}  # last of three
        assert "published" in result.details["note"]
    else:
        assert set(asked) & pairs_of(task, "train", "valid", "test") == test
        assert result.metrics == {"hr_at_10": 0, "ndcg_at_10": 0}
        assert "12 sampled" in result.details["note"]


@pytest.mark.parametrize("name", ["i_autorec", "u_autorec"])
def test_no_held_out_rating_reaches_autorec(tmp_path, name):
    """Each rating is a different number, so any that leaks is recognised."""
    rows = [(user, item, place) for place, (user, item, *_) in enumerate(tastes())]
    task = Posed(settings_for(tmp_path, RATINGS, rows, f"model.name={name}"))
    dataset, batches = task.dataset, list(task.batches(0, 0))
    train = Pairs.read(dataset, "train")
    entries = train.users if name == "i_autorec" else train.items
    allowed = set(zip(entries.tolist(), train.ratings.tolist(), strict=True))
    assert sorted(torch.cat([y for batch in batches for y in batch.labels.values()])) == sorted(
        train.ratings
    )

    def record(batch):
        batches.append(batch)
        return torch.zeros(len(batch.bags[ASKED].ids))

    task.evaluate("valid", record, False)
    task.evaluate("test", record, True)
    for rated in (batch.bags[RATED] for batch in batches):
        assert set(zip(rated.ids.tolist(), rated.weights.tolist(), strict=True)) <= allowed


@pytest.mark.parametrize("name", ["mf", "i_autorec"])
def test_rmse_and_mae_cover_every_row(tmp_path, name):
    rows = [*tastes(), ("new", "i1", 5, 2 * 10**9), ("u1", "new", 1, 2 * 10**9)]
    task = Posed(settings_for(tmp_path, RATINGS, rows, f"model.name={name}", "data.split=time"))
    test, train = (Pairs.read(task.dataset, split) for split in ("test", "train"))
    raters = np.bincount(train.items)

    def score(batch):
        """A user's id plus the item's number of training ratings."""
        if name == "mf":
            return batch.bags["user"].ids + torch.tensor(raters)[batch.bags["item"].ids].float()
        asked = batch.bags[ASKED]
        return asked.ids + batch.bags[RATED].lengths[example_of_each_id(asked)].float()

    result = task.evaluate("test", lambda batch: 1 + score(batch) / 32, True)  # within 1 to 5
    errors = 1 + (test.users + raters[test.items]) / 32 - test.ratings
    expected = {"rmse": np.sqrt(np.mean(errors**2)), "mae": np.abs(errors).mean()}
    assert result.metrics == pytest.approx(expected)
    assert "include 2 whose" in result.details["note"]


@pytest.mark.parametrize("model", ["gmf", "sasrec"])
def test_rows_that_are_labelled_no_are_not_learnt_as_positives(tmp_path, model):
    liked = "data.columns.rating={role: label, rating: false, threshold: 4}"
    with pytest.raises(UserError, match="some have rating=0"):
        train(settings_for(tmp_path, "movielens-ranking", tastes(), liked, f"model.name={model}"))
