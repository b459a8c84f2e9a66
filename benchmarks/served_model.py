"""The model that the scoring benchmarks share: DeepFM with 39 fields of 16 and a 400x3 MLP."""

import json
import subprocess
import sys
from pathlib import Path

from pipeline.data.synth import write_criteo
from pipeline.storage import Location

CROSSFIELD = str(Path(sys.executable).with_name("crossfield"))
SETTINGS = (
    "model.name=deepfm", "model.dim=16", "model.hidden=[400,400,400]", "model.batch_norm=false",
    "train.max_steps=20", "train.compile=false", "tracking.enabled=false",
)  # fmt: skip


def raw_rows(data: Path | None, rows: int, scratch: Path) -> Path:
    """The user's file of raw Criteo rows, or else a synthetic one."""
    if data:
        return data.resolve()
    write_criteo(Location.of(scratch / "synthetic.tsv"), rows)
    return scratch / "synthetic.tsv"


def run_and_export(data: Path, scratch: Path) -> tuple[Path, Path]:
    trained = crossfield("train", "criteo", f"data.path={data}", f"workdir={scratch}", *SETTINGS)
    crossfield("export", trained["run"], "--out", str(scratch / "export"))
    return Path(trained["run"]), scratch / "export"


def crossfield(*arguments: str) -> dict:
    command = [CROSSFIELD, *arguments, "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
