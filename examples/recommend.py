"""From a log of who took what, and when, to recommendations for users and for strangers."""

import polars as pl

import crossfield

# Synthetic: everyone watches some episodes in order.
events = [(user, f"episode {user % 40 + day}", day) for user in range(300) for day in range(8)]
log = pl.DataFrame(events, ["user", "item", "day"], orient="row")

columns = {"user": "user", "item": "item", "day": "time"}
config = {"data": {"path": log, "columns": columns, "split": "leave_one_out"}}
result = crossfield.train(
    config,
    {"model": {"name": "sasrec", "max_length": 8}, "train": {"epochs": 4, "batch_size": 128}},
)
print(result)

model = crossfield.load(result["run"])
print(model.recommend(history=["episode 3", "episode 4"], top=3))
print(model.similar("episode 4", top=3))
