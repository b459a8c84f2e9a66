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
}


def task_class(model: Model | type[Model]) -> type[Task]:
    return pkgutil.resolve_name(f"{__package__}.{TASKS[model.task]}")


def task_of(model: Model, context: TaskContext) -> Task:
    return task_class(model)(model, context)
