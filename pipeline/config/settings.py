"""The whole configuration of a job."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, field_validator

from crossfield.pipeline.config.base import FORMAT_VERSION, PathOrUri, Section, absolute
from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.config.evaluation import EvaluationSettings
from crossfield.pipeline.config.tracking import TrackingSettings
from crossfield.pipeline.config.train import TrainSettings


class ModelChoice(Section):
    """Which model. The other keys are the model's own: `crossfield models` lists them."""

    model_config = ConfigDict(extra="allow")

    name: str = "deepfm"
    """A built-in model, or your own as `path/file.py:Class`."""
    attend: Literal["din"] | None = None
    """Click and multi-task models: read sequences by attention. Unset: as their mean."""
    _file_version: int = FORMAT_VERSION

    @classmethod
    def stored(cls, name: str, options: dict[str, Any], file_version: int) -> Self:
        """Of a run or export, whose copy of a model file may be older than its record."""
        choice = cls(name=name, **options)
        choice._file_version = file_version
        return choice

    @property
    def file_version(self) -> int:
        return self._file_version

    @field_validator("name")
    @classmethod
    def _absolute_file(cls, name: str) -> str:
        file, _, class_name = name.rpartition(":")
        return f"{absolute(file)}:{class_name}" if file.endswith(".py") else name

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def all_options(self) -> dict[str, Any]:
        """The model's own keys, and those for any model that are set."""
        return self.options | ({"attend": self.attend} if self.attend else {})

    @property
    def short_name(self) -> str:
        """A built-in model's name, or the class of the user's own."""
        return self.name.rpartition(":")[2]


class RaySettings(Section):
    """Where Ray runs chores and workers."""

    address: str | None = None
    """A cluster to join. Unset: `RAY_ADDRESS`, or else a private Ray on this machine."""


@dataclass(frozen=True)
class TypedKeys:
    keys: tuple[str, ...] = field(default=(), compare=False)


class Settings(Section):
    """A job: data, model, training and tracking."""

    name: str | None = Field(None, max_length=200)
    """The run is `<workdir>/runs/NAME`. Unset: the model's name and the time."""
    seed: NonNegativeInt = 0
    """Of the initial weights, the batch order and dropout."""
    workdir: PathOrUri = Field("workdir", validate_default=True)
    """Folder or URI for prepared data, runs and the MLflow database."""
    data: DataSettings = DataSettings()
    model: ModelChoice = ModelChoice()
    train: TrainSettings = TrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    ray: RaySettings = RaySettings()
    tracking: TrackingSettings = TrackingSettings()
    _typed: TypedKeys = TypedKeys()

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"\w[\w.=+-]*", name):
            raise ValueError(
                f"{name!r} names a folder, so it must start with a letter or digit, and hold "
                "only those and _ . = + -"
            )
        return name

    @property
    def final_splits(self) -> tuple[Literal["valid", "test"], ...]:
        """Those of the final pass. A split with files of its own is never trained on."""
        asked = (
            bool(self.train.init_from) if self.train.final_pass is None else self.train.final_pass
        )
        splits: tuple[Literal["valid", "test"], ...] = ("valid", "test")
        return tuple(split for split in splits if asked and not getattr(self.data, split))

    def typed(self, key: str) -> bool:
        """Whether the user set this key or one under it; a preset's may serve other models."""
        return any(f"{typed}.".startswith(f"{key}.") for typed in self._typed.keys)
