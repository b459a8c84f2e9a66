"""Retraining each day from the day before, on clicks and purchases together."""

import numpy as np
import polars as pl

import crossfield


def synthetic_day(day):
    random = np.random.default_rng(day)
    item = 5 * day + random.integers(40, size=3000)
    clicked = random.random(3000) < 0.2 + 0.5 * (item % 2)
    bought = clicked & (random.random(3000) < 0.1 + 0.2 * (item % 3))
    return pl.DataFrame({"item": item, "clicked": clicked, "bought": bought})


columns = {
    "item": "categorical",
    "clicked": "label",
    "bought": {"role": "label", "given": "clicked"},
}
config = {
    "data": {"columns": columns, "expire_after": 7},
    "model": {"name": "mmoe"},
    "train": {"epochs": 3, "batch_size": 256, "final_pass": True},
}
result = crossfield.train(config, {"data.path": synthetic_day(0)})
earlier = {"train.init_from": result["run"], "data.vocabulary_from": result["run"]}
result = crossfield.train(config, {"data.path": synthetic_day(1)}, earlier)
print(result)
print(crossfield.evaluate(result["run"], synthetic_day(2)))
