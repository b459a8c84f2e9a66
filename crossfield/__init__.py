"""Crossfield's Python API.

model = crossfield.load(crossfield.train("criteo", "data.path=day_0.gz")["run"])
scores = model.predict(table)
"""

from crossfield.jobs.api import Predictor, compare, evaluate, explain, export, init, load, train
from crossfield.jobs.environment import prepare_environment
from crossfield.pipeline.errors import UserError

prepare_environment()

__all__ = [
    "Predictor",
    "UserError",
    "compare",
    "evaluate",
    "explain",
    "export",
    "init",
    "load",
    "train",
]
