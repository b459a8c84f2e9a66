"""What a run reports. The trainer sends events; the progress display and MLflow listen."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Notice:
    """Something that the user should read."""

    text: str


@dataclass(frozen=True)
class Working:
    """Progress of work other than training steps: preparing, evaluating, scoring."""

    what: str
    done: int = 0
    total: int | None = None
    unit: str = "rows"


@dataclass(frozen=True)
class StageStarted:
    """Sent again, with the step that it continues from, after a restart."""

    stage: str  # "main" comes last; any others pre-train
    step: int
    total_steps: int
    workers: int
    device: str
    precision: str
    tables: list[dict[str, Any]]  # name, rows, dim, sharding, kernel, ranks
    parameters: int
    monitor: str | None = None  # the validation metric that picks the best checkpoint
    higher_is_better: bool = True


@dataclass(frozen=True)
class Trained:
    """Means over the steps since the last such event."""

    stage: str
    step: int
    epoch: float
    loss: float
    learning_rate: float
    rows_per_s: float
    loader_wait: float  # share of the time
    memory_gb: float  # of the first worker


@dataclass(frozen=True)
class Evaluated:
    stage: str
    step: int
    split: str
    metrics: dict[str, float]
    best: bool = False
    details: dict[str, Any] = field(default_factory=dict)  # curves, slices, what was ranked against


@dataclass(frozen=True)
class StageEnded:
    stage: str
    step: int


Event = Notice | Working | StageStarted | Trained | Evaluated | StageEnded
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """A listener for callers that want no reports."""
