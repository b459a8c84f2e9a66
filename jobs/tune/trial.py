"""One trial, on a Ray worker: a training run that reports to Tune and never sees the test rows."""

from collections.abc import Callable
from typing import Any

from crossfield.jobs.training.job import train
from crossfield.jobs.tune.space import Space, from_optuna, with_values
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Evaluated, Event, StageStarted
from crossfield.pipeline.runs import MAIN_STAGE
from crossfield.pipeline.tracking.session import sent_by_another

Tell = Callable[[dict[str, Any]], None]


def run_trial(
    config: dict[str, Any], tell: Tell, settings: Settings, space: Space, parent: str
) -> None:
    """The driver sends every trial's journal to MLflow, so a trial only writes its own."""
    values = from_optuna(space, config) | {"name": config["run"], "train.final_pass": False}
    reporter = _Reporter(tell)
    try:
        with sent_by_another(settings):
            train(with_values(settings, values), reporter, parent_run_id=parent, test=False)
        if not reporter.scores:
            raise UserError("The validation rows give no score to tune on. Give data.valid.")
    except Exception as error:  # as a result without a score, which teaches Optuna to keep away
        tell({"error": str(error) or repr(error), "done": True})
    else:
        reporter.report(finished=True)


class _Reporter:
    def __init__(self, tell: Tell) -> None:
        self._tell = tell
        self.scores: list[float] = []

    def __call__(self, event: Event) -> None:
        if isinstance(event, StageStarted):
            self._stage = event
        elif isinstance(event, Evaluated) and (event.stage, event.split) == (MAIN_STAGE, "valid"):
            score = event.metrics.get(str(self._stage.monitor))
            if score is not None:
                signed = score if self._stage.higher_is_better else -score
                self.scores.append(max([signed, *self.scores[-1:]]))
                if event.step < self._stage.total_steps:  # after that, stopping saves nothing
                    self.report(validations=len(self.scores))

    def report(self, **progress: int) -> None:
        """Raises SystemExit when Tune stops the trial."""
        stage = self._stage
        result = {"metric": stage.monitor, "higher_is_better": stage.higher_is_better, **progress}
        self._tell({"score": self.scores[-1], "scores": list(self.scores), **result})
