"""Turns a journal's records into MLflow calls. Sending a record twice adds nothing."""

import copy
import itertools
import json
import tempfile
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from mlflow.entities import Dataset, DatasetInput, Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from crossfield.pipeline.runs import FINAL_STAGE, MAIN_STAGE
from crossfield.pipeline.secrets import redact
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tracking.journal import Record, read_journal
from crossfield.pipeline.tracking.names import (
    MAX_TEXT,
    headline_tags,
    metric_name,
    parameters_of,
    safe_name,
)
from crossfield.pipeline.tracking.plots import curves_png
from crossfield.pipeline.tracking.store import Store

KEY_TAG = "crossfield.key"
STATUSES = {"finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED"}
CURVES = {
    "loss": "train/loss",
    "epoch": "train/epoch",
    "learning_rate": "train/learning_rate",
    "rows_per_s": "train/rows_per_s",
    "loader_wait": "system/loader_wait",
    "memory_gb": "system/memory_gb",
}


class Publisher:
    def __init__(self, store: Store, folder: Location) -> None:
        self._store = store
        self._folder = folder
        self._start_over()

    def _start_over(self) -> None:
        self._offset = 0
        self._unsent: list[Record] = []
        self._first: Record = {}
        self._open_stages: dict[str, str] = {}  # the nested runs' ids
        self._files: dict[tuple[str | None, str], bytes] = {}  # to upload, by run and name
        self._last: Record = {}
        self.experiment_id = ""
        self.run_id: str | None = None

    def send(self, ended: bool = False) -> None:
        """Send what is new. After an exception, the next call goes on from the same record.

        `ended` says that the job is gone, so that a run which it left open was killed.
        """
        try:
            self._send_records()
        except MlflowException:
            if not (self.experiment_id and self._store.is_deleted(self.experiment_id)):
                raise
            self._start_over()
            self._send_records()
        if ended and self.run_id and self._last["kind"] != "Closed":
            self._on_closed({"status": "stopped", "time": self._last["time"]})
        self._upload()  # last, so that an artifact store's failure holds no metrics back

    def find_run(self) -> str | None:
        """The run's id, if MLflow has it already."""
        first = read_journal(self._folder)[0][0]
        self.experiment_id = self._store.experiment_id(first["tracking"]["experiment"])
        return self._find(first["key"])

    def attach(self, run_id: str, files: Iterable[Location]) -> None:
        """Those that exist, as artifacts."""
        self._files |= {(run_id, file.name): file.read_bytes() for file in files if file.exists()}
        self._upload()

    def _send_records(self) -> None:
        records, self._offset = read_journal(self._folder, self._offset)
        self._unsent += records
        self._last = records[-1] if records else self._last
        while self._unsent:
            steps = list(itertools.takewhile(lambda r: r["kind"] == "Trained", self._unsent[:150]))
            if steps:
                self._trained(steps)
            elif handle := getattr(self, f"_on_{self._unsent[0]['kind'].lower()}", None):
                handle(self._unsent[0])
            del self._unsent[: len(steps) or 1]

    def _on_opened(self, record: Record) -> None:
        self._first = first = self._first or record
        client, code, dataset = self._store.client, record["code"], record["dataset"]
        self.experiment_id = self._store.experiment_id(first["tracking"]["experiment"])
        self.run_id = self._run(first["key"], first["name"], first["time"], first["parent"])
        self._open_stages = {}
        parameters = dict(parameters_of(first["settings"]))
        tags = {
            **headline_tags(record["settings"]),
            "mlflow.user": record["user"],
            "mlflow.source.name": f"crossfield {record['job']}",
            "mlflow.source.git.commit": code.get("commit"),
            "version": code["version"] + ", with uncommitted changes" * code.get("modified", False),
            "folder": redact(str(self._folder)),
        }
        current = dict(parameters_of(record["settings"]))
        for name in parameters | current:  # a parameter cannot change
            if current.get(name) != parameters.get(name):
                tags[f"changed.{name}"] = current.get(name, "null")
        client.log_batch(
            self.run_id,
            params=[Param(*item) for item in parameters.items()],
            tags=[RunTag(name, value[:MAX_TEXT]) for name, value in tags.items() if value],
        )
        source = json.dumps({"uri": dataset["folder"]})
        profile = json.dumps({"num_rows": sum(dataset["rows"].values()), **dataset["rows"]})
        entity = Dataset(dataset["name"], dataset["digest"][:36], "local", source, None, profile)
        client.log_inputs(self.run_id, [DatasetInput(entity)])
        self._files[self.run_id, "settings.yaml"] = _yaml(record["settings"])
        if record is not first:
            client.update_run(self.run_id, status="RUNNING")
            self._set_tags(self.run_id, resumed="yes")
            if "error" in client.get_run(self.run_id).data.tags:
                client.delete_tag(self.run_id, "error")

    def _on_stagestarted(self, record: Record) -> None:
        run_id = self._stage_run(record)
        facts = ("parameters", "workers", "device", "precision")
        self._set_tags(run_id, **{key: record[key] for key in facts})
        self._files[run_id, "sharding-plan.yaml"] = _yaml(record["tables"])

    def _trained(self, records: list[Record]) -> None:
        for _, same_stage in itertools.groupby(records, lambda record: record["stage"]):
            steps = list(same_stage)
            metrics = [
                Metric(name, step[key], step["time"], step["step"])
                for step in steps
                for key, name in CURVES.items()
            ]
            self._store.client.log_batch(self._stage_run(steps[0]), metrics)

    def _on_evaluated(self, record: Record) -> None:
        run_id, split = self._stage_run(record), record["split"]
        prefixes = [split, "valid_best"] if record["best"] and split == "valid" else [split]
        metrics = {
            metric_name(p, name): v for p in prefixes for name, v in record["metrics"].items()
        }
        step = record["step"] if split == "valid" else 0  # a bar, not a curve of one point
        self._log(run_id, metrics, record["time"], step)
        details = copy.deepcopy(record["details"])
        for target, own in [(None, details), *details.get("targets", {}).items()]:
            if curves := own.pop("curves", None):
                name = f"{split}-curves-{safe_name(target)}" if target else f"{split}-curves"
                self._files[run_id, f"{name}.png"] = curves_png(curves, record["metrics"], target)
        if not any(details.get("targets", {}).values()):
            details.pop("targets", None)
        if details:
            self._files[run_id, f"{split}-details.yaml"] = _yaml(details)

    def _on_stageended(self, record: Record) -> None:
        if record["stage"] != MAIN_STAGE:
            self._store.client.set_terminated(self._stage_run(record), end_time=record["time"])
            del self._open_stages[record["stage"]]

    def _on_reported(self, record: Record) -> None:
        self._set_tags(self.run_id, **{"mlflow.note.content": record["summary"]})
        metrics = {metric_name(*name.split("/", 1)): v for name, v in record["metrics"].items()}
        self._log(self.run_id, metrics, record["time"], step=0)
        for name in record["files"]:
            self._files[self.run_id, name] = (self._folder / name).read_bytes()

    def _on_closed(self, record: Record) -> None:
        if "error" in record:
            self._set_tags(self.run_id, error=record["error"])
        for run_id in (*self._open_stages.values(), self.run_id):
            self._store.client.set_terminated(run_id, STATUSES[record["status"]], record["time"])

    def _find(self, key: str) -> str | None:
        runs = self._store.client.search_runs([self.experiment_id], f"tags.`{KEY_TAG}` = '{key}'")
        return runs[0].info.run_id if runs else None

    def _run(self, key: str, name: str, time: int, parent_key: str | None) -> str:
        run_id = self._find(key)
        if run_id is None:
            run = self._store.client.create_run(self.experiment_id, time, {KEY_TAG: key}, name)
            run_id = run.info.run_id
        if parent_key and (parent_id := self._find(parent_key)):
            self._set_tags(run_id, **{"mlflow.parentRunId": parent_id})
        return run_id

    def _stage_run(self, record: Record) -> str | None:
        stage, key = record["stage"], self._first["key"]
        if stage == MAIN_STAGE:
            return self.run_id
        if stage not in self._open_stages:
            name = f"{self._first['name']}: {'pre-training ' * (stage != FINAL_STAGE)}{stage}"
            self._open_stages[stage] = self._run(
                f"{key}-{safe_name(stage)}", name, record["time"], key
            )
        return self._open_stages[stage]

    def _log(self, run_id: str | None, metrics: dict[str, float], time: int, step: int) -> None:
        batch = [Metric(name, value, time, step) for name, value in metrics.items()]
        self._store.client.log_batch(run_id, batch)

    def _set_tags(self, run_id: str | None, **tags: Any) -> None:
        batch = [RunTag(name, str(value)[:MAX_TEXT]) for name, value in tags.items()]
        self._store.client.log_batch(run_id, tags=batch)

    def _upload(self) -> None:
        for run_id, name in list(self._files):
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, name).write_bytes(self._files[run_id, name])
                self._store.client.log_artifact(run_id, str(Path(folder, name)))
            del self._files[run_id, name]


def describe_failure(error: Exception) -> str:
    """The root cause, in one line."""
    cause: BaseException = error
    while earlier := cause.__cause__ or cause.__context__:
        cause = earlier
    return textwrap.shorten(redact(str(cause) or type(cause).__name__), 200)


def _yaml(values: Any) -> bytes:
    return yaml.dump(values, None, yaml.CSafeDumper, sort_keys=False, allow_unicode=True).encode()
