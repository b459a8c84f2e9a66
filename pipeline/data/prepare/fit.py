"""Step 4: from counts and samples to vocabularies and scalers."""

import hashlib
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.data.arrays import to_numpy
from crossfield.pipeline.data.checked import write_table
from crossfield.pipeline.data.manifest import (
    UNSEEN_ID,
    EncodedField,
    EncodedSequence,
    Encoding,
    Scaler,
    Vocabulary,
    targets_of,
)
from crossfield.pipeline.data.numbers import fit_scaler, fit_vector_scaler
from crossfield.pipeline.data.prepare.counts import NO_COUNTS, Counted
from crossfield.pipeline.data.prepare.earlier import Earlier
from crossfield.pipeline.data.prepare.scratch import Steps, read_batch
from crossfield.pipeline.data.values import ValueTable, stable_hash
from crossfield.pipeline.storage import Location

MOST_IDS = 2**31 - 1  # ids are int32
_SEQUENCE_KEYS = {"of", "max_length", "by", "where"}


def fit_encoding(
    steps: Steps, data: DataSettings, counted: Counted, earlier: Earlier | None, out: Location
) -> Encoding:
    """Writes the vocabularies into `out`. An earlier encoding's ids and scalers are kept."""
    choose = partial(_write_vocabulary, data, [*counted.partitions], earlier, out)
    stored = steps.run("Choosing values", choose, data.counted, unit="features")
    vocabularies = {name: Vocabulary(**v) for name, v in zip(data.counted, stored, strict=True)}
    for name in data.fields.values():
        if size := data.columns[name].hash_size:
            vocabularies[name] = Vocabulary(size=size, file=None, digest=f"hashed into {size}")
    if earlier:
        return describe(data, vocabularies, earlier.encoding.scalers)
    samples = [counted.samples] if data.named("dense", "vector") else []
    fitted = steps.run("Fitting scalers", partial(_fit_scalers, data), samples)
    scalers = {name: Scaler(**scaler) for result in fitted for name, scaler in result.items()}
    return describe(data, vocabularies, scalers)


def copy_encoding(data: DataSettings, earlier: Earlier, out: Location) -> Encoding:
    """The earlier encoding, frozen."""
    (earlier.folder / "vocabularies").copy_to(out / "vocabularies")
    return describe(data, earlier.encoding.vocabularies, earlier.encoding.scalers)


def describe(
    data: DataSettings, vocabularies: dict[str, Vocabulary], scalers: dict[str, Scaler]
) -> Encoding:
    fields = [
        EncodedField(
            name=name,
            size=vocabularies[vocabulary].size,
            vocabulary=vocabulary,
            pooling=data.columns[name].pooling if name in data.named("multi_hot") else "one",
        )
        for name, vocabulary in data.fields.items()
    ]
    return Encoding(
        raw=Schema(**{key: getattr(data, key) for key in Schema.model_fields}),
        fields=fields,
        dense=data.named("dense"),
        sequences=[
            EncodedSequence(name=name, **data.columns[name].model_dump(include=_SEQUENCE_KEYS))
            for name in data.sequences
        ],
        vectors={name: data.columns[name].length or 0 for name in data.named("vector")},
        targets=targets_of(data),
        negative_rate=data.negative_rate,
        vocabularies=vocabularies,
        scalers=scalers,
    )


def _write_vocabulary(
    data: DataSettings,
    partitions: list[Location],
    earlier: Earlier | None,
    out: Location,
    index: int,
    name: str,
) -> dict[str, Any]:
    """Old values keep their ids. New ones follow, the most frequent first, and ties by text."""
    old = earlier.vocabulary(name)["value"] if earlier else NO_COUNTS["value"].clear(UNSEEN_ID + 1)
    old_ids, old_counts = ValueTable(old), np.zeros(len(old), np.int64)
    min_count, max_size = data.limits(name)
    room, new = (max_size or MOST_IDS) - len(old), NO_COUNTS
    for file in partitions:
        counts = pl.DataFrame(read_batch(file, index))
        is_new = counts["count"].to_numpy() >= min_count
        if earlier:
            ids = old_ids.find(counts["value"])
            old_counts[ids] = np.where(ids == UNSEEN_ID, 0, counts["count"].to_numpy())
            is_new &= ids == UNSEEN_ID
        new = pl.concat([new, counts.filter(is_new)])
        if len(new) > 2 * room:
            new = new.top_k(room, by=["count", "value"], reverse=[False, True])
    new = new.sort("count", "value", descending=[True, False]).head(room)
    vocabulary = pl.concat([pl.DataFrame({"value": old, "count": old_counts}), new])

    file_name = f"vocabularies/{index}.parquet"
    write_table(vocabulary.to_arrow(), out / file_name, use_dictionary=False)
    digest = hashlib.sha256(stable_hash(vocabulary["value"]).data).hexdigest()[:16]
    stored = Vocabulary(size=len(vocabulary), file=file_name, digest=digest)
    if earlier:
        before = earlier.encoding.vocabularies[name]
        stored.lineage = before.lineage + [before.digest] * (before.digest != digest)
    return stored.model_dump()


def _fit_scalers(data: DataSettings, _: int, files: list[Location]) -> dict[str, Any]:
    samples = [read_batch(file) for file in files]
    return {
        name: (fit_vector_scaler if name in data.named("vector") else fit_scaler)(
            data.columns[name].scale, np.concatenate([to_numpy(sample[name]) for sample in samples])
        ).model_dump()
        for name in data.named("dense", "vector")
    }
