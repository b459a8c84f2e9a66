import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from crossfield.pipeline.data.checked import read_table, write_table
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import Dataset
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location
from tests.prepare.support import numbered_rows, prepare_rows

TABLE = pa.table({"id": range(25), "text": [f"v{n}" for n in range(25)]})


def flipped(content, bit):
    changed = bytearray(content)
    changed[bit // 8] ^= 1 << bit % 8
    return changed


@pytest.mark.parametrize("rows", [None, range(10), range(9, 21), range(22, 40), range(25, 25)])
def test_any_run_of_rows_is_read_from_a_sealed_or_a_plain_file(tmp_path, rows):
    write_table(TABLE, Location.of(tmp_path / "sealed"), group_rows=10)
    pq.write_table(TABLE, tmp_path / "plain", row_group_size=10)
    assert pq.read_table(tmp_path / "sealed") == TABLE
    expected = TABLE if rows is None else TABLE[rows.start : rows.stop]
    for name in ("sealed", "plain"):
        assert read_table(Location.of(tmp_path / name), ["text"], rows) == expected.select(["text"])


def test_a_flipped_bit_in_any_byte_and_a_cut_are_refused(tmp_path):
    file = tmp_path / "file"
    write_table(TABLE, Location.of(file), group_rows=10)
    content = file.read_bytes()
    bits = 8 * np.arange(len(content)) + np.random.default_rng(0).integers(8, size=len(content))
    cuts = [content[:size] for size in range(0, len(content), 97)]
    for changed in [*(flipped(content, bit) for bit in bits.tolist()), *cuts]:
        file.write_bytes(changed)
        with pytest.raises(UserError, match="damaged"):
            read_table(Location.of(file))


def test_damaged_vocabularies_counts_and_records_are_refused(tmp_path):
    dataset = prepare_rows(tmp_path, numbered_rows(40))
    folder = tmp_path / "work" / "datasets" / dataset.folder.name

    def refused(name, change, use):
        content = (folder / name).read_bytes()
        (folder / name).write_bytes(changed := change(content))
        assert changed != content
        with pytest.raises(UserError, match=f"{name} is .*damaged"):
            use()
        (folder / name).write_bytes(content)

    def flip(content):
        return flipped(content, 8 * 40)

    def changing(key, value):
        return lambda content: json.dumps(json.loads(content) | {key: value}).encode()

    encoder = Encoder.open(dataset.folder / "encoding")
    refused("encoding/vocabularies/0.parquet", flip, lambda: encoder.values("a"))
    refused(
        "counts/part-00000.arrow",
        flip,
        lambda: prepare_rows(tmp_path, numbered_rows(9), vocabulary_from=str(folder)),
    )
    for name, key in [
        ("encoding/encoding.json", "negative_rate"),
        ("manifest.json", "rejected_rows"),
    ]:
        refused(name, changing(key, 3), lambda: Dataset.open(dataset.folder))
