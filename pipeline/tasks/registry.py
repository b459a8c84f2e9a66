"""Each kind of learning, by the name that a model gives as its `task`."""

import pkgutil

from crossfield.models.base import Model
from crossfield.pipeline.tasks.base import Task, TaskContext

TASKS = {  # paths, since those of user-item logs load SciPy
    "click": "click:ClickTask",
    "surrogate": "click:SurrogateTask",
    "rating": "rating:RatingTask",
    "reconstruction": "reconstruction:ReconstructionTask",
    "ranking": "ranking:RankingTask",
    "retrieval": "two_tower:TwoTowerTask",
    "sequential": "sequential:SequentialTask",
}


def task_class(model: Model) -> type[Task]:
    features, path = model.features, TASKS[model.task]
    is_implicit = features.target.kind == "click" and features.ratings.lowest == 1
    if model.task == "click" and features.user and features.item and is_implicit:
        path = "positives:PositivesTask"
    return pkgutil.resolve_name(f"{__package__}.{path}")


def task_of(model: Model, context: TaskContext) -> Task:
    return task_class(model)(model, context)
