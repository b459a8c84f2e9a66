"""A run as a list of stages, and the settings that only make sense for some models."""

from dataclasses import dataclass
from operator import attrgetter

from crossfield.models.base import Model
from crossfield.pipeline.config.evaluation import EvaluationSettings
from crossfield.pipeline.config.load import merge
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.config.train import StageSettings, TrainSettings
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.data.manifest import Dataset, Split
from crossfield.pipeline.errors import UserError, suggestion
from crossfield.pipeline.runs import FINAL_STAGE, MAIN_STAGE
from crossfield.pipeline.tasks.base import Task, TaskContext
from crossfield.pipeline.tasks.registry import task_class, task_of

# The settings that a task has only if it names them in `reads`, and the models that they are for.
OF_SOME_TASKS = {
    "train.loss": "click models",
    "train.target_weights": "multi-task models",
    "evaluation.slice_by": "click models",
    "train.negatives": "ranking models, and click models on a log of positives",
    "evaluation.top_k": "ranking models",
    "evaluation.candidates": "ranking models",
}


@dataclass(frozen=True)
class Stage:
    name: str
    model: Model
    settings: TrainSettings
    splits: tuple[Split, ...] = ("train",)  # that it trains on

    def task(self, dataset: Dataset, evaluation: EvaluationSettings) -> Task:
        folder = dataset.folder / "encoding"
        return task_of(self.model, TaskContext(dataset.encoding, folder, self.settings, evaluation))


def stages_of(model: Model, settings: TrainSettings) -> list[Stage]:
    """The pre-training stages, then the model itself. A warm start needs no pre-training."""
    shared = settings.model_dump(include=set(StageSettings.model_fields))
    stages = []
    for name, stage_model in ({} if settings.init_from else model.pretraining()).items():
        values = merge(shared, settings.stages.get(name, {}))
        own = validate(StageSettings, values, f"train.stages.{name}.")
        stages.append(Stage(name, stage_model, settings.model_copy(update=dict(own))))
    return [*stages, Stage(MAIN_STAGE, model, settings)]


def final_stage(main: Stage, splits: tuple[Split, ...]) -> Stage:
    once = {"epochs": 1, "max_steps": None, "warmup_steps": 0, "eval_every": None}
    return Stage(FINAL_STAGE, main.model, main.settings.model_copy(update=once), splits)


def refuse_idle_settings(settings: Settings, stages: list[Stage]) -> None:
    """Refuse what the user set, and this model or these data would ignore."""
    model, train = stages[-1].model, settings.train
    pretraining = [stage.name for stage in stages[:-1]]
    for name in train.stages:
        if name not in pretraining and settings.typed(f"train.stages.{name}"):
            hint = suggestion(name, pretraining) if pretraining else "It is not pre-trained."
            raise UserError(f"train.stages.{name}: this model has no such stage. {hint}")
    groups = {table.group for stage in stages for table in stage.model.tables.values()}
    for prefix, tables in [
        ("train.tables", train.tables),
        *(
            (f"train.stages.{name}.tables", own.get("tables", {}))
            for name, own in train.stages.items()
        ),
    ]:
        for group in tables:
            if group not in groups and settings.typed(f"{prefix}.{group}"):
                raise UserError(
                    f"{prefix}.{group}: this model has no such tables. {suggestion(group, groups)}"
                )

    for key, reason in idle_settings(model).items():
        if settings.typed(key) and attrgetter(key)(settings) != attrgetter(key)(Settings()):
            raise UserError(f"{key} has no effect on {settings.model.name}: {reason}.")


def idle_settings(model: Model) -> dict[str, str]:
    """Those that have no effect on it, each with the reason."""
    task = task_class(model)
    idle = {
        key: f"it is for {kind}" for key, kind in OF_SOME_TASKS.items() if key not in task.reads
    }
    idle |= task.idle_for(model)
    if not list(model.regularised()):
        idle["train.optimizer.l2"] = "it has no weight matrices"
    return idle
