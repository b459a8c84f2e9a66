"""Whether an earlier run's weights mean the same in a new one."""

from dataclasses import asdict

from crossfield.pipeline.config.model import build_model, model_settings
from crossfield.pipeline.config.settings import ModelChoice, Settings
from crossfield.pipeline.data.manifest import UNSEEN_ID, Dataset, Encoding
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run

MAY_CHANGE = {"dropout"}  # no weight depends on it


def check_warm_start(settings: Settings, dataset: Dataset) -> None:
    assert settings.train.init_from
    earlier = Run.find(settings.train.init_from, settings.workdir)
    old, new = earlier.model_choice(), settings.model
    before, after = (
        {"name": choice.short_name, **asdict(model_settings(choice))} for choice in (old, new)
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
    encoding = Encoding.read(earlier.encoding)
    if not dataset.encoding.extends(encoding):
        raise UserError(
            "train.init_from: these data give values other ids than that run's did. "
            f"Set data.vocabulary_from={settings.train.init_from}."
        )
    old_ids, new_ids = _derived_ids(old, encoding), _derived_ids(new, dataset.encoding)
    if moved := [name for name in old_ids if old_ids[name] != new_ids.get(name)]:
        raise UserError(
            f"train.init_from: the ids of {moved[0]} depend on the sizes of vocabularies that "
            "have grown, so its weights would go to other values. Set data.extend_vocabulary=false."
        )


def _derived_ids(choice: ModelChoice, encoding: Encoding) -> dict[str, list[int]]:
    """The ids that the model itself makes, such as crosses, for a row that any vocabulary has."""
    import torch

    from crossfield.models.features import Bag

    features = encoding.features()
    bags = {field.name: Bag(torch.tensor([UNSEEN_ID])) for field in features.fields}
    derived = build_model(choice, features).extra_ids(bags, torch.Generator().manual_seed(0))
    return {name: bag.ids.tolist() for name, bag in derived.items()}
