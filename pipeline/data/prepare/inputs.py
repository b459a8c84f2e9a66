"""What a preparation reads, checked before any work is done."""

import os
import stat
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.config.schema import FEATURE_ROLES
from crossfield.pipeline.data.manifest import SPLITS, Split
from crossfield.pipeline.data.prepare.earlier import Earlier
from crossfield.pipeline.data.prepare.lists import (
    check_sequences,
    with_every_list,
    with_vector_lengths,
)
from crossfield.pipeline.data.raw.files import find_files
from crossfield.pipeline.data.raw.pieces import Piece, plan_pieces
from crossfield.pipeline.data.raw.side import settle, without_side_files
from crossfield.pipeline.data.raw.stamps import Stamp
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

PIECE_BYTES = 32 << 20


@dataclass(frozen=True)
class Inputs:
    data: DataSettings
    files: dict[Split, list[Location]]  # "train" is the log; the others only if they are given
    earlier: Earlier | None
    stamps: dict[Location, Stamp]  # from before the digest, which names the data set by these files

    @classmethod
    def find(cls, data: DataSettings, workdir: str) -> Inputs:
        if data.path is None:
            raise UserError("Give the log to read, as data.path=FILE (or a folder, glob or URI).")
        if not data.columns:
            raise UserError("data.columns is empty. `crossfield init FILE` drafts a config.")
        files = split_files(data)
        data = settle(with_every_list(data), files["train"])
        _check(data)
        check_sequences(data)
        data = with_vector_lengths(data, files["train"])
        earlier = Earlier.find(data.vocabulary_from, workdir) if data.vocabulary_from else None
        if earlier:
            earlier.check_fits(data)
        read = chain(*files.values(), _tables(data))
        return cls(data, files, earlier, {file: Stamp.of(file) for file in read})

    @cached_property
    def pieces(self) -> dict[Split, list[Piece]]:
        """From here on, each piece checks that its own file is unchanged."""
        pieces = {
            split: [
                piece
                for _, alike in groupby(files, self.was_counted)
                for piece in plan_pieces([*alike], self.data, PIECE_BYTES)
            ]
            for split, files in self.files.items()
        }
        for stamp in self.stamps.values():
            stamp.check()
        return pieces

    @cached_property
    def marks(self) -> dict[Location, str]:
        """Of the log's files. A mark stays the same when a file is moved or copied."""
        with ThreadPoolExecutor(16) as pool:
            return dict(zip(self.files["train"], pool.map(_mark, self.files["train"]), strict=True))

    def was_counted(self, file: Location) -> bool:
        return bool(self._earlier_marks) and self.marks.get(file) in self._earlier_marks

    @cached_property
    def _earlier_marks(self) -> set[str]:
        return {*self.earlier.covered.files} if self.earlier else set()

    def check_tables_unchanged(self) -> None:
        for file in _tables(self.data):
            self.stamps[file].check()

    @property
    def all_pieces(self) -> list[Piece]:
        return [piece for pieces in self.pieces.values() for piece in pieces]


def split_files(data: DataSettings) -> dict[Split, list[Location]]:
    """Validation and test files that lie in the log's folder are no part of the log."""
    paths: dict[Split, str | None] = {"train": data.path, "valid": data.valid, "test": data.test}
    files = {s: without_side_files(find_files(path), data) for s, path in paths.items() if path}
    valid, test = ({_identity(f): f for f in files.get(split, ())} for split in SPLITS[1:])
    if both := [file for identity, file in valid.items() if identity in test]:
        raise UserError(
            f"{both[0]} is in both data.valid and data.test, so the model would be tested on the "
            "rows that chose it. Unset data.valid, or give it other files."
        )
    if held_out := valid | test:
        files["train"] = [file for file in files["train"] if _identity(file) not in held_out]
    if not files["train"]:
        raise UserError(
            "Every file of data.path is also in data.valid or data.test, so the model would be "
            "judged on its training rows. Unset those two, or give them other files."
        )
    return files


def _tables(data: DataSettings) -> list[Location]:
    """The inputs beside the log, which any step may read."""
    paths = [side.path for side in data.side_files.values()] + [data.test_negatives]
    return [Location.of(path) for path in paths if path]


def _mark(file: Location) -> str:
    with file.open_read() as stream:
        return f"{stream.size()}-{zlib.crc32(stream.read(1 << 16)):08x}"


def _identity(file: Location) -> object:
    """The same for every link to a file."""
    return os.stat(file.uri)[stat.ST_INO : stat.ST_DEV + 1] if file.is_local else file


def _check(data: DataSettings) -> None:
    labels = data.named("label")
    if not data.named(*FEATURE_ROLES):
        raise UserError("data.columns has no feature: no dense, categorical or multi_hot column.")
    if not (labels or data.is_user_item):
        raise UserError("data.columns has no label. Give one column the role `label`.")
    if not data.is_user_item and (data.split == "leave_one_out" or data.test_negatives):
        key = "data.test_negatives" if data.test_negatives else "data.split=leave_one_out"
        raise UserError(f"{key} needs columns with the roles `user` and `item`.")
    if not data.time and (
        data.split == "time" or (data.split == "leave_one_out" and not data.test)
    ):
        raise UserError(
            f"data.split={data.split} needs a column with the role `time`, and {data.path} has "
            "none. Use data.split=random, or give data.test."
        )
    for name in data.named("user", "item") if data.is_user_item else ():
        if data.fields[name] not in data.counted:
            raise UserError(f"data.columns.{name}: users and items cannot be hashed. Use max_size.")
    if data.negative_rate < 1 and [data.columns[name].kind for name in labels] != ["click"]:
        raise UserError("data.negative_rate needs a label of clicks and non-clicks, and no other.")
