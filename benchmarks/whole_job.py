"""Raw rows to DeepFM's test AUC, as whole processes: `crossfield train` beside three libraries.

Every run starts from the raw file and an empty folder, with MLflow on for Crossfield. All compute
in fp32, but for one last run at Crossfield's default precision. Its cold run has no compiled
kernels yet; the peers compile nothing, so their one figure stands for both. A peer that runs out
of memory is compared again on the first half of the rows.
"""

import argparse
import json
import statistics
import tempfile
from itertools import islice
from pathlib import Path

import pyarrow as pa

from benchmarks.common import CROSSFIELD, DEEPFM, data_parser, raw_rows
from benchmarks.peers.sizes import COLUMNS, splits
from benchmarks.processes import measure, parse_with_peers, run_peer


def crossfield_job(data: Path, caches: Path, precision: str = "fp32") -> dict:
    kernels = {name: str(caches / name) for name in ("NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")}
    with tempfile.TemporaryDirectory() as workdir:
        settings = [f"data.path={data}", f"workdir={workdir}", "train.device=cpu", *DEEPFM]
        settings.append(f"train.precision={precision}")
        run = measure([CROSSFIELD, "train", "criteo", *settings, "--json"], kernels)
    printed = run.pop("printed")
    return run | {key: printed["test"][key] for key in ("auc", "logloss")}


def peer_job(options: argparse.Namespace, peer: str, data: Path, rows: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        if peer == "fuxictr":  # not timed
            with data.open() as lines:
                for name, part in splits(rows).items():
                    with Path(folder, f"{name}.csv").open("w") as file:
                        print(*COLUMNS, sep="\t", file=file)
                        file.writelines(islice(lines, part.stop - part.start))
        run = run_peer(options, peer, "job", data, folder, memory_gb=options.memory_gb)
    metrics = run.pop("printed", {})
    return run | metrics


def median_run(runs: list[dict]) -> dict:
    seconds = statistics.median_low(run["seconds"] for run in runs)
    return next(run for run in runs if run["seconds"] == seconds)


def compare(options: argparse.Namespace, peers: list[str], data: Path, scratch: Path) -> list[dict]:
    with data.open("rb") as lines:
        rows = sum(1 for _ in lines)
    caches, ours = scratch / "caches", {}
    if not caches.exists():
        caches.mkdir()
        ours["cold"] = crossfield_job(data, caches)
    warm, runs = [], {peer: [] for peer in peers}
    for _ in range(options.repeats):  # in turns, so that all meet the same machine
        warm.append(crossfield_job(data, caches))
        for peer in peers:
            runs[peer].append(peer_job(options, peer, data, rows))
    ours["warm"] = median_run(warm)
    crossfield_job(data, caches, "auto")  # which has kernels of its own to compile
    ours["warm, default precision"] = crossfield_job(data, caches, "auto")
    theirs = {peer: median_run(runs[peer]) for peer in peers}
    result = {"rows": rows, "synthetic": not options.data, "crossfield": ours, "peers": theirs}

    starved = [peer for peer in peers if theirs[peer].get("out_of_memory")]
    if finished := [theirs[peer]["seconds"] for peer in peers if peer not in starved]:
        result["times_the_fastest_peer"] = {
            cache: round(min(finished) / run["seconds"], 2) for cache, run in ours.items()
        }
    if not starved or data.name == "half.tsv":
        return [result]
    with data.open() as lines, (scratch / "half.tsv").open("w") as half:
        half.writelines(islice(lines, rows // 2))
    return [result, *compare(options, starved, scratch / "half.tsv", scratch)]


def main() -> None:
    parser = data_parser(__doc__, rows=4_000_000)
    parser.add_argument("--memory-gb", type=float, default=18, help="at which a peer is stopped")
    parser.set_defaults(repeats=1)
    options = parse_with_peers(parser)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        data = raw_rows(options, scratch)
        if data.suffix == ".gz":  # all get the same plain file
            (scratch / "plain.tsv").write_bytes(pa.input_stream(data).read())
            data = scratch / "plain.tsv"
        print(json.dumps(compare(options, options.peers, data, scratch), indent=1))


if __name__ == "__main__":
    main()
