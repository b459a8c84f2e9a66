"""The defaults that depend on how many rows there are, which is known once they are prepared."""

from collections.abc import Iterator

from crossfield.pipeline.config.load import changed, parse_overrides
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.config.train import TrainSettings
from crossfield.pipeline.data.manifest import FIRST_ID, Dataset
from crossfield.pipeline.events import Listener, Notice

FEWEST_STEPS = 4000  # that an epoch keeps when its batch grows
SPARSE_BELOW = 50  # training rows a user


def suited_to_data(settings: Settings, dataset: Dataset, listener: Listener) -> Settings:
    """What the user set stays as it is."""
    for key, value, reason in _changes(settings.train, dataset):
        if not any(settings.typed(of + key) for of in ("", f"models.{settings.model.name}.")):
            listener(Notice(f"{reason}, so {key} is {value:,}."))
            settings = changed(settings, parse_overrides([{key: value}]))
    return settings


def _changes(train: TrainSettings, dataset: Dataset) -> Iterator[tuple[str, float, str]]:
    rows, epochs = dataset.rows("train"), train.unvalidated_epochs or train.epochs
    if not dataset.rows("valid") and not train.max_steps and epochs < train.epochs:
        yield "train.epochs", epochs, "No validation rows can stop this run"
    times = min(train.largest_batch_size or 0, rows // FEWEST_STEPS) // train.batch_size
    if times > 1:
        yield "train.batch_size", train.batch_size << times.bit_length() - 1, "The log is large"
    user = dataset.encoding.features().user
    if train.sparse_dropout is not None and user and rows < SPARSE_BELOW * (user.size - FIRST_ID):
        yield "model.dropout", train.sparse_dropout, "Users have few events"
