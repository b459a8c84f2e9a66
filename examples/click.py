"""From a table to a click model: draft a config, train, explain, and score new rows."""

import numpy as np
import polars as pl

import crossfield

random = np.random.default_rng(0)  # synthetic rows, in which only the shop and the price matter
shop, colour, price = (
    random.integers(8, size=4000),
    random.integers(5, size=4000),
    random.normal(size=4000),
)
clicked = random.logistic(size=4000) < 2 * (shop % 2) - 1 - price
rows = pl.DataFrame({"shop": shop, "colour": colour, "price": price, "clicked": clicked})

print(crossfield.init(rows, "clicked", "clicks.yaml"))
result = crossfield.train("clicks.yaml", {"model.name": "fm", "train.epochs": 5})
print(result)
print(crossfield.explain(result["run"], rows[-400:]))
print(crossfield.load(result["run"]).predict([{"shop": 3, "colour": 1, "price": -0.5}]))
