"""Training rows/s of each click model, beside the fastest library that has it, at equal sizes.

Crossfield trains one epoch from Parquet, with its L2. The peers train for a few seconds through
their own loaders, in fp32, with the same vocabularies.
A model that no peer has keeps its default sizes.
Crossfield's wide_deep, dcn and dcn_v2 also read the 13 counts as numbers, a little more work.
"""

import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.common import data_parser, raw_rows
from benchmarks.peers.sizes import BATCH, MIN_COUNT, SECOND_LABEL, SIZES
from benchmarks.processes import parse_with_peers, run_peer
from crossfield.jobs.environment import prepare_environment
from crossfield.jobs.training.job import train
from crossfield.models.registry import MODELS
from crossfield.pipeline.config.load import load_settings, load_values
from crossfield.pipeline.config.model import model_class

ONE_LABEL = [name for name in MODELS if model_class(name).__module__.split(".")[2] == "click"]
CLICK_MODELS = [*ONE_LABEL, "mmoe"]
PRECISIONS = {"fp32": "train.precision=fp32", "default": "train.precision=auto"}
PRETRAINING = {"fnn": "fm", "snn": "sampled"}  # not timed, so cut short


def rows_per_s(name: str, data: Path, workdir: str, overrides: list[str]) -> int:
    stages = {PRETRAINING[name]: {"max_steps": 1}} if name in PRETRAINING else {}
    unused = {"valid_fraction": 0, "test_fraction": 0.2}  # the rows that the peers leave too
    config = {
        "workdir": workdir,
        "data": load_values("criteo")["data"]
        | unused
        | {"path": str(data), "min_count": MIN_COUNT},
        "model": {"name": name, **SIZES.get(name, {})},
        "train": {"epochs": 1, "batch_size": BATCH, "device": "cpu", "stages": stages},
        "tracking": {"enabled": False},
    }
    if model_class(name).several_targets:
        config["data"]["columns"][SECOND_LABEL] = {"role": "label", "threshold": 5}
    return train(load_settings(config, overrides), test=False)["train_rows_per_s"]


def main() -> None:
    parser = data_parser(__doc__, rows=500_000)
    parser.add_argument("--models", nargs="+", choices=CLICK_MODELS, default=list(SIZES))
    parser.add_argument("--all", action="store_true", help="also the models that no peer has")
    parser.add_argument("--set", nargs="+", default=[], help="as in train.compile=true")
    parser.set_defaults(repeats=1)
    options = parse_with_peers(parser)
    names = CLICK_MODELS if options.all else options.models
    prepare_environment()

    rates: dict[str, dict[str, list]] = {name: {} for name in names}
    with tempfile.TemporaryDirectory() as folder:
        data = raw_rows(options, Path(folder))
        rows_per_s("lr", data, folder, ["train.max_steps=1"])  # prepares, and ends lazy imports
        for _ in range(options.repeats):
            for name in names:
                for way, precision in PRECISIONS.items():
                    rate = rows_per_s(name, data, folder, [precision, *options.set])
                    rates[name].setdefault(way, []).append(rate)
            for peer in options.peers:
                for name, rate in run_peer(options, peer, "models", data, *names)[
                    "printed"
                ].items():
                    rates[name].setdefault(peer, []).append(rate)

    result = {}
    for name, by_library in rates.items():
        result[name] = {key: statistics.median_low(rate) for key, rate in by_library.items()}
        if theirs := [rate for key, rate in result[name].items() if key not in PRECISIONS]:
            result[name]["times_the_fastest_peer"] = {
                way: round(result[name][way] / max(theirs), 2) for way in PRECISIONS
            }
    print(json.dumps({"synthetic": not options.data, "rows_per_s": result}, indent=1))


if __name__ == "__main__":
    main()
