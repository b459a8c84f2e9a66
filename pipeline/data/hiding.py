"""Shows values to a model as unseen: to train that id, and to measure before their own are."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from crossfield.models.features import Field
from crossfield.pipeline.data.batch import Batch
from crossfield.pipeline.data.checked import read_table
from crossfield.pipeline.data.manifest import FIRST_ID, UNSEEN_ID, Dataset

ENOUGH_UNSEEN = 100  # in the training rows, for that id to learn from them alone
PERIOD = 4  # one step in so many hides values, so the others cost nothing
COMMON_VALUES, COMMON_CHANCE = 8, 1 / 16  # hidden in such a step however often they occur, at most

Mask = NDArray[np.bool_]
Choice = Callable[[NDArray[np.int32]], Mask]  # which of these ids to hide


def as_unseen(batch: Batch, fields: Iterable[Field], choices: Mapping[str, Choice]) -> Batch:
    """`choices` are by vocabulary, so a value is hidden in every field that holds it."""
    bags = dict(batch.bags)
    for field in fields:
        if field.name in bags and (choice := choices.get(field.vocabulary)):
            ids = bags[field.name].ids.numpy()
            shown = np.where(choice(ids), UNSEEN_ID, ids)
            bags[field.name] = bags[field.name]._replace(ids=torch.from_numpy(shown))
    return replace(batch, bags=bags)


def untrained_ids(dataset: Dataset) -> dict[str, Mask]:
    """By vocabulary: the ids that only held-out rows have, where there are any."""
    files = {
        n: dataset.folder / "encoding" / v.file
        for n, v in dataset.encoding.vocabularies.items()
        if v.file
    }
    tables = {name: read_table(file, ["untrained"]) for name, file in files.items()}
    masks = {name: table[0].to_numpy() for name, table in tables.items() if table.num_columns}
    return {name: mask for name, mask in masks.items() if mask.any()}


class StandIns:
    """Where training rows have hardly any unseen value, as at `min_count=1`, others stand in.

    A value is hidden with a chance that is inverse to its count. So each stands in about equally
    often, and the unseen id learns what one more value would be like, not one more row.
    """

    def __init__(self, dataset: Dataset) -> None:
        encoding, unseen = dataset.encoding, dataset.manifest.tallies["train"].unseen
        self._fields = encoding.features().fields
        met = dict.fromkeys(encoding.vocabularies, 0)
        for field in encoding.fields:
            met[field.vocabulary] += unseen.get(field.name, 0)
        self._limits = {
            name: _limits(read_table(dataset.folder / "encoding" / file, ["count"])[0].to_numpy())
            for name, vocabulary in encoding.vocabularies.items()
            if (file := vocabulary.file) and met[name] < ENOUGH_UNSEEN
        }

    def among(
        self, batches: Iterable[Batch], seed: int, epoch: int, first_step: int
    ) -> Iterator[Batch]:
        for step, batch in enumerate(batches, first_step):
            yield batch if (epoch + step + 1) % PERIOD else self._hide(batch, seed, epoch, step)

    def _hide(self, batch: Batch, seed: int, epoch: int, step: int) -> Batch:
        """The draws are by value and step, so they do not depend on the number of workers."""
        salts = np.random.default_rng((seed, epoch, 2, step)).integers(
            1 << 32, size=(len(self._limits), 2), dtype=np.uint32
        )
        choices = {
            name: partial(_drawn, limits, *salt)
            for (name, limits), salt in zip(self._limits.items(), salts, strict=True)
        }
        return as_unseen(batch, self._fields, choices)


def _limits(counts: NDArray[np.integer]) -> NDArray[np.uint16]:
    """Each id's chance, in 65,536ths."""
    least = min(COMMON_VALUES / len(counts), COMMON_CHANCE)
    limits = (np.maximum(1 / (counts + np.float32(1)), least) * 65535).astype(np.uint16)
    limits[:FIRST_ID] = 0
    return limits


def _drawn(
    limits: NDArray[np.uint16], factor: np.uint32, offset: np.uint32, ids: NDArray[np.int32]
) -> Mask:
    return (ids.astype(np.uint32) * factor + offset) >> 16 < limits[ids]
