"""`crossfield serve` on loopback, in turns with a bare server that is handed ready ids."""

import contextlib
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import crossfield
from benchmarks.common import CROSSFIELD, data_parser, raw_rows
from benchmarks.common import crossfield as command
from benchmarks.http_load import connect, exchange, latencies, load, post
from benchmarks.predict import run_and_export
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.serving.request_encoder import inputs_of
from crossfield.pipeline.serving.tables import read_rows
from crossfield.pipeline.storage import Location

BARE = Path(__file__).parent / "peers/bare_server.py"
COLUMNS = (
    {"label": pl.Int64}
    | {f"I{i}": pl.Int64 for i in range(1, 14)}
    | {f"C{i}": pl.String for i in range(1, 27)}
)
REQUESTS_A_TURN = {1: 300, 500: 20}  # by rows in a request
CLIENTS, STALLED, TURNS_A_REPEAT = 32, 500, 3
USERS, ITEMS, CANDIDATES, HISTORY = 10_000, 100_000, 200, 20


@contextlib.contextmanager
def running(*arguments: object) -> Iterator[tuple[subprocess.Popen, int]]:
    with subprocess.Popen(list(map(str, arguments)), stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, int(re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[1])
        finally:
            server.terminate()


def serving(*arguments: object) -> contextlib.AbstractContextManager:
    return running(CROSSFIELD, "serve", *arguments, "--port", 0)


def as_post(content: object, path: str = "/predict") -> bytes:
    return post(path, json.dumps(content).encode())


def summary(seconds: list[float]) -> dict[str, float]:
    median, p99 = np.percentile(seconds, [50, 99]) * 1000
    return {"median_ms": round(median, 3), "p99_ms": round(p99, 3)}


def both_forms(export: Path, rows: list[dict], size: int) -> dict[str, list[bytes]]:
    """The same requests as raw rows, and as the graph's inputs."""
    encoder, count = Encoder.open(Location.of(export / "encoding")), REQUESTS_A_TURN[size]
    encoded = encoder.encode(read_rows(rows, encoder.schema))
    starts = range(0, len(rows) - size + 1, size)[:count]
    ready = (inputs_of(encoded.slice(start, size), encoder.encoding) for start in starts)
    return {
        "crossfield": [as_post({"rows": rows[start : start + size]}) for start in starts],
        "bare": [as_post({name: of.tolist() for name, of in each.items()}) for each in ready],
    }


def latency(ports: dict[str, int], requests: dict[str, list[bytes]], turns: int) -> dict:
    seconds = {name: [] for name in ports}
    for turn in range(1 + turns):
        for name, port in ports.items():
            taken = latencies(port, requests[name])
            seconds[name] += taken if turn else []
    result = {name: summary(taken) for name, taken in seconds.items()}
    ratio = result["crossfield"]["median_ms"] / result["bare"]["median_ms"]
    return result | {"times_bare": round(ratio, 2)}


def throughput(ports: dict[str, int], requests: dict[str, list[bytes]], turns: int) -> dict:
    def rate(name: str) -> float:
        began = time.perf_counter()
        outcomes = load(
            ports[name], requests[name], CLIENTS, lambda: time.perf_counter() < began + 0.5
        )
        assert outcomes.keys() == {"200"}, outcomes
        return outcomes["200"] / (time.perf_counter() - began)

    rates = {name: [] for name in ports}
    for name in [*ports] * turns:
        rates[name].append(rate(name))
    result = {name: round(statistics.median(each)) for name, each in rates.items()}
    return result | {"times_bare": round(result["crossfield"] / result["bare"], 2)}


def with_stalled_clients(port: int, requests: list[bytes]) -> dict[str, float]:
    with contextlib.ExitStack() as stalled:
        for number in range(STALLED):  # in the head, or in the body
            stalled.enter_context(connect(port)).sendall(requests[0][: 20 if number % 2 else -20])
        return summary(latencies(port, requests * 3))


def click_model(export: Path, rows: list[dict], turns: int) -> dict:
    requests = {size: both_forms(export, rows, size) for size in REQUESTS_A_TURN}
    singles, began = requests[1]["crossfield"], time.perf_counter()
    with serving(export) as (server, port):
        latencies(port, singles[:1])
        result = {"seconds_to_first_answer": round(time.perf_counter() - began, 2)}
        with running(sys.executable, BARE, export / "model.onnx") as (_, bare_port):
            ports = {"crossfield": port, "bare": bare_port}
            result |= {f"{n}_rows": latency(ports, requests[n], turns) for n in REQUESTS_A_TURN}
            result["requests_per_s"] = throughput(ports, requests[1], turns)
        result["1_row_beside_stalled_clients"] = with_stalled_clients(port, singles)
        files = [export / "model.onnx", *(export / "tables").iterdir()]
        result["model_mb"] = round(sum(file.stat().st_size for file in files) / 1e6, 1)
        result["resident_mb"] = round(psutil.Process(server.pid).memory_info().rss / 1e6)
        with connect(port) as connection:
            scores = json.loads(exchange(connection, as_post({"rows": rows[:5000]})))["scores"]
    expected = crossfield.load(export).predict(rows[:5000])
    return result | {"most_unlike_predict": float(np.abs(scores - expected).max())}


def swap_and_stop(export: Path, rows: list[dict], seconds: float, scratch: Path) -> dict:
    """Under load throughout: the link is repointed halfway, and SIGTERM comes at the end."""
    link, copy = scratch / "current", shutil.copytree(export, scratch / "next")
    link.symlink_to(export)
    (scratch / "draft").symlink_to(copy)
    requests = [as_post({"rows": rows[i : i + (500 if i == 0 else 1)]}) for i in range(300)]
    with serving(link) as (server, port):

        def stop() -> None:
            with connect(port) as connection:
                page = exchange(connection, b"GET /metrics HTTP/1.1\r\nhost: here\r\n\r\n")
            result["swapped"] = b'outcome="swapped"} 1' in page
            server.terminate()

        result = {"seconds": seconds}
        threading.Timer(seconds / 2, (scratch / "draft").replace, [link]).start()
        threading.Timer(seconds, stop).start()
        outcomes = load(port, requests, CLIENTS, lambda: True)
        result |= {"answered": outcomes.pop("200"), "lost_or_failed": outcomes.total()}
        return result | {"exit_status": server.wait()}


def retriever_and_ranker(scratch: Path) -> list[Path]:
    """SASRec and DeepFM, barely trained: each user takes neighbouring items."""
    random, events = np.random.default_rng(0), USERS * HISTORY
    log = {"user": np.arange(events) // HISTORY, "time": np.arange(events)}
    log["item"] = (np.arange(events) + np.arange(events) // ITEMS * HISTORY // 2) % ITEMS
    log = pl.DataFrame(log)
    log.write_csv(scratch / "sasrec.csv")
    log.with_columns(click=random.integers(2, size=events)).write_csv(scratch / "deepfm.csv")
    roles = {
        "sasrec": {"user": "user", "item": "item", "time": "time"},
        "deepfm": {"user": "categorical", "item": "categorical", "click": "label"},
    }
    models = {"sasrec": {"dim": 64}, "deepfm": {"dim": 16, "hidden": [400, 400, 400]}}

    def build(name: str) -> Path:
        config = {
            "workdir": str(scratch / f"{name}-work"),
            "data": {"path": str(scratch / f"{name}.csv"), "columns": roles[name], "min_count": 1},
            "model": {"name": name, **models[name]},
            "train": {"max_steps": 2, "batch_size": 256, "workers": 1, "compile": False},
            "tracking": {"enabled": False},
        }
        config["train"]["final_pass"] = False
        (file := scratch / f"{name}.yaml").write_text(json.dumps(config))
        command("export", command("train", file)["run"], "--out", scratch / name)
        return scratch / name

    with ThreadPoolExecutor() as pool:
        return list(pool.map(build, roles))


def recommending(retriever: Path, ranker: Path, count: int) -> dict:
    asked = {
        "user": [{"user": user} for user in range(count)],
        "history": [{"history": [*range(first, first + HISTORY)]} for first in range(count)],
    }
    items = len(Encoder.open(Location.of(retriever / "encoding")).vocabulary("item")) - 2
    result = {"items": items, "indexed": (retriever / "items.faiss").exists()}
    with serving(retriever, "--ranker", ranker, "--candidates", CANDIDATES) as (_, port):
        for name, contents in asked.items():
            seconds = latencies(port, [as_post(content, "/recommend") for content in contents])
            result[f"by_{name}"] = summary(seconds)
    return result


def main() -> None:
    parser = data_parser(__doc__, rows=100_000)
    parser.add_argument("--load-seconds", type=float, default=10, help="with a swap and SIGTERM")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        scratch = Path(folder)
        stages, data = pool.submit(retriever_and_ranker, scratch), raw_rows(options, scratch)
        export, stages = run_and_export(data, scratch)[1], stages.result()
        table = pl.read_csv(data, separator="\t", has_header=False, schema=COLUMNS)
        rows = table.head(10_000).drop("label").to_dicts()
        result = click_model(export, rows, TURNS_A_REPEAT * options.repeats)
        result["under_load"] = swap_and_stop(export, rows, options.load_seconds, scratch)
        result["recommend_with_ranker"] = recommending(*stages, 150 * options.repeats)
    print(json.dumps({"synthetic": not options.data, **result}, indent=1))


if __name__ == "__main__":
    main()
