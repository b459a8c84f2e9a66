"""A run's folder: its settings, encoding, checkpoints and result."""

import json
from dataclasses import dataclass
from typing import Any

from crossfield.pipeline.config.base import FORMAT_VERSION
from crossfield.pipeline.config.model import user_model_file
from crossfield.pipeline.config.settings import ModelChoice, Settings
from crossfield.pipeline.errors import UserError, suggestion
from crossfield.pipeline.storage import Location
from crossfield.pipeline.versioned import Versioned, read_versioned

MAIN_STAGE, FINAL_STAGE = "main", "final pass"


class ModelRecord(Versioned):
    """Describes a model. Resuming and exporting copy a user's model file as it is."""

    model_file_version: int = FORMAT_VERSION

    @classmethod
    def from_version_1(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values | {"model_file_version": 1}


class RunRecord(ModelRecord):
    """`run.json`, written when the run starts."""

    settings: Settings
    dataset: str
    digest: str

    @classmethod
    def from_version_1(cls, values: dict[str, Any]) -> dict[str, Any]:
        values["settings"]["train"]["final_pass"] = False
        return super().from_version_1(values)


@dataclass(frozen=True)
class Run:
    folder: Location

    @classmethod
    def find(cls, reference: str, workdir: str = "workdir") -> Run:
        """From a run's folder, or its name under `workdir`."""
        runs = Location.of(workdir) / "runs"
        for folder in (Location.of(reference), runs / reference):
            if cls(folder).record_file.exists():
                return cls(folder)
        names = [folder.name for folder, _ in runs.entries()]
        hint = suggestion(reference, names) if names else "Give its folder, <workdir>/runs/NAME."
        raise UserError(f"There is no run {reference}. {hint}")

    @property
    def record_file(self) -> Location:
        """Written once the run has all else that it starts with."""
        return self.folder / "run.json"

    @property
    def result_file(self) -> Location:
        return self.folder / "result.json"

    @property
    def encoding(self) -> Location:
        """A copy of the data set's, so that the run can score after that is deleted."""
        return self.folder / "encoding"

    @property
    def model_file(self) -> Location:
        """A copy of the user's own model, if the run has one."""
        return self.folder / "model.py"

    def checkpoints(self, stage: str = MAIN_STAGE) -> Location:
        return self.folder / "checkpoints" / stage.replace(" ", "-")

    def trained(self) -> Location:
        """The checkpoints of which the best is the run's model."""
        finished = (self.result() or {}).get("final_pass_rows")
        return self.checkpoints(FINAL_STAGE if finished else MAIN_STAGE)

    @property
    def importance_files(self) -> tuple[Location, Location]:
        return self.folder / "importance.json", self.folder / "importance.png"

    def record(self) -> RunRecord:
        return read_versioned(RunRecord, self.record_file)

    def model_choice(self) -> ModelChoice:
        """The run's model; a user's own is loaded from the run's copy."""
        record = self.record()
        choice = record.settings.model
        if user_model_file(choice.name) is None:
            return choice
        name = f"{self.model_file}:{choice.short_name}"
        return ModelChoice.stored(name, choice.all_options, record.model_file_version)

    def result(self) -> dict[str, Any] | None:
        """What `train --json` printed; None until the run has finished."""
        file = self.result_file
        return json.loads(file.read_bytes()) if file.exists() else None
