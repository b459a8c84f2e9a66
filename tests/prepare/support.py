import contextlib
import csv
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq

from crossfield.jobs.prepare import prepare
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.data.manifest import SPLITS
from crossfield.pipeline.data.prepare import counts, inputs, stage

SIMPLE = {"y": "label", "a": "categorical"}


@contextlib.contextmanager
def small_chores(piece_bytes, chore_bytes=1 << 20):
    """Cuts a tiny log as a huge one would be cut."""
    with (
        patch.object(inputs, "PIECE_BYTES", piece_bytes),
        patch.object(stage, "LOT_BYTES", piece_bytes // 2),
        patch.object(counts, "CHORE_BYTES", chore_bytes),
    ):
        yield


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def settings_for(workdir, columns=SIMPLE, **data):
    return load_settings({"workdir": str(workdir), "data": {"columns": columns, **data}})


def prepare_rows(folder, rows, columns=SIMPLE, name="log.csv", **data):
    path = write_csv(folder / name, rows)
    return prepare(settings_for(folder / "work", columns, path=path, **data)).dataset


def numbered_rows(count):
    """Each row can be told by its weight."""
    return [{"y": int(n % 4 == 0), "a": f"v{n % 7}", "n": n} for n in range(1, count + 1)]


NUMBERED = SIMPLE | {"n": "weight"}
ALL_TRAIN = {"valid_fraction": 0, "test_fraction": 0}


def read_split(dataset, split):
    tables = [pq.read_table(pa.BufferReader(file.read_bytes())) for file in dataset.files(split)]
    return pa.concat_tables(tables).to_pydict() if tables else {}


def contents(dataset):
    return {split: read_split(dataset, split) for split in SPLITS}


def read_vocabulary(dataset, name):
    """[(value, count)] by id, from 2."""
    file = dataset.folder / "encoding" / dataset.encoding.vocabularies[name].file
    table = pq.read_table(pa.BufferReader(file.read_bytes())).to_pydict()
    assert table["value"][:2] == [None, None]
    return list(zip(table["value"], table["count"], strict=True))[2:]


def stored_files(dataset):
    entries = dataset.folder.entries(recursive=True)
    start = len(dataset.folder.uri)
    return {file.uri[start:]: file.read_bytes() for file, info in entries if info.is_file}
