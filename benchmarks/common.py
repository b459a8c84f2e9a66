"""What the benchmarks share: the command, the rows, and the model that most of them time."""

import argparse
import inspect
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from crossfield.pipeline.data.synth import write_criteo
from crossfield.pipeline.storage import Location

CROSSFIELD = str(Path(sys.executable).with_name("crossfield"))
# Importing Crossfield shortens OpenMP's spinning. The peers keep its default, their quicker one.
PEER_ENVIRONMENT = {"GOMP_SPINCOUNT": "300000"}
DEEPFM = (
    "model.name=deepfm", "model.dim=16", "model.hidden=[400,400,400]", "model.dropout=0",
    "model.batch_norm=false", "train.batch_size=4096", "train.epochs=1", "data.min_count=10",
)  # fmt: skip


def data_parser(description: str | None, rows: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="raw Criteo rows; unset: synthetic ones")
    parser.add_argument("--rows", type=int, default=rows, help="of synthetic data")
    parser.add_argument("--repeats", type=int, default=3)
    return parser


def raw_rows(options: argparse.Namespace, scratch: Path) -> Path:
    """The user's file, or else synthetic rows with the Kaggle log's cardinalities."""
    if options.data:
        return options.data.resolve()
    write_criteo(Location.of(scratch / "synthetic.tsv"), options.rows, kaggle=True)
    return scratch / "synthetic.tsv"


def crossfield(*arguments: object) -> dict:
    """Run a command as a process of its own, and give its JSON."""
    done = subprocess.run(
        [CROSSFIELD, *map(str, arguments), "--json"], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def in_checkout(checkout: Path, function: Callable[..., dict], *arguments: object) -> dict:
    """Calls a benchmark's function in a new process on one thread, with that checkout's code."""
    code = (
        "import json, runpy, sys; file, name, arguments, checkout = json.loads(sys.argv[1]); "
        "sys.path.insert(0, checkout); import crossfield; del sys.path[0]; "
        "print(json.dumps(runpy.run_path(file)[name](*arguments)))"
    )
    call = json.dumps([inspect.getfile(function), function.__name__, arguments, str(checkout)])
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code, call], env=environment)
    return json.loads(printed.splitlines()[-1])
