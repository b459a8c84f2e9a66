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
    FIRST_ID,
    UNSEEN_ID,
    EncodedField,
    EncodedSequence,
    Encoding,
    Scaler,
    Vocabulary,
    targets_of,
)
from crossfield.pipeline.data.numbers import fit_scaler, fit_vector_scaler
from crossfield.pipeline.data.prepare.counts import NO_COUNTS, Counts
from crossfield.pipeline.data.prepare.earlier import Earlier
from crossfield.pipeline.data.prepare.scratch import Steps, read_batch
from crossfield.pipeline.data.values import ValueTable, stable_hash
from crossfield.pipeline.storage import Location

MOST_IDS = 2**31 - 1  # ids are int32
_SEQUENCE_KEYS = {"of", "max_length", "by", "where"}


def fit_encoding(
    steps: Steps, data: DataSettings, counted: Counts, earlier: Earlier | None, out: Location
) -> Encoding:
    """Writes the vocabularies into `out`. An earlier encoding's ids and scalers are kept."""
    choose = partial(_write_vocabulary, data, [*counted.partitions], earlier, out)
    stored = steps.run("Choosing values", choose, data.counted, unit="features")
    vocabularies = {name: Vocabulary(**v) for name, v in zip(data.counted, stored, strict=True)}
    for name in data.fields.values():
        if size := data.columns[name].hash_size:
            vocabularies[name] = Vocabulary(size=size, file=None, digest=f"hashed into {size}")
    scaled, kept = data.named("dense", "vector"), earlier.encoding.scalers if earlier else {}
    samples = [counted.samples] if {*scaled} - {*kept} else []
    fitted = steps.run("Fitting scalers", partial(_fit_scalers, data), samples)
    scalers = {name: Scaler(**scaler) for result in fitted for name, scaler in result.items()}
    return describe(data, vocabularies, {name: (scalers | kept)[name] for name in scaled})


def copy_encoding(data: DataSettings, earlier: Earlier, out: Location) -> Encoding:
    """The earlier encoding, frozen."""
    stored = earlier.encoding
    vocabularies = {name: stored.vocabularies[name] for name in data.fields.values()}
    for file in filter(None, (vocabulary.file for vocabulary in vocabularies.values())):
        (out / file).write_bytes((earlier.folder / file).read_bytes())
    scalers = {name: stored.scalers[name] for name in data.named("dense", "vector")}
    return describe(data, vocabularies, scalers)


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
    """Old values keep their ids. New ones, the most frequent first and ties by text, take the ids
    of expired values, and then follow."""
    before = earlier.encoding.vocabularies.get(name) if earlier else None
    old = (
        earlier.vocabulary(name)["value"]
        if earlier and before
        else NO_COUNTS["value"].clear(FIRST_ID)
    )
    old_ids, old_counts = ValueTable(old), np.zeros(len(old), np.int64)
    idle = np.full(len(old), data.expire_after or 0)  # the counts have forgotten expired values
    min_count, max_size = data.limits(name)
    most, new = max_size or MOST_IDS, NO_COUNTS.with_columns(trained="count", idle="count")
    for file in partitions:
        counts = pl.DataFrame(read_batch(file, index))
        if "idle" not in counts:
            counts = counts.with_columns(trained="count", idle=pl.lit(0, pl.Int64))
        is_new = counts["count"].to_numpy() >= min_count
        if before:
            ids = old_ids.find(counts["value"])
            old_counts[ids], idle[ids] = counts["count"].to_numpy(), counts["idle"].to_numpy()
            is_new &= ids == UNSEEN_ID
        new = pl.concat([new, counts.filter(is_new).select(new.columns)])
        if len(new) > 2 * most:
            new = new.top_k(most, by=["count", "value"], reverse=[False, True])
    old_counts[:FIRST_ID] = idle[:FIRST_ID] = 0
    expired = np.flatnonzero(idle >= (data.expire_after or np.inf))
    new = new.sort("count", "value", descending=[True, False]).head(most - len(old) + len(expired))
    kept = pl.DataFrame({"value": old, "count": old_counts}).with_columns(trained=1, idle=idle)
    vocabulary, rows = pl.concat([kept.cast(new.schema), new]), np.arange(len(old) + len(new))
    if reused := min(len(expired), len(new)):
        rows[expired[:reused]] = rows[len(old) : len(old) + reused]
        vocabulary = vocabulary[np.delete(rows, slice(len(old), len(old) + reused))]
    untrained = [(pl.col("trained") == 0).alias("untrained")] * bool(data.count_held_out)
    vocabulary = vocabulary.select(
        "value", "count", *["idle"] * bool(data.expire_after), *untrained
    )
    file_name = f"vocabularies/{index}.parquet"
    write_table(vocabulary.to_arrow(), out / file_name, use_dictionary=False)
    digest = hashlib.sha256(stable_hash(vocabulary["value"]).data).hexdigest()[:16]
    stored = Vocabulary(size=len(vocabulary), file=file_name, digest=digest)
    if before:
        stored.first_size = before.first_size or (
            before.size if stored.size > before.size else None
        )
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
