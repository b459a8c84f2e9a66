"""The peer of `benchmarks.preparation`: Criteo rows prepared in memory, with Polars alone.

It buckets the counts, keeps the values seen 10 times in the first 80% of the rows, and writes 39
columns of ids. It scales no dense inputs. Prints its seconds, imports left out.
"""

import sys
import tempfile
import time

import polars as pl

COUNTS = [f"I{number}" for number in range(1, 14)]
CATEGORIES = [f"C{number}" for number in range(1, 27)]
MIN_COUNT = 10


def bucketed(name: str) -> pl.Expr:
    count = pl.col(name)
    return pl.when(count <= 2).then(count).otherwise((count.log() ** 2).cast(pl.Int64))


def vocabulary(training: pl.LazyFrame, name: str) -> pl.LazyFrame:
    frequent = training.group_by(name).agg(seen=pl.len()).filter(pl.col("seen") >= MIN_COUNT)
    ranked = frequent.drop_nulls().sort(["seen", name], descending=[True, False])
    return ranked.with_row_index("id", offset=2)


def prepare(raw: str, out: str) -> None:
    types = {"label": pl.Int8} | dict.fromkeys(COUNTS, pl.Int64)
    types |= dict.fromkeys(CATEGORIES, pl.String)
    rows = pl.read_csv(raw, has_header=False, separator="\t", quote_char=None, schema=types)
    rows = rows.with_columns(map(bucketed, COUNTS))
    training, fields = rows[: len(rows) * 8 // 10].lazy(), COUNTS + CATEGORIES
    vocabularies = pl.collect_all([vocabulary(training, name) for name in fields])
    ids = [
        pl.col(name).replace_strict(known[name], known["id"], default=1, return_dtype=pl.Int32)
        for name, known in zip(fields, vocabularies, strict=True)
    ]
    rows.with_columns(ids).write_parquet(out, compression="lz4")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        prepare(sys.argv[1], f"{folder}/rows.parquet")
        print(time.perf_counter() - start)
