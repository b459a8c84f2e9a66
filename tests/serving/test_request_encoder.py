"""The server's encoding against preparation's, on a synthetic log with every role."""

import json
from unittest.mock import patch

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving import plain_columns, request_encoder
from crossfield.pipeline.serving.description import example_row
from crossfield.pipeline.serving.request_encoder import RequestEncoder, inputs_of
from crossfield.pipeline.serving.requests import ToScore, read_to_score
from crossfield.pipeline.serving.tables import read_rows
from crossfield.pipeline.serving.unseen import UnseenCounts, UnseenTally
from tests.prepare.support import ALL_TRAIN, prepare_rows, read_split, write_csv

PLAIN = {
    "word": {"role": "categorical", "aliases": ["term"]},
    "large": "categorical",
    "hashed": {"role": "categorical", "hash_size": 50},
    "price": "dense",
    "count": {"role": "dense", "bucket": True, "scale": "log"},
    "rank": {"role": "dense", "scale": "quantile"},
    "raw": {"role": "dense", "scale": "none", "bucket": True},
}
COLUMNS = PLAIN | {
    "y": "label",
    "user": {"role": "categorical", "group": True},
    "item": "categorical",
    "genre": "categorical",
    "t": "time",
    "hour": {"role": "categorical", "source": "t", "part": "hour"},
    "age": {"role": "dense", "missing": ["-1"]},
    "tags": "multi_hot",
    "topics": {"role": "multi_hot", "pooling": "weighted"},
    "wishes": {"role": "sequence", "of": "item", "max_length": 2},
    "recent": {"role": "sequence", "of": ["item", "genre"], "by": "user", "max_length": 3},
    "text": "vector",
}
WORDS = ["a", "b", "7", "true", "Zürich", "1.5", "New York", "100000", str(2**70)]
SIDE = {"items": {"path": "items.csv", "key": "item", "columns": ["item", "genre"]}}
LOG = [
    {"word": WORDS[n % 9], "large": f"{n % 40}", "hashed": f"h{n}"}
    | {"price": n / 8, "count": n**2, "rank": n % 11, "raw": n - 9, "age": n % 5 - 1}
    | {"y": n % 2, "user": f"u{n % 3}", "item": f"i{n % 4}", "t": 1_700_000_000 + 1000 * n}
    | {"tags": "a|b"[: n % 4], "topics": f"a:{n}", "wishes": "i1|i2|i3", "text": f"{n} 1"}
    for n in range(80)
]

SPELLINGS = [" a", "b\n", "7.0", "True", "Zu\u0308rich", "1e+05", "a\xa0", "\x1cb", "", " ", "007"]
USUAL_IDS = st.sampled_from([*WORDS, "", "new", None, 7, 39, 2**70, -(2**63) - 1])
IDS = USUAL_IDS | st.sampled_from([*SPELLINGS, 0, 7.0, 1.5, True, False, [], {}]) | st.text()
USUAL_NUMBERS = st.one_of(
    st.integers(-2000, 10**12), st.floats(-1e30, 1e30), st.sampled_from([None, "", "12", "-3.5"])
)
NUMBERS = st.one_of(
    USUAL_NUMBERS,
    st.floats(),
    st.text("0123456789.-", max_size=6),
    st.sampled_from(["1.234", "1,234", "1_0", "NA", " 2", "inf", "٣", True, 10**400, [1], "1e3"]),
)
ITEMS = st.sampled_from(["i0", "i1", "i3", "new", None])
OTHERS = {
    "user": st.sampled_from(["u0", "u1", "new", None]),
    "item": ITEMS,
    "t": st.integers(1_700_000_000, 1_700_090_000),
    "age": st.sampled_from([-1, 2, None]),
    "tags": st.none() | st.lists(st.sampled_from(WORDS), max_size=3),
    "topics": st.sampled_from([None, "a:2|z:0.5", ""]),
    "wishes": st.lists(ITEMS, max_size=3),
    "text": st.sampled_from([None, [0.5, 2]]),
}
USUAL = {n: USUAL_IDS if "categorical" in str(c) else USUAL_NUMBERS for n, c in PLAIN.items()}


def prepared(folder, columns, **data):
    write_csv(folder / "items.csv", [{"item": f"i{n}", "genre": f"g{n % 2}"} for n in range(3)])
    dataset = prepare_rows(folder, LOG, columns, min_count=1, **ALL_TRAIN, **data)
    with patch.object(plain_columns, "VALUES_IN_DICTS", 30):
        return dataset, RequestEncoder(Encoder.open(dataset.folder / "encoding"))


@pytest.fixture(scope="module")
def every_role(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("roles"), COLUMNS, side_files=SIDE)


@pytest.fixture(scope="module", params=[None, "point", "comma"])
def plain(request, every_role):
    whole = every_role[1].encoder
    encoder = request_encoder.narrowed(whole, {*PLAIN})
    encoder.schema = encoder.schema.model_copy(update={"decimal": request.param})
    with patch.object(plain_columns, "VALUES_IN_DICTS", 30):
        return RequestEncoder(encoder)


def served(requests, *contents):
    """The inputs, and the counts of unseen values."""
    parsed, tally = [read_to_score(json.dumps(c).encode()) for c in contents], UnseenTally()
    encoded = requests.plan(parsed[0]).encode(parsed)
    tally.add(encoded.rows, encoded.counts)
    batches = list(requests.batches(encoded))
    return {name: np.concatenate([b[name] for b in batches]) for name in batches[0]}, tally.take()


def general(requests, *lists):
    encoder = requests.encoder
    table = encoder.encode(pl.concat(read_rows(rows, encoder.schema) for rows in lists))
    return inputs_of(table, encoder.encoding), UnseenCounts.of(table, encoder.encoding)


def assert_same(found, expected):
    assert found[0].keys() == expected[0].keys() and found[1] == expected[1]
    for name, array in expected[0].items():
        np.testing.assert_array_equal(found[0][name], array, name, strict=True)


def test_the_logs_rows_become_what_preparation_stored(every_role):
    dataset, requests = every_role
    stored = pa.table(read_split(dataset, "train")).drop(["vectors/text", "label", "group"])
    stored, found = inputs_of(stored, dataset.encoding), served(requests, LOG)[0]
    assert found.keys() - stored.keys() == {"vectors/text"}
    for name in (name for name in stored if "/recent" not in name):  # only the newest are kept
        np.testing.assert_array_equal(found[name], stored[name], name)


@settings(max_examples=120)
@given(data=st.data())
def test_plain_cells_are_read_or_refused_as_the_general_path_does(plain, data):
    rows = data.draw(st.lists(st.fixed_dictionaries(USUAL), min_size=1, max_size=3))
    name = data.draw(st.sampled_from(list(PLAIN)))
    rows[-1][name] = data.draw(IDS if USUAL[name] is USUAL_IDS else NUMBERS)
    try:
        expected = general(plain, rows)
    except UserError as error:
        with pytest.raises(UserError) as refusal:
            served(plain, rows)
        assert str(refusal.value) == str(error)
    else:
        assert_same(served(plain, rows), expected)


@pytest.mark.parametrize("word", SPELLINGS)
def test_other_spellings_of_an_id_find_it(plain, word):
    rows = [LOG[0] | {"word": word}, LOG[1] | {"large": word}]
    for each in (rows[:1], rows[1:]):
        assert_same(served(plain, each), general(plain, each))


@pytest.mark.parametrize("number", [2**64, -(2**63) - 1])
def test_a_very_long_id_is_read_exactly_wherever_it_lies(number):
    for padding in (0, *range(20_000, 20_004)):
        body = b" " * padding + b'[{"id":%d}]' % number
        assert repr(read_to_score(body).rows) == repr([{"id": number}])


def test_usual_cells_need_no_frame(plain):
    rows = [
        {
            "Term": word,
            "large": 3,
            "hashed": None,
            "price": "12",
            "count": "",
            "rank": 1,
            "raw": 0.5,
        }
        for word in (*WORDS, 7, "new one", "", None)
    ]
    with patch.object(request_encoder, "read_keyed", side_effect=AssertionError):
        found = served(plain, rows)
    assert_same(found, general(plain, rows))


ROWS = st.lists(st.fixed_dictionaries(USUAL | OTHERS), min_size=1, max_size=5)


@settings(max_examples=50)
@given(rows=ROWS, names=st.sets(st.sampled_from([*USUAL, *OTHERS])), overridden=st.booleans())
def test_shared_fields_are_as_if_each_row_had_them(every_role, rows, names, overridden):
    shared = {name: rows[0][name] for name in sorted(names)}
    own = [{name: row[name] for name in row if name not in shared} for row in rows]
    own[-1] = rows[-1] if overridden else own[-1]
    with patch.object(request_encoder, "BATCH_ROWS", 2):
        found = served(every_role[1], {"rows": own, "shared": shared})
    assert_same(found, general(every_role[1], [shared | row for row in own]))


@given(first=ROWS, second=ROWS)
def test_requests_encoded_together_are_as_each_alone(every_role, first, second):
    assert_same(served(every_role[1], first, second), general(every_role[1], first, second))


def test_a_fault_in_shared_is_named_so(every_role):
    rows = [{name: cell for name, cell in LOG[0].items() if name != "price"}]
    with pytest.raises(UserError, match=r"^shared: price is 'dear'"):
        served(every_role[1], {"rows": rows, "shared": {"price": "dear"}})


def test_shared_fields_cannot_be_multiplied_without_limit(every_role):
    request = ToScore([{"t": 1}] * 5000, LOG[0] | {"recent": ["i1"] * 5000})
    with pytest.raises(UserError, match="Send fewer rows"):
        every_role[1].plan(request).encode([request])


def test_the_example_row_is_a_sound_one(every_role):
    rows = [example_row(every_role[1].encoder)]
    assert_same(served(every_role[1], rows), general(every_role[1], rows))
