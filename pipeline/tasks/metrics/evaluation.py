"""What measuring gives."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    details: dict[str, Any] = field(default_factory=dict)  # as JSON; "note" goes in the summary
    rows: int = 0
