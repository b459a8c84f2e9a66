"""Whether an earlier run's weights mean the same in a new one."""

from dataclasses import asdict

from pipeline.config.model import model_settings
from pipeline.config.settings import Settings
from pipeline.data.manifest import Dataset, Encoding
from pipeline.errors import UserError
from pipeline.runs import Run

MAY_CHANGE = {"dropout"}  # no weight depends on it


def check_warm_start(settings: Settings, dataset: Dataset) -> None:
    assert settings.train.init_from
    earlier = Run.find(settings.train.init_from, settings.workdir)
    old, new = earlier.model_choice(), settings.model
    before, after = (
        {"name": choice.name.rpartition(":")[2], **asdict(model_settings(choice))}
        for choice in (old, new)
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
    if not dataset.encoding.extends(Encoding.read(earlier.encoding)):
        raise UserError(
            "train.init_from: these data give values other ids than that run's did. "
            f"Set data.vocabulary_from={settings.train.init_from}."
        )
