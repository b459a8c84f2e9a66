"""What today's code reads from the fixtures in `vN.zip`. `vN.json` has what their own code read."""

import shutil
from pathlib import Path

import polars as pl
import torch

import crossfield
from crossfield.jobs.training.job import resume, train
from crossfield.pipeline.checkpoints.store import saved_checkpoints
from crossfield.pipeline.config.load import merge
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.loader import Loader
from crossfield.pipeline.data.manifest import SPLITS, Dataset
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location

MADE_IN = Path("/srv/crossfield")


def unpacked(archive, folder):
    """A run names its workdir and its data set by their absolute paths."""
    shutil.unpack_archive(archive, folder)
    for file in folder.glob("runs/*/run.json"):
        file.write_text(file.read_text().replace(str(MADE_IN), str(folder)))
    return folder


def run_in(folder, name):
    return Run.find(name, str(folder))


def dataset_of(folder, name):
    return Dataset.open(Location(run_in(folder, name).record().dataset))


def raw_rows(folder, name="rows.csv"):
    return pl.read_csv(folder / "raw" / name, infer_schema=False)


def dataset_contents(folder, name):
    """Every row as the loader gives it, and the value of every id."""
    dataset = dataset_of(folder, name)
    encoder = Encoder.open(dataset.folder / "encoding")
    contents = {f.name: encoder.values(f.name).to_pylist() for f in dataset.encoding.fields}
    for split in SPLITS:
        (batch,) = Loader(dataset, split, 0, 1).in_order(1000)
        (labels,) = batch.labels.values()
        tensors = {"labels": labels, "dense": batch.dense}
        tensors |= {"weights": batch.weights, "groups": batch.groups}
        for field, bag in batch.bags.items():
            tensors |= {f"{field}/{part}": getattr(bag, part) for part in bag._fields}
        for key, tensor in tensors.items():
            if tensor is not None:
                values = tensor.flatten().tolist()
                rounded = torch.is_floating_point(tensor)
                contents[f"{split}/{key}"] = [round(v, 6) for v in values] if rounded else values
    return contents


def scores(folder, model):
    return {"scores": crossfield.load(folder / model).predict(raw_rows(folder)).tolist()}


def recommendations(folder, model):
    return crossfield.load(folder / model).recommend(top=2).to_dict(as_series=False)


def outcome(result):
    """The last checkpoint's weights, which owe much to the optimizers' stored state."""
    last = saved_checkpoints(Run(Location(result["run"])).checkpoints())[0]
    state = {key: tensor.abs().sum().item() for key, tensor in last.read_all("").items()}
    return {"steps": result["steps"], "from": result.get("resumed_from_step"), **state}


def resumed(folder):
    return outcome(resume(run_in(folder, "clicks"), ["train.workers=1", "train.epochs=3"]))


def warm_started(folder):
    changes = {
        "name": "next-day",
        "data": {"path": str(folder / "raw/next_day.csv"), "vocabulary_from": "clicks"},
        "train": {"workers": 1, "epochs": 1, "init_from": "clicks"},
    }
    earlier = run_in(folder, "clicks").record().settings.model_dump(mode="json")
    return outcome(train(Settings.model_validate(merge(earlier, changes))))


READINGS = {
    "click data set": lambda folder: dataset_contents(folder, "clicks"),
    "user-item data set": lambda folder: dataset_contents(folder, "ranking"),
    "run": lambda folder: scores(folder, "runs/clicks"),
    "fp32 export": lambda folder: scores(folder, "exports/fp32"),
    "int8 export": lambda folder: scores(folder, "exports/int8"),
    "user-item run": lambda folder: recommendations(folder, "runs/ranking"),
    "user-item export": lambda folder: recommendations(folder, "exports/ranking"),
    "resumed": resumed,
    "warm-started": warm_started,
    "user-item run resumed": lambda folder: resume(run_in(folder, "ranking"))["test"],
}
