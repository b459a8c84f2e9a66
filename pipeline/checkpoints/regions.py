"""Rectangles of global tensors, and the `torch.distributed.checkpoint` planners that move them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.distributed.checkpoint import DefaultLoadPlanner, DefaultSavePlanner
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    MetadataIndex,
    TensorProperties,
)
from torch.distributed.checkpoint.planner import (
    LoadPlan,
    SavePlan,
    TensorWriteData,
    WriteItem,
    WriteItemType,
)
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

CHUNK_VALUES = 4 << 20  # the most that is copied at a time


def table_key(table: str, vocabulary: str) -> str:
    return f"table/{table}/{vocabulary}"


@dataclass(frozen=True)
class Region:
    """`tensor` is the part of the global tensor `key` that starts at `corner`."""

    key: str
    shape: tuple[int, ...]
    corner: tuple[int, ...]
    tensor: Tensor

    @classmethod
    def whole(cls, key: str, tensor: Tensor) -> Region:
        return cls(key, tuple(tensor.shape), (0,) * tensor.dim(), tensor.detach())

    @property
    def index(self) -> MetadataIndex:
        return MetadataIndex(self.key, self.corner)

    @property
    def chunk(self) -> ChunkStorageMetadata:
        return ChunkStorageMetadata(torch.Size(self.corner), self.tensor.shape)

    def in_chunks(self) -> Iterator[Region]:
        if self.tensor.numel() <= CHUNK_VALUES:
            yield self
            return
        rows = max(CHUNK_VALUES // self.tensor[0].numel(), 1)
        for start in range(0, len(self.tensor), rows):
            corner = (self.corner[0] + start, *self.corner[1:])
            yield replace(self, corner=corner, tensor=self.tensor[start : start + rows])


class RegionSaver(DefaultSavePlanner):
    """A region that several ranks hold is written by one of them."""

    def __init__(self, regions: Iterable[Region]) -> None:
        super().__init__()
        chunks = (chunk for region in regions for chunk in region.in_chunks())
        self._regions = {chunk.index: chunk for chunk in chunks if chunk.tensor.numel()}

    def create_local_plan(self) -> SavePlan:
        items = []
        for index, region in self._regions.items():
            properties = TensorProperties(region.tensor.dtype)
            data = TensorWriteData(region.chunk, properties, torch.Size(region.shape))
            items.append(WriteItem(index, WriteItemType.SHARD, tensor_data=data))
        self.plan = SavePlan(items, planner_data={})
        return self.plan

    def lookup_object(self, index: MetadataIndex) -> Tensor:
        # A copy, since saving a view would write all the memory behind it.
        return self._regions[index].tensor.clone(memory_format=torch.contiguous_format)


class RegionLoader(DefaultLoadPlanner):
    """Fills the part of each region that the checkpoint covers."""

    def __init__(self, regions: Iterable[Region]) -> None:
        super().__init__()
        self._regions = {region.index: region for region in regions if region.tensor.numel()}

    def create_local_plan(self) -> LoadPlan:
        assert self.metadata is not None
        items = []
        for region in self._regions.values():
            saved = self.metadata.state_dict_metadata[region.key]
            items += create_read_items_for_chunk_list(region.key, saved, [region.chunk])  # type: ignore[arg-type]
        return LoadPlan(items)

    def lookup_tensor(self, index: MetadataIndex) -> Tensor:
        return self._regions[index].tensor
