"""A run folder and events, without training anything."""

from types import SimpleNamespace

from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.events import Evaluated, StageEnded, StageStarted, Trained
from crossfield.pipeline.runs import Run, RunRecord
from crossfield.pipeline.storage import Location
from crossfield.pipeline.versioned import write_versioned

DIAGONAL = {"x": [0.0, 1.0], "y": [0.0, 1.0]}
DATASET = SimpleNamespace(
    folder=Location("/data/prepared"), manifest=SimpleNamespace(digest="abc123"), rows=lambda _: 10
)


def new_run(workdir, *overrides, name="demo"):
    settings = load_settings("criteo", [f"workdir={workdir}", "data.path=clicks.tsv", *overrides])
    run = Run(Location.of(workdir) / "runs" / name)
    record = RunRecord(settings=settings, dataset=DATASET.folder.uri, digest="abc123")
    write_versioned(record, run.folder / "run.json")
    return run, settings


def play_stage(listener, stage="main", steps=(1, 2, 3)):
    listener(StageStarted(stage, 0, 3, 1, "cpu", "fp32", [{"name": "C1", "rows": 5}], 100))
    for step in steps:
        listener(Trained(stage, step, step / 3, 1 / step, 0.01, 1000.0, 0.1, 0.5))
    listener(Evaluated(stage, steps[-1], "valid", {"auc": 0.7}, best=True))
    details = {"curves": {"roc": DIAGONAL, "calibration": DIAGONAL}, "slices": [{"id": 2}]}
    listener(Evaluated(stage, steps[-1], "test", {"auc": 0.6}, details=details))
    listener(StageEnded(stage, steps[-1]))
