"""The peer of `benchmarks.predict`: DeepCTR-Torch, with pandas for the encoding.

deepctr_predict.py fit ROWS MODEL          vocabularies and (untrained) weights
deepctr_predict.py predict ROWS MODEL OUT
"""

import sys

import pandas as pd
import torch
from harness import read_buckets
from run_deepctr import MODELS, SparseFeat
from sizes import BATCH, DIM, MIN_COUNT, SIZES, splits


def read(path: str) -> pd.DataFrame:
    return read_buckets(path).drop(columns="label")


def build(vocabularies: dict[str, pd.Index]) -> torch.nn.Module:
    fields = [SparseFeat(name, len(values) + 1, DIM) for name, values in vocabularies.items()]
    return MODELS["deepfm"](fields, SIZES["deepfm"])


def fit(rows: str, model: str) -> None:
    vocabularies = {}
    frame = read(rows)
    for name, column in frame[splits(len(frame))["train"]].items():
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
