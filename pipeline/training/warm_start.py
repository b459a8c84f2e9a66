"""Refuses a warm start in which an earlier run's weights would mean something else."""

from dataclasses import asdict

from crossfield.pipeline.config.model import model_settings
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.data.manifest import Dataset, Encoding
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run

OF_TRAINING_ALONE = {"dropout", "pair_dropout", "id_dropout", "auxiliary", "log_q", "softmax_items"}
MAY_CHANGE = OF_TRAINING_ALONE | {
    "widths",
    "crosses",
    "cross_size",
}  # what these change starts fresh


def check_warm_start(settings: Settings, dataset: Dataset) -> None:
    assert settings.train.init_from
    earlier = Run.find(settings.train.init_from, settings.workdir)
    before, after = (
        {"name": choice.short_name, "attend": choice.attend, **asdict(model_settings(choice))}
        for choice in (earlier.model_choice(), settings.model)
    )
    changes: dict[str, tuple[object, ...]] = {
        f"model.{key}": (before.get(key), after[key]) for key in after if key not in MAY_CHANGE
    }
    trains = earlier.record().settings.train, settings.train
    changes["train.optimizer.name"] = tuple(train.optimizer.name for train in trains)
    for group in trains[0].tables | trains[1].tables:
        rules = tuple(train.table_optimizer(group).name for train in trains)
        changes[f"train.tables.{group}.name"] = rules
    for key, (was, now) in changes.items():
        if was != now:
            raise UserError(f"train.init_from: that run has {key}={was}, and this one {now}.")
    if names := dataset.encoding.encodes_otherwise(Encoding.read(earlier.encoding)):
        raise UserError(
            f"train.init_from: these data encode {names[0]} otherwise than that run's did. "
            f"Set data.vocabulary_from={settings.train.init_from}."
        )
