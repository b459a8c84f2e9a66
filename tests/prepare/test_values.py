from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crossfield.pipeline.data import values
from crossfield.pipeline.data.values import ValueTable, stable_hash
from tests.prepare import oracles

# Alike in length and in their first bytes, on both sides of the 12 that a view holds.
TEXTS = st.lists(
    st.none()
    | st.builds(
        lambda before, text, after: "x" * before + text + "y" * after,
        st.sampled_from([0, 5, 10, 40]),
        st.text("ab\0é", max_size=2),
        st.sampled_from([0, 9]),
    ),
    max_size=60,
)


@pytest.mark.parametrize("mask", [2**64 - 1, 0b11, 0])
@given(first=TEXTS, second=TEXTS, asked=TEXTS, skipped=st.integers(0, 9))
def test_values_never_share_an_id_however_short_the_hash(mask, first, second, asked, skipped):
    known = (first + second)[skipped:]
    column = pl.concat([pl.Series(first, dtype=str), pl.Series(second, dtype=str)])[skipped:]
    distinct = list(dict.fromkeys(value for value in known if value is not None))
    to_id = oracles.encoder([(value, 1) for value in distinct])
    with patch.object(values, "HASH_MASK", mask):
        table = ValueTable(column)
        found = table.find(pl.Series(asked, dtype=str))
    assert table.values().to_pylist() == [None, None, *distinct]
    assert table.column_ids.tolist() == list(map(to_id, known))
    assert found.tolist() == list(map(to_id, asked))


@given(st.lists(st.none() | st.floats(allow_nan=False) | st.sampled_from([1.0, 2.0])))
def test_numbers_come_back_from_their_ids(numbers):
    table = ValueTable(pl.Series(numbers, dtype=pl.Float64))
    assert table.values().take(table.column_ids).to_pylist() == numbers


@given(TEXTS)
def test_the_stored_hash_is_fnv1a(texts):
    hashes = stable_hash(pl.Series([*texts, "foobar"], dtype=str)).tolist()
    assert hashes[:-1] == [oracles.fnv1a(text or "") for text in texts]
    assert hashes[-1] == 0x85944171F73967E8  # the published test vector
