"""The task for each value of `Model.task`."""

from collections.abc import Callable

from pipeline.training.task import Task, TaskContext
from pipeline.training.user_item.ranking import RankingTask
from pipeline.training.user_item.rating import RatingTask, ReconstructionTask

TASKS: dict[str, Callable[[TaskContext], Task]] = {
    "rating": RatingTask,
    "reconstruction": ReconstructionTask,
    "ranking": RankingTask,
}
