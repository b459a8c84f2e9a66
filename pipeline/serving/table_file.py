"""A block's safetensors file, written piece by piece: the library would hold all of it at once."""

import json
import math
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from crossfield.pipeline.serving.layout import Block

ALIGNMENT = 64
BYTES = {"F32": 4, "I8": 1}


class Span(NamedTuple):
    """Where a tensor's bytes lie in the file."""

    offset: int
    length: int


def write_table(file: Path, block: Block, chunks: Iterable[Tensor], int8: bool) -> dict[str, Span]:
    int8 = int8 and block.width > 1  # a lone number is smaller than its int8 and scale
    shape = (block.rows, block.width)
    tensors = {"scales": ("F32", (block.rows, 1))} if int8 else {}
    tensors["vectors"] = ("I8" if int8 else "F32", shape)
    header, spans = _header(tensors)
    positions = {name: span.offset for name, span in spans.items()}
    file.parent.mkdir(exist_ok=True)
    with file.open("wb") as stream:
        stream.write(header)
        for chunk in chunks:
            for name, part in (quantise(chunk) if int8 else {"vectors": chunk}).items():
                stream.seek(positions[name])
                positions[name] += stream.write(part.contiguous().numpy().data)
    return spans


def quantise(vectors: Tensor) -> dict[str, Tensor]:
    """Each row as int8 times its own scale."""
    scales = (vectors.abs().amax(dim=1, keepdim=True) / 127).clamp(min=torch.finfo().tiny)
    return {"vectors": (vectors / scales).round_().to(torch.int8), "scales": scales}


def _header(tensors: dict[str, tuple[str, tuple[int, int]]]) -> tuple[bytes, dict[str, Span]]:
    entries, spans, end = {}, {}, 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + math.prod(shape) * BYTES[dtype]
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": (start, end)}
        spans[name] = Span(start, end - start)
    text = json.dumps(entries).encode()
    text += b" " * (-(len(text) + 8) % ALIGNMENT)
    header = struct.pack("<Q", len(text)) + text
    return header, {name: Span(len(header) + at, length) for name, (at, length) in spans.items()}
