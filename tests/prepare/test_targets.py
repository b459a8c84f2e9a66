import numpy as np
import polars as pl
import pytest

from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.prepare.report import describe_dataset
from crossfield.pipeline.data.raw.canonical import canonical_frame
from crossfield.pipeline.errors import UserError
from tests.prepare.support import ALL_TRAIN, prepare_rows, read_split, small_chores

LABELS = {
    "bought": {"role": "label", "given": "clicked"},
    "clicked": "label",
    "spent": {"role": "label", "amount": True, "given": "bought"},
    "stars": {"role": "label", "rating": True},
    "a": "categorical",
}


def rows_of(*cells):
    return [dict(zip(LABELS, (*row, "x"), strict=True)) for row in cells]


def test_a_label_is_defined_where_it_is_filled_and_all_that_it_is_given_is_positive(tmp_path):
    rows = rows_of((1, 1, 9.5, ""), (1, 0, 7, -2), (0, 1, 3, 4), (1, "", 1, 5), ("NA", 1, 2, "nan"))
    dataset = prepare_rows(tmp_path, rows, LABELS, **ALL_TRAIN)
    nan = np.nan
    expected = {
        "label/bought": [1, nan, 0, nan, nan],
        "label/clicked": [1, 0, 1, nan, 1],
        "label/spent": [9.5, nan, nan, nan, nan],
        "label/stars": [nan, -2, 4, 5, nan],
    }
    stored, encoder = read_split(dataset, "train"), Encoder.open(dataset.folder / "encoding")
    frame = canonical_frame(pl.read_csv(tmp_path / "log.csv"), encoder.schema)
    for columns in (stored, encoder.encode(frame).to_pydict()):
        np.testing.assert_equal({name: columns[name] for name in expected}, expected)
    assert [t.kind for t in dataset.encoding.targets] == ["click", "click", "amount", "rating"]
    described = describe_dataset(dataset)[0]["targets"]["bought"]
    assert (described["rows"], described["mean"]) == ({"train": 2}, {"train": 0.5})


def test_a_targets_scale_is_weighted_and_of_the_training_rows_alone(tmp_path):
    random = np.random.default_rng(0)
    amounts, weights = np.sort(random.integers(0, 900, 500)), random.integers(0, 4, 500)
    rows = [{"y": y, "w": w, "a": "x"} for y, w in zip(amounts, weights, strict=True)]
    columns = {"y": {"role": "label", "amount": True}, "w": "weight", "a": "categorical"}
    with small_chores(600):
        dataset = prepare_rows(tmp_path, rows, columns)
    [target], train = dataset.encoding.targets, amounts[:400]
    mean = np.average(train, weights=weights[:400])
    spread = np.average((train - mean) ** 2, weights=weights[:400]) ** 0.5
    assert len(dataset.files("train")) > 2
    assert (target.mean, target.spread) == pytest.approx((mean, spread))
    assert (target.column, target.lowest, target.highest) == ("label", train[0], train[-1])
    tally = dataset.manifest.tallies["test"].targets["label"]
    assert (tally.rows, tally.sum) == (50, amounts[450:].sum())


def test_a_feature_can_be_the_group(tmp_path):
    rows = [{"y": n % 2, "a": key} for n, key in enumerate("pqp")]
    columns = {"y": "label", "a": {"role": "categorical", "group": True}}
    stored = read_split(prepare_rows(tmp_path, rows, columns, **ALL_TRAIN), "train")
    assert stored["ids/a"] == [2, 3, 2]
    assert stored["group"][0] == stored["group"][2] != stored["group"][1]


@pytest.mark.parametrize(
    ("cells", "columns", "data", "cause"),
    [
        ((1, 1, -1, 1), {}, {}, "spent is '-1', which is not a number of 0 or more"),
        ((1, 0, 1, 1), {}, {}, "bought cannot be learnt.*clicked is not positive"),
        ((1, 1, 1, 1), {}, {"negative_rate": 0.5}, "negative_rate needs"),
        ((1, 1, 1, 1), {"clicked": {"role": "label", "given": "bought"}}, {}, "a circle"),
        ((1, 1, 1, 1), {"clicked": {"role": "label", "given": "stars"}}, {}, "not a yes-or-no"),
        ((1, 1, 1, 1), {"a": {"role": "user", "group": True}, "stars": "group"}, {}, "both the"),
    ],
)
def test_refusals(tmp_path, cells, columns, data, cause):
    with pytest.raises(UserError, match=cause):
        prepare_rows(tmp_path, rows_of(cells), LABELS | columns, **ALL_TRAIN, **data)
