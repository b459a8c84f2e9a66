"""Writes the regions of all ranks as safetensors files of bounded size, and their index."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import torch
import torch.distributed as dist
from safetensors.torch import save

from crossfield.pipeline.checkpoints.index import Chunk, Index, SavedTensor
from crossfield.pipeline.checkpoints.reading import in_threads
from crossfield.pipeline.checkpoints.regions import Region
from crossfield.pipeline.checkpoints.together import together
from crossfield.pipeline.ranks import from_all_ranks
from crossfield.pipeline.storage import Location

FILE_BYTES = 16 << 20


class _File(NamedTuple):
    name: str
    checksum: int
    tensors: list[tuple[str, SavedTensor]]


def write_regions(folder: Location, regions: Iterable[Region]) -> tuple[Index, dict[str, int]]:
    """Every rank calls this. Gives the index and the checksums of what all have written."""
    chunks = [c for region in regions for c in region.in_chunks(FILE_BYTES) if c.tensor.numel()]
    own = together(in_threads(partial(_write, folder), enumerate(_packed(_own_share(chunks)))))
    files = [file for written in from_all_ranks(own) for file in written]
    index: Index = {}
    for key, part in (entry for file in files for entry in file.tensors):
        if index.setdefault(key, part) is not part:
            index[key].chunks += part.chunks
    return index, {file.name: file.checksum for file in files}


def _own_share(chunks: list[Region]) -> list[Region]:
    """A chunk that several ranks hold is written by the one with the least to write."""
    holders = defaultdict(list)
    for rank, held in enumerate(from_all_ranks([(_name(c), c.tensor.nbytes) for c in chunks])):
        for chunk in held:
            holders[chunk].append(rank)
    loads, writers = [0] * dist.get_world_size(), {}
    for (name, size), ranks in sorted(holders.items(), key=lambda item: len(item[1])):
        writers[name] = writer = min(ranks, key=loads.__getitem__)
        loads[writer] += size
    return [chunk for chunk in chunks if writers[_name(chunk)] == dist.get_rank()]


def _packed(chunks: list[Region]) -> Iterator[list[Region]]:
    file: list[Region] = []
    size = 0
    for chunk in chunks:
        if file and size + chunk.tensor.nbytes > FILE_BYTES:
            yield file
            file, size = [], 0
        file.append(chunk)
        size += chunk.tensor.nbytes
    if file:
        yield file


def _write(folder: Location, numbered: tuple[int, list[Region]]) -> _File:
    number, chunks = numbered
    name = f"rank{dist.get_rank()}-{number:05d}.safetensors"
    # Copies, since safetensors refuses views, and tensors that share memory.
    content = save(
        {
            _name(chunk): chunk.tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
            for chunk in chunks
        }
    )
    with (folder / name).open_write() as stream:
        stream.write(content)

    header_end = 8 + int.from_bytes(content[:8], "little")
    header, tensors = json.loads(content[8:header_end]), []
    for chunk in chunks:
        start, stop = header[_name(chunk)]["data_offsets"]
        place = Chunk(name, header_end + start, stop - start, chunk.corner, (*chunk.tensor.shape,))
        dtype = str(chunk.tensor.dtype).removeprefix("torch.")
        tensors.append((chunk.key, SavedTensor(dtype=dtype, shape=chunk.shape, chunks=[place])))
    return _File(name, zlib.crc32(content), tensors)


def _name(chunk: Region) -> str:
    return f"{chunk.key}@{','.join(map(str, chunk.corner))}"
