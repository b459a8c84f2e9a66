"""What must hold before a run starts or continues, and the files that it starts with."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from crossfield.pipeline.config.load import changed, flatten, parse_overrides
from crossfield.pipeline.config.model import build_model, user_model_file
from crossfield.pipeline.config.settings import ModelChoice, Settings
from crossfield.pipeline.data.manifest import Dataset
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.ownership import OWNER, in_use, owner_of
from crossfield.pipeline.runs import Run, RunRecord
from crossfield.pipeline.training.warm_start import check_warm_start
from crossfield.pipeline.versioned import write_versioned

if TYPE_CHECKING:
    from crossfield.pipeline.tasks.base import Task

# The data position, the model and its optimizer state all depend on these.
FIXED_ON_RESUME = (
    "data.*", "model.*", "seed", "name", "workdir", "train.init_from", "train.final_pass",
    "train*.batch_size", "train*.negatives", "train*.loss", "train.*.name",
)  # fmt: skip


def resumed_settings(saved: Settings, overrides: Sequence[str]) -> Settings:
    settings = changed(saved, parse_overrides(overrides))
    before, after = flatten(saved.model_dump()), flatten(settings.model_dump())
    for group in settings.train.tables:
        before[f"train.tables.{group}.name"] = saved.train.table_optimizer(group).name
    for key, value in after.items():
        fixed = any(fnmatchcase(key, pattern) for pattern in FIXED_ON_RESUME)
        if fixed and value != before.get(key):
            raise UserError(
                f"{key} cannot change when a run resumes. Start a new run, "
                "with train.init_from if it should begin from this one's weights."
            )
    return settings


def check_against_data(settings: Settings, dataset: Dataset) -> Task:
    """Gives the model's task."""
    task = check_stages(settings, settings.model, dataset)
    task.check_new_run()
    if settings.train.init_from:
        check_warm_start(settings, dataset)
    return task


def check_stages(settings: Settings, choice: ModelChoice, dataset: Dataset) -> Task:
    from crossfield.pipeline.embedding.layout import pack_tables
    from crossfield.pipeline.training.stages import refuse_idle_settings, stages_of

    model = build_model(choice, dataset.encoding.features())
    stages = stages_of(model, settings.train)
    refuse_idle_settings(settings, stages)
    for stage in stages:
        pack_tables(stage.model, stage.settings)
        task = stage.task(dataset, settings.evaluation)
    return task


def refuse_taken(run: Run) -> None:
    if owner := owner_of(run.folder):
        raise UserError(
            f"There is already a run of that name, so choose another: {in_use(run.folder, owner)}"
        )
    _refuse_begun(run)


def create(run: Run, settings: Settings, dataset: Dataset) -> None:
    """For the folder's owner to call."""
    _refuse_begun(run)
    run.encoding.delete()
    run.model_file.delete()
    (dataset.folder / "encoding").copy_to(run.encoding)
    if source := user_model_file(settings.model.name):
        run.model_file.write_bytes(source.read_bytes())
    record = RunRecord(
        settings=settings, dataset=str(dataset.folder), digest=dataset.manifest.digest
    )
    write_versioned(record, run.record_file)


def _refuse_begun(run: Run) -> None:
    """What a job left that died before it wrote `run.json` does not hold the name."""
    if run.record_file.exists():
        resuming = "" if run.result() else f", or continue it with `crossfield resume {run.folder}`"
        raise UserError(f"There is already a run at {run.folder}. Choose another name{resuming}.")
    left_over = (OWNER, run.encoding.name, run.model_file.name)
    for entry, _ in run.folder.entries():
        if entry.name not in left_over and not fnmatchcase(entry.name, ".*.tmp"):
            raise UserError(f"{run.folder} holds {entry.name}, and no run. Choose another name.")
