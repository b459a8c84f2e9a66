"""Synthetic click rows in Criteo's raw form, with a label that can be learnt.

Categories follow a Zipf law. The label depends on single values, on pairs of them and on counts,
by a rule that no seed changes: files of different seeds are like days of one log.
"""

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.pipeline.storage import Location

# Distinct values of C1 to C26 in Criteo's Kaggle log.
KAGGLE_CARDINALITIES = (
    1460, 583, 10_131_227, 2_202_608, 305, 24, 12_517, 633, 3, 93_145, 5683, 8_351_593, 3194,
    27, 14_992, 5_461_306, 10, 5652, 2173, 4, 7_046_547, 18, 15, 286_181, 105, 142_572,
)  # fmt: skip
SMALL_CARDINALITY = 2000
UNIQUE_COLUMN = 2  # C3

_ZIPF_EXPONENT = 1.1
_CHUNK_ROWS = 1 << 16
_EFFECTS = {0: 0.5, 1: 0.4, 5: 0.7, 8: 0.6, 13: 0.5, 16: 0.7, 19: 0.5, 22: 0.5}
_PAIRS = ((5, 16), (8, 22), (13, 19), (21, 24))
_MISSING_CATEGORIES = {3: 0.03, 11: 0.03, 18: 0.44, 20: 0.03, 23: 0.03, 25: 0.44}
_MISSING_COUNTS = (0.45, 0, 0.21, 0.22, 0.03, 0.22, 0.04, 0, 0.04, 0.45, 0.04, 0.77, 0.22)
_LOG_COUNTS = (0.5, 1.5, 1.8, 1.5, 7.0, 3.2, 1.4, 2.0, 3.5, 0.0, 0.5, 0.0, 1.5)  # their medians
_HEX = np.array([f"{i:04x}" for i in range(1 << 16)], dtype="S4").view(np.uint32)
_COMPRESSIONS = {"gz": "gzip", "zst": "zstd"}


def write_criteo(
    out: Location, rows: int, seed: int = 0, kaggle: bool = False, unique_column: bool = False
) -> None:
    """Compressed if `out` ends in .gz or .zst. The file appears only when it is whole."""
    compression = _COMPRESSIONS.get(out.name.rpartition(".")[2])
    with (
        out.replacing() as stored,
        pa.CompressedOutputStream(stored, compression) if compression else stored as stream,
    ):
        for start in range(0, rows, _CHUNK_ROWS):
            numbers = np.arange(start, min(rows, start + _CHUNK_ROWS), dtype=np.uint32)
            frame = _chunk(numbers, seed, kaggle, unique_column)
            frame.write_csv(stream, separator="\t", include_header=False, quote_style="never")


def _chunk(numbers: np.ndarray, seed: int, kaggle: bool, unique_column: bool) -> pl.DataFrame:
    random, rows = np.random.default_rng([seed, numbers[0]]), len(numbers)
    sizes = [size if kaggle else min(size, SMALL_CARDINALITY) for size in KAGGLE_CARDINALITIES]
    values = [_scramble(_zipf(random, size, rows), column) for column, size in enumerate(sizes)]
    if unique_column:
        values[UNIQUE_COLUMN] = _scramble(numbers, len(sizes) + seed)
    noise = random.standard_normal((len(_LOG_COUNTS), rows), dtype=np.float32)
    counts = np.exp(1.2 * noise + np.array(_LOG_COUNTS, np.float32)[:, None]).astype(np.int32)

    logits = -0.8 + 0.5 * noise[1] - 0.5 * noise[7]
    logits += sum(size * _trait(values[column], 0) for column, size in _EFFECTS.items())
    logits += sum(0.5 * _trait(values[a], 8) * _trait(values[b], 8) for a, b in _PAIRS)
    labels = (random.logistic(size=rows) < logits).astype(np.int8)

    def missing(share: float) -> np.ndarray | None:
        return random.random(rows, dtype=np.float32) < share if share else None

    columns = [pa.array(labels)]
    columns += [pa.array(c, mask=missing(s)) for c, s in zip(counts, _MISSING_COUNTS, strict=True)]
    columns += [_hex(v, missing(_MISSING_CATEGORIES.get(i, 0))) for i, v in enumerate(values)]
    return pl.DataFrame({str(i): column for i, column in enumerate(columns)})


def _zipf(random: np.random.Generator, size: int, rows: int) -> np.ndarray:
    """Ranks from 1 to `size`, by inverting the distribution of the continuous law."""
    power = 1 - _ZIPF_EXPONENT
    ranks = (1 + random.random(rows) * ((size + 1) ** power - 1)) ** (1 / power)
    return ranks.astype(np.uint32)


def _scramble(numbers: np.ndarray, salt: int) -> np.ndarray:
    """One-to-one on 32 bits."""
    bits = numbers + np.uint32((salt + 1) * 0x9E3779B9 % 2**32)
    for factor in (0x85EBCA6B, 0xC2B2AE35):
        bits ^= bits >> 15
        bits *= np.uint32(factor)
    return bits ^ (bits >> 16)


def _trait(values: np.ndarray, shift: int) -> np.ndarray:
    """A number of about unit variance for each value."""
    return ((values >> shift & 255).astype(np.float32) - 127.5) / 74


def _hex(values: np.ndarray, missing: np.ndarray | None) -> pa.Array:
    """Built as Arrow's string views, which hold so short a text inline, as Polars wants it."""
    views = np.zeros((len(values), 4), np.uint32)
    views[:, 0], views[:, 1], views[:, 2] = 8, _HEX[values >> 16], _HEX[values & 0xFFFF]
    present = None if missing is None else pa.py_buffer(np.packbits(~missing, bitorder="little"))
    return pa.Array.from_buffers(pa.string_view(), len(values), [present, pa.py_buffer(views)])
