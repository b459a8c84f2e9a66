"""From a run's best checkpoint to an export's files, table by table."""

from pathlib import Path

from safetensors.torch import save

from crossfield.pipeline.config.model import build_model, spelt_out, user_model_file
from crossfield.pipeline.config.train import Goal
from crossfield.pipeline.data.manifest import Encoding
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.layout import (
    DENSE_FILE,
    RECORD_FILE,
    Export,
    ExportRecord,
    block_file,
)
from crossfield.pipeline.serving.lookup import plan_blocks
from crossfield.pipeline.serving.table_file import Span, write_table
from crossfield.pipeline.serving.weights import RunWeights
from crossfield.pipeline.storage import Location
from crossfield.pipeline.tasks.base import TaskContext
from crossfield.pipeline.tasks.registry import task_of
from crossfield.pipeline.versioned import write_versioned


def write_export(run: Run, folder: Path, int8: bool) -> dict[str, dict[str, Span]]:
    """Fill a local folder. Returns where each tensor lies, by table file."""
    export, weights = Export(Location.of(folder)), RunWeights(run)
    choice, settings = run.model_choice(), run.record().settings
    encoding = Encoding.read(run.encoding)
    model = build_model(choice, encoding.features())
    goal = Goal(**{key: getattr(settings.train, key) for key in Goal.model_fields})
    run.encoding.copy_to(export.encoding)
    context = TaskContext(encoding, export.encoding, goal, settings.evaluation)
    task_of(model, context).keep_only_what_scoring_needs()
    name = choice.name
    if user_model_file(name):
        name = f"{run.model_file.name}:{choice.short_name}"
        (folder / run.model_file.name).write_bytes(run.model_file.read_bytes())

    # Copies, since safetensors refuses tensors that share memory.
    state = {key: value.contiguous().clone() for key, value in weights.dense_state().items()}
    (folder / DENSE_FILE).write_bytes(save(state))
    blocks, spans = plan_blocks(model.tables), {}
    for block in blocks:
        file = block_file(block)
        spans[file] = write_table(folder / file, block, weights.chunks(block), int8)

    record = ExportRecord(
        run=run.folder.name,
        model=name,
        model_file_version=choice.file_version,
        options=spelt_out(choice).all_options,
        goal=goal,
        evaluation=settings.evaluation,
        blocks=blocks,
    )
    write_versioned(record, export.folder / RECORD_FILE)
    return spans
