"""`search.json`: the trials so far, from which a search continues."""

from typing import Any, Literal

from pydantic import BaseModel

from crossfield.jobs.tune.space import Space
from crossfield.pipeline.versioned import Versioned


class Trial(BaseModel):
    run: str  # its name
    values: dict[str, Any]
    status: Literal["finished", "stopped early", "failed"]
    scores: list[float]  # the best so far after each validation, negated if lower is better
    error: str | None = None


class Search(Versioned):
    fingerprint: str
    space: Space
    metric: str | None = None  # known with the first validation
    higher_is_better: bool = True
    trials: list[Trial] = []

    def ranked(self) -> list[Trial]:
        """The trials that have a score, best first."""
        scored = [trial for trial in self.trials if trial.status != "failed"]
        return sorted(scored, key=lambda trial: -trial.scores[-1])

    def score(self, trial: Trial) -> float | None:
        if trial.status == "failed":
            return None
        return trial.scores[-1] if self.higher_is_better else -trial.scores[-1]
