"""`tensors.json`: where the chunks of a checkpoint's tensors lie."""

from typing import NamedTuple

import torch
from pydantic import BaseModel, TypeAdapter
from torch import Tensor

from crossfield.pipeline.checkpoints.regions import Shape

INDEX = "tensors.json"


class Chunk(NamedTuple):
    file: str
    offset: int
    length: int
    corner: Shape
    size: Shape


class SavedTensor(BaseModel):
    dtype: str
    shape: Shape
    chunks: list[Chunk] = []

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)

    def decode(self, chunk: Chunk, stored: Tensor) -> Tensor:
        """A chunk's values, from its bytes."""
        return stored.view(self.torch_dtype).view(chunk.size)


Index = dict[str, SavedTensor]
INDEX_JSON = TypeAdapter(Index)
