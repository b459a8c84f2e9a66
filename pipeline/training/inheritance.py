"""What a warm start takes from the earlier run, and what starts fresh."""

from functools import cached_property

import numpy as np
import torch

from crossfield.models.base import Model
from crossfield.models.features import Bag
from crossfield.pipeline.checkpoints.checkpoint import DENSE, Checkpoint
from crossfield.pipeline.checkpoints.regions import state_key, table_key
from crossfield.pipeline.checkpoints.store import best_checkpoint
from crossfield.pipeline.config.model import build_model
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.hiding import Mask
from crossfield.pipeline.data.manifest import UNSEEN_ID, Dataset
from crossfield.pipeline.embedding.layout import StoredTable
from crossfield.pipeline.runs import Run
from crossfield.pipeline.training.sharded_model import ShardedModel

MOST_NAMED = 10  # of the parts that start fresh


class Inheritance:
    def __init__(self, earlier: Run, dataset: Dataset) -> None:
        self._earlier = earlier
        self._old = Encoder.open(earlier.encoding)
        self._new = Encoder(dataset.folder / "encoding", dataset.encoding)

    @cached_property
    def new_ids(self) -> dict[str, Mask]:
        """By vocabulary that has changed: the ids whose values had another id then, or none."""
        masks = {}
        for name, now in self._new.encoding.vocabularies.items():
            if self._old.encoding.vocabularies.get(name, now).digest != now.digest:
                old, new = (side.vocabulary(name)["value"] for side in (self._old, self._new))
                masks[name] = np.ones(now.size, bool)
                masks[name][: len(old)] = old.ne_missing(new[: len(old)]).to_numpy()
        return masks

    def load(self, sharded: ShardedModel, seed: int) -> str | None:
        """Every rank calls this, on a new model. Says which parts start fresh, if any do."""
        checkpoint, model = best_checkpoint(self._earlier.trained(), shared=True), sharded.model
        before = build_model(self._earlier.model_choice(), self._old.encoding.features())
        renumbered, keys, fresh_rows, fresh = _renumbered(before, model), set(), {}, []
        own = model.extra_new_ids({name: torch.tensor(new) for name, new in self.new_ids.items()})
        new_ids = self.new_ids | {name: new.numpy() for name, new in own.items()}
        for pack in sharded.head.packs:
            for stored in pack.stored:
                saved = 0 if stored.vocabulary in renumbered else _saved_rows(checkpoint, stored)
                rows = np.arange(stored.rows) >= saved
                fresh_rows[stored.name] = rows | new_ids.get(stored.vocabulary, False)
                if saved:
                    keys |= {table_key(part.table, stored.vocabulary) for part in stored.parts}
                    keys.add(state_key(pack.optimizer.name, stored.name))
                else:
                    fresh.append(f"the table {stored.name}")
        # A layer of an unchanged shape may still have learnt another feature in some place.
        shapes = {DENSE + name: value.shape for name, value in model.state_dict().items()}
        fitting = {key for key, shape in shapes.items() if checkpoint.shape(key) == shape}
        whole = self._old.encoding.layout == self._new.encoding.layout and fitting == {*shapes}
        one_label = len(self._new.encoding.targets) == 1  # so a lone number is still its bias
        keys |= (
            fitting if whole else {key for key in fitting if shapes[key].numel() == 1 and one_label}
        )
        with sharded.tables.uncached():
            checkpoint.read_into(region for region in sharded.regions() if region.key in keys)
            sharded.tables.initialise(seed, fresh_rows)
        if whole:
            sharded.dense_optimizer.load(checkpoint)
        if len(fresh) > MOST_NAMED:
            fresh[MOST_NAMED:] = [f"{len(fresh) - MOST_NAMED:,} more tables"]
        fresh += ["the dense layers"] * (not keys >= {*shapes})
        return f"Started fresh, as the columns have changed: {', '.join(fresh)}." if fresh else None


def _saved_rows(checkpoint: Checkpoint, stored: StoredTable) -> int:
    """0 unless every part of the table is there, at its width."""
    for part in stored.parts:
        rows, width = checkpoint.shape(table_key(part.table, stored.vocabulary)) or (0, 0)
        if rows > stored.rows or width != len(part.columns):
            return 0
    return rows


def _renumbered(old: Model, new: Model) -> set[str]:
    """The models' own fields, such as crosses, that give one row different ids."""

    def probe(model: Model) -> dict[str, list[int]]:
        bags = {field.name: Bag(torch.tensor([UNSEEN_ID])) for field in model.features.fields}
        made = model.extra_ids(bags, torch.Generator().manual_seed(0))
        return {name: bag.ids.tolist() for name, bag in made.items()}

    before, now = probe(old), probe(new)
    return {name for name in now if now[name] != before.get(name)}
