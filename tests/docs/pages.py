"""The manual's pages, their examples, and the small synthetic files that those name."""

import gzip
import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl

from crossfield.pipeline.data.synth import write_criteo
from crossfield.pipeline.storage import Location
from tests.user_item.logs import tastes, write

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ROWS = 300


def blocks(page):
    """(language, text), in order."""
    return FENCE.findall(page.read_text())


def prose(page):
    return FENCE.sub("", page.read_text())


def commands(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines())
    return [words for words in lines if words]


def write_inputs(folder):
    write_criteo(Location.of(folder / "train.txt"), ROWS, 0, False, False)
    text = (folder / "train.txt").read_bytes()
    for name in ("clicks.tsv", "labelled.tsv"):
        (folder / name).write_bytes(text)
    for name in ("rows.tsv.gz", "day_0.gz"):
        (folder / name).write_bytes(gzip.compress(text))
    write_criteo(Location.of(folder / "day_1.gz"), ROWS, 1, False, False)

    names = ["label", *(f"I{i}" for i in range(1, 14)), *(f"C{i}" for i in range(1, 27))]
    log = pl.read_csv(text, separator="\t", has_header=False, new_columns=names, infer_schema=False)
    log = log.with_row_index("request_id").with_columns(user="C1")
    log.write_parquet(folder / "logs/day_1.parquet", mkdir=True)

    user, item, price = np.random.default_rng(0).integers(9, size=(3, ROWS))
    table = pl.DataFrame({"user": user, "item": item, "price": price / 4, "clicked": user > item})
    table.write_csv(folder / "clicks.csv")
    for name in ("new.csv", "new_rows.csv"):
        table.drop("clicked").write_csv(folder / name)
    table.with_row_index("when").select(
        "when",
        "clicked",
        user_id="user",
        video_id="item",
        author_id=pl.col("item") % 3,
        bought=pl.col("clicked") & (pl.col("price") > 1),
        seconds=pl.col("price") ** 3,
    ).write_csv(folder / "impressions.csv")

    ratings = [(user[1:], item[1:], *rest) for user, item, *rest in tastes()]
    (folder / "ml-1m").mkdir()
    write(folder / "ml-1m/ratings.dat", ratings, "::")
    held_out = {row[0]: row for row in ratings}.values()
    for name, rows in {
        "ml-1m/ratings.tsv.gz": ratings,
        "ml-1m.train.rating.gz": [row for row in ratings if row not in held_out],
        "ml-1m.test.rating.gz": held_out,
        "ml-1m.test.negative.gz": [(f"({user},{item})", 1, 2, 3) for user, item, *_ in held_out],
    }.items():
        file = write(folder / name, rows)
        file.write_bytes(gzip.compress(file.read_bytes()))
    write(folder / "pairs.csv", [("user", "item"), (42, 1), (43, 2)], ",")
    header = ("customer", "sku", "stars", "ordered_at", "product_name")
    write(folder / "orders.csv", [header, *((*row, f"Item {row[1]}") for row in ratings)], ",")
    products = [(sku, sku % 2, f"{sku % 2} {sku / 40}") for sku in range(40)]
    write(folder / "products.csv", [("sku", "brand", "title_vector"), *products], ",")
