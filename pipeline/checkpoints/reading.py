"""Reads a checkpoint's files in few, large requests, several at a time."""

import zlib
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor

from crossfield.pipeline.checkpoints.index import Chunk, Index
from crossfield.pipeline.checkpoints.regions import Region
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

REQUEST_BYTES = 16 << 20
REQUESTS_AT_ONCE = 8

Wanted = tuple[Chunk, Region]


def in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result]:
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        yield from pool.map(function, items, buffersize=REQUESTS_AT_ONCE)


def checking(folder: Location, checksums: Iterable[tuple[str, int]]) -> Generator[None]:
    """Takes a step for each file, and raises at the first that is damaged."""
    return in_threads(lambda entry: _check(folder / entry[0], entry[1]), checksums)


def filling(folder: Location, index: Index, regions: Iterable[Region]) -> Generator[None]:
    """Fills the part of each region that the checkpoint covers, with a step for each request."""
    wanted = [
        (chunk, region)
        for region in regions
        for chunk in index[region.key].chunks
        if region.overlaps(chunk.corner, chunk.size)
    ]
    requests = _requests(wanted)
    for request, stored in zip(requests, in_threads(partial(_read, folder), requests), strict=True):
        for chunk, region in request:
            own = stored.narrow(0, chunk.offset - request[0][0].offset, chunk.length)
            region.fill_from(chunk.corner, index[region.key].decode(chunk, own))
        yield


def _check(file: Location, expected: int) -> None:
    crc = 0
    try:
        with file.open_read() as stream:
            while block := stream.read_buffer(REQUEST_BYTES):
                crc = zlib.crc32(block, crc)
    except FileNotFoundError:
        crc = -1
    if crc != expected:
        raise UserError(f"{file} is damaged.")


def _requests(wanted: list[Wanted]) -> list[list[Wanted]]:
    """Chunks that lie near each other are read at once, with whatever lies between them."""
    requests: list[list[Wanted]] = []
    for chunk, region in sorted(wanted, key=lambda pair: pair[0]):
        first = requests[-1][0][0] if requests else None
        end = chunk.offset + chunk.length
        if not first or first.file != chunk.file or end - first.offset > REQUEST_BYTES:
            requests.append([])
        requests[-1].append((chunk, region))
    return requests


def _read(folder: Location, request: list[Wanted]) -> Tensor:
    first, last = request[0][0], request[-1][0]
    stored = torch.empty(last.offset + last.length - first.offset, dtype=torch.uint8)
    with (folder / first.file).open_read() as stream:
        stream.seek(first.offset)
        if stream.readinto(stored.numpy()) != len(stored):
            raise UserError(f"{folder / first.file} is damaged.")
    return stored
