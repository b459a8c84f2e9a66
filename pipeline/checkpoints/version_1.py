"""Reads a version 1 checkpoint, whose index and chunks are pickles, without running their code."""

import io
import pickle
from typing import Any

import torch
from torch import Tensor

from crossfield.pipeline.checkpoints.index import Chunk, Index, SavedTensor
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

METADATA = ".metadata"
DTYPES = {name for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
CLASSES = {
    "torch": {"Size"},
    "torch.serialization": {"_get_layout"},
    "torch.distributed.checkpoint.filesystem": {"_StorageInfo"},
    "torch.distributed.checkpoint.metadata": {
        "ChunkStorageMetadata", "Metadata", "MetadataIndex", "StorageMeta", "TensorProperties",
        "TensorStorageMetadata", "_MEM_FORMAT_ENCODING",
    },
}  # fmt: skip


class _Inert:
    """Stands in for every allowed class, and only keeps what the pickle gives it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __setstate__(self, value: Any) -> None:
        self.value = value

    def __getitem__(self, key: str | int) -> Any:
        return self.value[key]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in DTYPES:
            return name
        if name in CLASSES.get(module, ()):
            return type(name, (_Inert,), {})  # a new class, since a pickle can alter it
        raise pickle.UnpicklingError(f"it calls {module}.{name}, which no checkpoint does")


class _PickledTensor(SavedTensor):
    def decode(self, chunk: Chunk, stored: Tensor) -> Tensor:
        try:
            return torch.load(io.BytesIO(stored.numpy()), "cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError) as error:
            raise UserError(f"The checkpoint's {chunk.file} is damaged, or not safe.") from error


def read_index(folder: Location) -> Index:
    content = (folder / METADATA).read_bytes()
    try:
        metadata = _Unpickler(io.BytesIO(content)).load()
        places = {
            (at["fqn"], at["offset"].value): (info["relative_path"], info["offset"], info["length"])
            for at, info in metadata["storage_data"].items()
        }
        return {
            key: _PickledTensor(
                dtype=saved["properties"][0],
                shape=saved["size"].value,
                chunks=[
                    (*places[key, c["offsets"].value], c["offsets"].value, c["sizes"].value)
                    for c in saved["chunks"]
                ],
            )
            for key, saved in metadata["state_dict_metadata"].items()
        }
    except Exception as error:  # a pickle can fail in any way
        cause = str(error).partition("\n")[0]
        raise UserError(f"{folder / METADATA} is damaged, or not safe: {cause}") from error
