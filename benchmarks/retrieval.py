"""Retrieval with each model's defaults. LOG has the columns user, item and position.

python -m benchmarks.retrieval accuracy LOG --set model.name=sasrec
python -m benchmarks.retrieval race LOG    to the best validation score of torch-rechub's SASRec
python -m benchmarks.retrieval index       on synthetic vectors, beside exact search
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np

from benchmarks.processes import parse_with_peers, run_peer
from crossfield.jobs.environment import prepare_environment
from crossfield.jobs.training.job import train
from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.events import Evaluated
from crossfield.pipeline.serving.item_index import TOP, ItemIndex


def fit(options: argparse.Namespace, scratch: str, *overrides: str) -> tuple[dict, list]:
    """The result, and each validation's metrics with the seconds since the job began."""
    columns = {"user": "user", "item": "item", "position": "time"}
    data = {"path": str(options.log.resolve()), "split": "leave_one_out", "columns": columns}
    config = {"workdir": scratch, "data": data, "tracking": {"enabled": False}}
    started, curve = time.perf_counter(), []

    def note(event: object) -> None:
        if isinstance(event, Evaluated) and event.split == "valid":
            curve.append({"seconds": round(time.perf_counter() - started), **event.metrics})
            print(curve[-1], file=sys.stderr)

    settings = load_settings(config, ["model.name=sasrec", *overrides, *options.set])
    return train(settings, note), curve


def accuracy(options: argparse.Namespace, scratch: str) -> dict:
    result, _ = fit(options, scratch)
    return {key: result[key] for key in ("valid", "test", "seconds")}


def race(options: argparse.Namespace, scratch: str) -> dict:
    """Crossfield's seconds include its preparation and validation. The peer's do not."""
    peer = run_peer(options, "sasrec", options.log, options.peer_length)["printed"]
    _, curve = fit(options, scratch, "train.precision=fp32", "train.epochs=3")
    ours = next((point for point in curve if point["ndcg_at_10"] >= peer["ndcg"]), None)
    return {"torch-rechub": peer, "crossfield": ours}


def index(options: argparse.Namespace, scratch: str) -> dict:
    """Vectors of width 64 that vary mostly along a few directions, around 1,000 centres."""
    random = np.random.default_rng(0)
    spread = 1 / np.sqrt(np.arange(1, 65, dtype=np.float32))
    centres = random.standard_normal((1000, 64), np.float32)
    items, sample, queries = (
        spread * (random.choice(centres, n) + random.standard_normal((n, 64), np.float32))
        for n in (options.items, 1000, 1000)
    )
    started = time.perf_counter()
    built, _ = ItemIndex.build(items, sample)
    result: dict = {"build_s": round(time.perf_counter() - started)}

    def exact(asked: np.ndarray, top: int) -> tuple:
        return faiss.knn(asked, items, top, faiss.METRIC_INNER_PRODUCT)

    for batch, count in ((1, 100), (1000, 1000)):
        found = {}
        for name, search in {"exact": exact, "index": built.search}.items():
            started = time.perf_counter()
            parts = [search(queries[at : at + batch], TOP)[1] for at in range(0, count, batch)]
            milliseconds = 1000 * (time.perf_counter() - started) / count
            result[f"{name}, {batch} at a time, ms a query"] = round(milliseconds, 3)
            found[name] = np.concatenate(parts)
    recall = (found["exact"][:, :, None] == found["index"][:, None]).any(2).mean()
    return result | {"recall": round(recall, 3)}


def main() -> None:
    parts = {"accuracy": accuracy, "race": race, "index": index}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=parts)
    parser.add_argument("log", type=Path, nargs="?")
    parser.add_argument("--set", nargs="+", default=[], help="as in model.name=hstu")
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--peer-length", type=int, default=20, help="of the histories it reads")
    options = parse_with_peers(parser) if "race" in sys.argv else parser.parse_args()
    prepare_environment()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(parts[options.what](options, scratch), indent=1))


if __name__ == "__main__":
    main()
