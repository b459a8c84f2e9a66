"""What preparation does for a user-item log, before encoding and after it."""

import io
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.data.checked import read_table
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import SPLITS, Dataset, Split
from crossfield.pipeline.data.prepare.scratch import Steps
from crossfield.pipeline.data.prepare.stage import Rejects
from crossfield.pipeline.data.raw.pieces import Piece
from crossfield.pipeline.data.raw.reader import read_piece
from crossfield.pipeline.data.user_item.assign import assign
from crossfield.pipeline.data.user_item.interactions import Interactions
from crossfield.pipeline.data.user_item.published import store_negatives
from crossfield.pipeline.data.user_item.titles import store_titles
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location
from crossfield.pipeline.versioned import write_versioned


@dataclass(frozen=True)
class StagedLog:
    """Parquet files of canonical rows, in input order. An absent split is still within "train"."""

    files: dict[Split, list[Location]]
    notes: list[str]
    rejected: int


def stage_log(
    steps: Steps, data: DataSettings, sources: dict[Split, list[Piece]], rejected: Location
) -> StagedLog:
    """Removes repeated pairs and, if asked, leaves one out. Only ids and times are held whole."""
    _check(data)
    folder = steps.scratch / "log"
    origins = [split for split, pieces in sources.items() for _ in pieces]
    pieces = [piece for of_split in sources.values() for piece in of_split]
    read = partial(_read, data, folder, rejected)
    results = steps.run("Reading the log", read, pieces, [piece.size for piece in pieces], "bytes")
    parts = [
        (folder / name, origin)
        for origin, result in zip(origins, results, strict=True)
        for name in result["names"]
    ]
    if not parts:
        raise UserError(f"{data.path} has no rows that can be read.")
    users, items = (pl.Categorical(pl.Categories.random()) for _ in range(2))
    keys = [_keys(data, *part, users, items) for part in parts]
    splits, notes = assign(pl.concat(keys).select(pl.all().to_physical()), data)
    by_part = np.split(splits, np.cumsum([len(part) for part in keys])[:-1])
    jobs = [(file, assigned) for (file, _), assigned in zip(parts, by_part, strict=True)]
    written = steps.run("Splitting the log", _split, jobs)
    given = SPLITS if data.split == "leave_one_out" else sources
    files = {split: [folder / w[split] for w in written if split in w] for split in given}
    return StagedLog(files, notes, sum(result["rejected"] for result in results))


def finish_log(data: DataSettings, staged: StagedLog, dataset: Dataset) -> list[str]:
    """Adds the history, titles and published negatives. Returns notes."""
    folder, interactions = dataset.folder / "encoding", Interactions.of(dataset)
    if not interactions.ratings.nnz:
        raise UserError("No training row has a known user and item. Lower data.min_count.")
    interactions.write(folder)
    write_versioned(dataset.encoding, folder / "encoding.json")
    encoder = Encoder(folder, dataset.encoding)
    store_titles(encoder, [file for files in staged.files.values() for file in files])
    return store_negatives(data.test_negatives, encoder, dataset) if data.test_negatives else []


def _check(data: DataSettings) -> None:
    for name in data.named("user", "item"):
        if data.fields[name] not in data.counted:
            raise UserError(f"data.columns.{name}: users and items cannot be hashed. Use max_size.")
    by_time = data.split == "time" or (data.split == "leave_one_out" and not data.test)
    if by_time and not data.named("time"):
        raise UserError(
            f"data.split={data.split} goes by time, and {data.path} has no time column. "
            "Use data.split=random, or give data.test."
        )


def _read(
    data: DataSettings, folder: Location, rejected: Location, index: int, piece: Piece
) -> dict[str, Any]:
    rejects, names = Rejects(rejected, index), []
    for number, frame in enumerate(
        read_piece(piece, data, rejects if data.skip_malformed else None)
    ):
        if data.label not in frame.columns:
            frame = frame.with_columns(pl.lit(1, pl.Float32).alias(data.label))
        names.append(f"{index}-{number}.parquet")
        _write(frame, folder / names[-1])
    return {"names": names, "rejected": rejects.count}


def _keys(
    data: DataSettings, file: Location, split: Split, users: pl.DataType, items: pl.DataType
) -> pl.DataFrame:
    roles = {name: data.columns[name].role for name in data.named("user", "item", "time")}
    keys = pl.DataFrame(read_table(file, list(roles))).rename(roles)
    by_time = split == "train" and data.split in ("time", "leave_one_out")
    if by_time and "time" in keys.columns and keys["time"].has_nulls():
        raise UserError(f"data.split={data.split} goes by time, and some of {data.path} has none.")
    origin = pl.lit(SPLITS.index(split), pl.Int8)
    return keys.cast({"user": users, "item": items}).with_columns(split=origin)


def _split(_: int, job: tuple[Location, NDArray[np.int8]]) -> dict[Split, str]:
    """Returns the name of each split's file, where the part has rows for it."""
    file, assigned = job
    frame, names = pl.DataFrame(read_table(file)), {}
    for place, split in enumerate(SPLITS):
        if len(rows := frame.filter(assigned == place)):
            names[split] = f"{split}-{file.name}"
            _write(rows, file.parent / names[split])
    return names


def _write(frame: pl.DataFrame, file: Location) -> None:
    content = io.BytesIO()
    frame.write_parquet(content, compression="lz4", statistics=False)
    file.write_bytes(content.getbuffer())
