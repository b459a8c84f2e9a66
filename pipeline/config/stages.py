"""A run as a list of stages, and the settings that only make sense for some models."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from crossfield.pipeline.config.load import flatten, merge
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.config.train import StageSettings, TrainSettings
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.errors import UserError, suggestion
from crossfield.pipeline.runs import MAIN_STAGE

if TYPE_CHECKING:
    from crossfield.models.base import Model


@dataclass(frozen=True)
class Stage:
    name: str
    model: Model
    settings: TrainSettings


def stages_of(model: Model, settings: TrainSettings) -> list[Stage]:
    """The pre-training stages, then the model itself. A warm start needs no pre-training."""
    shared = settings.model_dump(include=set(StageSettings.model_fields))
    stages = []
    for name, stage_model in ({} if settings.init_from else model.pretraining()).items():
        values = merge(shared, settings.stages.get(name, {}))
        own = validate(StageSettings, values, f"train.stages.{name}.")
        stages.append(Stage(name, stage_model, settings.model_copy(update=dict(own))))
    return [*stages, Stage(MAIN_STAGE, model, settings)]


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

    ranks, clicks = model.task == "ranking", model.task == "click"
    idle = {
        "train.loss": (not clicks, "it is for click models"),
        "train.negatives": (not ranks, "it is for ranking models"),
        "train.optimizer.l2": (not list(model.regularised()), "it has no weight matrices"),
        "evaluation.slice_by": (not clicks, "it is for click models"),
        "evaluation.top_k": (not ranks, "it is for ranking models"),
        "evaluation.candidates": (not ranks, "it is for ranking models"),
    }
    values, defaults = flatten(settings.model_dump()), flatten(Settings().model_dump())
    for key, (is_idle, reason) in idle.items():
        if is_idle and settings.typed(key) and values[key] != defaults[key]:
            raise UserError(f"{key} has no effect on {settings.model.name}: {reason}.")

    if train.loss == "squared" and settings.data.negative_rate < 1:
        raise UserError("data.negative_rate is undone on logits, so it needs train.loss=logistic.")
    if settings.evaluation.slice_by:
        check_sliceable(model, settings.evaluation.slice_by)


def check_sliceable(model: Model, column: str) -> None:
    sliceable = [field.name for field in model.features.fields if field.pooling == "one"]
    if column not in sliceable:
        raise UserError(
            f"Cannot slice by {column}: it is not a feature with one value a row. "
            f"{suggestion(column, sliceable)}"
        )
