"""The name of a data set: a digest of its inputs, and of the settings that shape it."""

import hashlib
import json
from typing import Any

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.data.prepare.inputs import Inputs
from crossfield.pipeline.data.raw.stamps import Stamp
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

RECIPE = 2  # raised by a release that prepares the same input differently
HASHED_BYTES = 64 << 20  # files up to this total are known by their content


def digest_of(inputs: Inputs) -> str:
    data, earlier = inputs.data, inputs.earlier
    files: dict[str, list[Location]] = {str(split): f for split, f in inputs.files.items()}
    files["side"] = [Location.of(side.path) for side in data.side_files.values()]
    if data.test_negatives:
        files["negatives"] = [Location.of(data.test_negatives)]
    if earlier:
        files["earlier"] = [file for file, info in earlier.folder.entries(True) if info.is_file]
        files["counts"] = list(earlier.partitions) if data.extend_vocabulary else []
    recipe = RECIPE, _effective(data), {name: _marks(group) for name, group in files.items()}
    return hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:16]


def _effective(data: DataSettings) -> dict[str, Any]:
    """Settings at their defaults are left out, so that a release may add more."""
    unused = {"path", "valid", "test", "test_negatives", "vocabulary_from", "min_count", "max_size"}
    for split in ("valid", "test"):
        if getattr(data, split) or data.split == "leave_one_out":
            unused.add(f"{split}_fraction")
    splits_log = (data.valid_fraction and not data.valid) or (data.test_fraction and not data.test)
    if not splits_log and data.split != "leave_one_out":
        unused.add("split")
    if not data.vocabulary_from:
        unused.add("expire_after")
    if not data.count_held_out:
        unused.add("count_held_out")
    by_chance = data.split == "leave_one_out" or (data.split == "random" and splits_log)
    if not by_chance and data.negative_rate == 1:
        unused.add("seed")
    values = data.model_dump(exclude=unused, exclude_defaults=True)
    for name, column in values["columns"].items():
        column.pop("min_count", None)
        column.pop("max_size", None)
        if name in data.counted and data.extend_vocabulary:
            column["limits"] = data.limits(name)
    return values


def _marks(files: list[Location]) -> list[tuple[Any, ...]]:
    """For each file, something that changes whenever its content does."""
    stamps = [Stamp.of(file) for file in files]
    for file in files:
        if not file.info().is_file:
            raise UserError(f"There is no file {file}.")
    if sum(stamp.size for stamp in stamps) > HASHED_BYTES:
        return [(stamp.file.uri, stamp.size, *stamp.marks) for stamp in stamps]
    return [(file.uri, hashlib.sha256(file.read_bytes()).hexdigest()) for file in files]
