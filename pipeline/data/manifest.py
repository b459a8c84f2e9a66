"""The stored description of a prepared data set, and of its encoding.

    <dataset>/{train,valid,test}/*.parquet   rows in input order
    <dataset>/encoding/                      all that scoring needs; runs and exports keep a copy
    <dataset>/manifest.json                  written last

Shard columns: `label` (float32); `ids/NAME` (int32, or a list of them) for each field;
`weights/NAME` (a list of float32) for a weighted field; `dense/NAME` (float32, scaled); and
`weight` (float32) and `group` (int64) where the schema has those roles. None holds a null.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from pipeline.config.schema import Schema
from pipeline.errors import UserError
from pipeline.storage import Location
from pipeline.versioned import read_versioned

if TYPE_CHECKING:
    from models.features import Features

Split = Literal["train", "valid", "test"]
SPLITS: tuple[Split, ...] = ("train", "valid", "test")
MISSING_ID, UNSEEN_ID = 0, 1
ROW_GROUP_ROWS = 8192  # small, since a shuffling loader reads short runs of rows


class EncodedField(BaseModel):
    name: str
    size: int  # ids, the missing and unseen ones included
    vocabulary: str
    pooling: Literal["one", "sum", "mean", "weighted"] = "one"
    mean_length: float = 1.0  # ids in a training row


class Encoding(BaseModel):
    """`encoding/encoding.json`: how raw rows become a model's inputs."""

    format_version: int = 1
    raw: Schema
    fields: list[EncodedField]
    dense: list[str]
    negative_rate: float = 1.0  # the share of training negatives that was kept

    @classmethod
    def read(cls, folder: Location) -> "Encoding":
        return read_versioned(cls, folder / "encoding.json")

    def features(self) -> "Features":
        from models.features import Features, Field  # loads torch, which preparation never needs

        fields = {f.name: Field(f.name, f.size, f.vocabulary, f.pooling) for f in self.fields}
        user, item = (
            next(map(fields.get, self.raw.named(role)), None) for role in ("user", "item")
        )
        return Features(tuple(fields.values()), tuple(self.dense), user, item)


class Shard(BaseModel):
    name: str  # of the file in its split's folder
    rows: int


class Manifest(BaseModel):
    format_version: int = 1
    digest: str
    shards: dict[Split, list[Shard]]
    notes: list[str] = []  # what a user should know about these rows, shown in a run's summary


@dataclass(frozen=True)
class Dataset:
    """A prepared data set."""

    folder: Location
    manifest: Manifest
    encoding: Encoding

    @classmethod
    def open(cls, folder: Location) -> "Dataset":
        if not (folder / "manifest.json").exists():
            raise UserError(f"{folder} is not a prepared data set: it has no manifest.json.")
        manifest = read_versioned(Manifest, folder / "manifest.json")
        return cls(folder, manifest, Encoding.read(folder / "encoding"))

    def rows(self, split: Split) -> int:
        return sum(shard.rows for shard in self.manifest.shards[split])

    def files(self, split: Split) -> list[Location]:
        return [self.folder / split / shard.name for shard in self.manifest.shards[split]]
