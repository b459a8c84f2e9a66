"""Where a job's tables would go on a stated cluster."""

from dataclasses import asdict
from typing import Any

from crossfield.jobs.prepare import prepare
from crossfield.jobs.training.worker import quiet_libraries
from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.config.model import build_model
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.data.manifest import Encoding, Vocabulary
from crossfield.pipeline.data.prepare.fit import describe
from crossfield.pipeline.embedding.planning import Cluster
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.events import Listener, Notice
from crossfield.pipeline.training.sharded_model import plan_stage
from crossfield.pipeline.training.stages import stages_of

MOST_BUCKETS = 2048  # floor(ln(x)²) of a 64-bit count stays below this


def plan(settings: Settings, cluster: Cluster, listener: Listener) -> dict[str, Any]:
    """Sizes come from the prepared data or, without `data.path`, from the vocabularies' caps."""
    quiet_libraries()
    if settings.data.path:
        encoding = prepare(settings, listener).dataset.encoding
    else:
        encoding = _at_the_caps(settings.data)
        listener(Notice("No data.path was given, so every table is planned at its cap."))
    stage = stages_of(build_model(settings.model, encoding.features()), settings.train)[-1]
    _, planned = plan_stage(stage, encoding, cluster)
    return {"cluster": asdict(cluster), "tables": planned.tables, "memory": planned.memory}


def _at_the_caps(data: DataSettings) -> Encoding:
    vocabularies = {}
    for name in data.fields.values():
        column = data.columns[name]
        size = column.hash_size or (MOST_BUCKETS if column.bucket else data.limits(name)[1])
        if size is None:
            raise UserError(f"The size of {name} is not known. Set data.path, or data.max_size.")
        vocabularies[name] = Vocabulary(size=size, file=None, digest="")
    return describe(data, vocabularies, scalers={})
