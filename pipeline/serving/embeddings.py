"""The vector of each value of a feature, and the values whose vectors are nearest."""

import numpy as np
import polars as pl
import torch

from crossfield.models.features import Field
from crossfield.pipeline.data.manifest import FIRST_ID
from crossfield.pipeline.data.user_item.catalogue import Catalogue
from crossfield.pipeline.errors import UserError, suggestion
from crossfield.pipeline.serving.lookup import gather
from crossfield.pipeline.serving.recommend import check_top
from crossfield.pipeline.serving.scorer import Scorer
from crossfield.pipeline.serving.tables import canonical_ids
from crossfield.pipeline.tasks.user_item import UserItemTask

ROWS_A_CALL = 512


class Embeddings:
    """What the model computes for a user or an item, or else the feature's rows of its tables."""

    def __init__(self, scorer: Scorer, name: str | None = None) -> None:
        """Without a name, of the items."""
        features, encoding = scorer.model.features, scorer.encoder.encoding
        listed = [f.name for f in encoding.fields if encoding.vocabularies[f.vocabulary].file]
        if (name := name or (features.item.name if features.item else "")) not in listed:
            what = f"{name} is not a feature with a vocabulary" if name else "Give --field"
            raise UserError(f"{what}. {suggestion(name, listed)}")
        [self._field] = (field for field in features.fields if field.name == name)
        self._scorer = scorer
        with torch.no_grad():
            values, vectors = self._computed(self._field) or self._stored(self._field)
        self.values, self.vectors = values[FIRST_ID:].alias("value"), vectors.numpy()

    def frame(self) -> pl.DataFrame:
        vectors = pl.Series("vector", self.vectors).arr.to_list()
        return pl.DataFrame([self.values, vectors])

    def similar(self, value: object, top: int) -> pl.DataFrame:
        """By cosine, the value itself aside."""
        check_top(top)
        [text] = canonical_ids([value], self._scorer.encoder.schema, self._field.name)
        if (row := self.values.index_of(text) if text else None) is None:
            raise UserError(f"The model does not know the {self._field.name} {value}.")
        norms = np.linalg.norm(self.vectors, axis=1).clip(min=1e-12)
        cosines = self.vectors @ self.vectors[row] / (norms * norms[row])
        cosines[row] = -np.inf
        rows = torch.from_numpy(cosines).topk(min(top, len(cosines) - 1)).indices.numpy()
        columns = {"rank": 1 + np.arange(len(rows)), "item": self.values.gather(rows)}
        if self._field == self._scorer.model.features.item:
            titles = Catalogue(self._scorer.encoder, "item").titles()
            columns |= {} if titles is None else {"title": titles.gather(FIRST_ID + rows)}
        return pl.DataFrame(columns | {"score": cosines[rows]})

    def _computed(self, field: Field) -> tuple[pl.Series, torch.Tensor] | None:
        task = self._scorer.task
        if not (isinstance(task, UserItemTask) and field in (task.model.user, task.model.item)):
            return None
        if not (compute := task.model.computed(field)):
            return None
        values = task.values(field)
        parts = np.array_split(np.arange(FIRST_ID, len(values)), len(values) // ROWS_A_CALL + 1)
        return values, torch.cat([compute(self._scorer.inputs(task.side(field, p))) for p in parts])

    def _stored(self, field: Field) -> tuple[pl.Series, torch.Tensor]:
        """Side by side. First-order weights are left out, unless they are all that there is."""
        rows = torch.arange(FIRST_ID, field.size)
        parts = [
            gather(matrix, rows + block.first_row[field.vocabulary])
            for block, matrix in self._scorer.tables
            if field.vocabulary in block.first_row
        ]
        if not parts:
            raise UserError(f"This model does not read {field.name}.")
        wide = [part for part in parts if part.shape[1] > 1]
        return pl.Series(self._scorer.encoder.values(field.name)), torch.cat(wide or parts, 1)
