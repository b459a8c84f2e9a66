"""The peer of `benchmarks.predict`: DeepCTR-Torch, with pandas for the encoding.

deepctr_predict.py fit ROWS MODEL          vocabularies and (untrained) weights
deepctr_predict.py predict ROWS MODEL OUT
"""

import sys
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

with patch("threading.Thread.start"):  # on import, it starts a thread that asks PyPI for news
    from deepctr_torch.inputs import SparseFeat
    from deepctr_torch.models import DeepFM

COUNTS, CATEGORIES = [f"I{i}" for i in range(1, 14)], [f"C{i}" for i in range(1, 27)]
MIN_COUNT, BATCH = 10, 4096


def read(path: str) -> pd.DataFrame:
    names, types = ["label", *COUNTS, *CATEGORIES], dict.fromkeys(CATEGORIES, "category")
    frame = pd.read_csv(path, sep="\t", names=names, dtype=types).drop(columns="label")
    for name in COUNTS:
        counts = frame[name]
        frame[name] = counts.mask(counts > 2, np.floor(np.log(counts.clip(lower=1)) ** 2))
    return frame


def build(vocabularies: dict[str, pd.Index]) -> DeepFM:
    fields = [SparseFeat(name, len(values) + 1, 16) for name, values in vocabularies.items()]
    return DeepFM(fields, fields, dnn_hidden_units=(400, 400, 400))


def fit(rows: str, model: str) -> None:
    vocabularies = {}
    frame = read(rows)
    for name, column in frame.head(int(0.8 * len(frame))).items():
        counts = column.value_counts()
        vocabularies[name] = pd.Index(counts.index[counts >= MIN_COUNT].to_numpy())
    torch.save((vocabularies, build(vocabularies).state_dict()), model)


def predict(rows: str, model: str, out: str) -> None:
    vocabularies, state = torch.load(model, weights_only=False)
    network = build(vocabularies)
    network.load_state_dict(state)
    ids = {name: vocabularies[name].get_indexer(column) + 1 for name, column in read(rows).items()}
    pd.DataFrame({"score": network.predict(ids, BATCH).ravel()}).to_csv(out, index=False)


if __name__ == "__main__":
    {"fit": fit, "predict": predict}[sys.argv[1]](*sys.argv[2:])
