"""The stored description of a prepared data set, and of its encoding.

    <dataset>/{train,valid,test}/*.parquet   rows in input order
    <dataset>/encoding/                      all that scoring needs; runs and exports keep a copy
    <dataset>/counts/                        every training value's count, for a later extension
    <dataset>/rejected/                      malformed rows, if they were skipped
    <dataset>/manifest.json                  written last

Shard columns: `label` (float32), or of several labels `label/NAME`, NaN where one is not defined;
`ids/NAME` (int32, or a list of them) for each field; `weights/NAME` (a list of float32) for a
weighted field; `dense/NAME` (float32, scaled); `vectors/NAME` (a fixed-size list of float32,
scaled); for a sequence, `ids/NAME/OF` and `gaps/NAME` (lists of int32 and float32, oldest first);
and `weight` (float32) and `group` (int64) where the schema has those. None holds a null.
"""

import json
import math
import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, SerializerFunctionWrapHandler, model_serializer, model_validator

from crossfield.pipeline.config.schema import Column, LabelKind, Schema
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location
from crossfield.pipeline.versioned import Versioned, read_versioned

if TYPE_CHECKING:
    from crossfield.models.features import Features

Split = Literal["train", "valid", "test"]
SPLITS: tuple[Split, ...] = ("train", "valid", "test")
MISSING_ID, UNSEEN_ID, FIRST_ID = 0, 1, 2  # the last is the lowest id of a real value
ROW_GROUP_ROWS = 8192  # small, since a shuffling loader holds one for each of its lanes
ROW_GROUP_BYTES = 2 << 20  # in memory, so wide rows come in smaller groups


class Sealed(Versioned):
    """Stored with a `checksum` of its other keys, which version 1 lacks."""

    @model_serializer(mode="wrap", when_used="json")
    def _seal(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        values: dict[str, Any] = serialize(self)
        return values | {"checksum": _checksum(values)}

    @model_validator(mode="before")
    @classmethod
    def _check(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "checksum" in values and values["checksum"] != _checksum(values):
            raise ValueError("its checksum differs")
        return values


def _checksum(values: dict[str, Any]) -> int:
    content = {key: values[key] for key in values if key not in ("checksum", "format_version")}
    return zlib.crc32(json.dumps(content).encode())


class EncodedField(BaseModel):
    name: str
    size: int  # ids, the missing and unseen ones included
    vocabulary: str
    pooling: Literal["one", "sum", "mean", "weighted"] = "one"
    mean_length: float = 1.0  # ids in a training row


class EncodedSequence(BaseModel):
    name: str
    of: list[str]  # the fields whose vocabularies and tables it shares
    max_length: int
    by: str | None = None
    where: str | None = None
    mean_length: float = 0.0  # events in a training row
    files: dict[str, int] = {}  # in `encoding/`, of each key's newest events; with their rows

    @property
    def columns(self) -> list[str]:
        """Of a shard. A gap is the time from an event to the row, or else a count of events."""
        return [*(f"ids/{self.name}/{name}" for name in self.of), f"gaps/{self.name}"]


class EncodedTarget(BaseModel):
    """A label, and its weighted scale in the stored training rows where it is defined."""

    name: str
    kind: LabelKind
    given: str | None
    column: str  # of a shard
    measured: bool = False  # if not, the scale is a fair coin's
    mean: float = 0.5
    spread: float = 0.5  # the standard deviation, or 1 if all are equal
    lowest: float = 0.0
    highest: float = 1.0


def targets_of(schema: Schema) -> list[EncodedTarget]:
    """Their scales aside. A user-item log without a label is given one, of ones."""
    labels = {name: schema.columns[name] for name in schema.named("label")}
    return [
        EncodedTarget(
            name=name,
            kind=label.kind,
            given=label.given,
            column=f"label/{name}" if len(labels) > 1 else "label",
        )
        for name, label in (labels or {"label": Column(role="label")}).items()
    ]


class Vocabulary(BaseModel):
    size: int
    # Parquet, or None if values are hashed. For each id: its `value` and `count`; under
    # `expire_after`, for how many data sets it has been `idle`; and under `count_held_out`, whether
    # it is `untrained` until the final pass.
    file: str | None
    digest: str  # of the values, in order
    lineage: list[str] = []  # digests of the vocabularies that this one extends
    first_size: int | None = None  # before it grew, if it has


class Scaler(BaseModel):
    """A dense input is (f(x) - mean) / spread, for the f that the other fields choose."""

    log: bool = False  # f(x) = sign(x) ln(1 + |x|)
    quantiles: list[tuple[float, float]] = []  # f interpolates these points (x, rank)
    mean: float = 0.0
    spread: float = 1.0
    limit: float | None = None  # on the result's size


class Encoding(Sealed):
    """`encoding/encoding.json`: how raw rows become a model's inputs."""

    raw: Schema
    fields: list[EncodedField]
    dense: list[str]
    vectors: dict[str, int] = {}  # with their lengths
    sequences: list[EncodedSequence] = []
    targets: list[EncodedTarget] = targets_of(Schema())
    negative_rate: float = 1.0  # the share of training negatives that was kept
    vocabularies: dict[str, Vocabulary] = {}
    scalers: dict[str, Scaler] = {}
    events: list[str] = []  # the files of a user-item log's events, in `encoding/`

    @classmethod
    def from_version_1(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Only a user-item log's label had its scale recorded."""
        [target] = targets_of(Schema.model_validate(values["raw"]))
        if values["ratings"]:
            target.measured = True
            target.mean, target.spread, target.lowest, target.highest = values["ratings"]
        return values | {"targets": [target]}

    @classmethod
    def read(cls, folder: Location) -> Encoding:
        return read_versioned(cls, folder / "encoding.json")

    @property
    def layout(self) -> tuple[object, ...]:
        """A model's inputs, sizes aside, and its outputs if it has several."""
        fields = [(f.name, f.vocabulary, f.pooling) for f in self.fields]
        sequences = [(s.name, s.of) for s in self.sequences]
        targets = [target.name for target in self.targets if self.targets[1:]]
        return fields, self.dense, [*self.vectors.items()], sequences, targets

    def encodes_otherwise(self, earlier: Encoding) -> list[str]:
        """The features of both whose ids or numbers differ in meaning. Ids may have been added."""
        renumbered = [
            name
            for name, now in self.vocabularies.items()
            if earlier.vocabularies.get(name, now).digest not in (now.digest, *now.lineage)
        ]
        return renumbered + [
            n for n, now in self.scalers.items() if earlier.scalers.get(n, now) != now
        ]

    @property
    def id_columns(self) -> dict[str, str]:
        """By feature, the shard column whose ids are counted: of a sequence, its first."""
        fields = {field.name: f"ids/{field.name}" for field in self.fields}
        return fields | {sequence.name: sequence.columns[0] for sequence in self.sequences}

    @property
    def ids_per_row(self) -> dict[str, float]:
        """By a model's field: the mean over the training rows."""
        events = {f"{s.name}/{of}": s.mean_length for s in self.sequences for of in s.of}
        return {field.name: field.mean_length for field in self.fields} | events | self.vectors

    def features(self) -> Features:
        from crossfield.models.features import Features, Field, RatingScale, SequenceField, Target

        first_sizes = {name: stored.first_size for name, stored in self.vocabularies.items()}
        fields = {
            f.name: Field(f.name, f.size, f.vocabulary, f.pooling, first_sizes.get(f.vocabulary))
            for f in self.fields
        }
        fields |= {name: Field(name, size, name, "weighted") for name, size in self.vectors.items()}
        user, item = (
            next(map(fields.get, self.raw.named(role)), None) for role in ("user", "item")
        )
        first = self.targets[0]
        ratings = RatingScale(first.mean, first.spread, first.lowest, first.highest)
        targets = tuple(Target(t.name, t.kind, t.given) for t in self.targets)
        sequences = tuple(
            SequenceField(s.name, tuple(fields[of] for of in s.of), s.max_length)
            for s in self.sequences
        )
        every = (*fields.values(), *(mean for sequence in sequences for mean in sequence.means))
        towers = self.raw.towers
        items = tuple(name for name in towers if towers[name] == "item")
        items += tuple(mean.name for s in sequences if s.name in items for mean in s.means)
        unplaced = tuple(
            name for name in dict.fromkeys([*fields, *self.dense]) if name not in towers
        )
        vectors = tuple(self.vectors)
        return Features(
            every,
            tuple(self.dense),
            user,
            item,
            ratings,
            targets,
            sequences,
            vectors,
            items,
            unplaced,
        )


class Shard(BaseModel):
    name: str  # of the file in its split's folder
    rows: int
    group_rows: int = ROW_GROUP_ROWS


def shard_name(chunk: int) -> str:
    return f"part-{chunk:08d}.parquet"


class TargetTally(BaseModel):
    """Of the rows where a target is defined, unweighted."""

    rows: int
    sum: float


class Tally(BaseModel):
    """What a split's rows hold."""

    targets: dict[str, TargetTally] = {}  # by shard column
    values: dict[str, int] = {}  # by feature: a list's values count one by one, an empty list once
    missing: dict[str, int] = {}
    unseen: dict[str, int] = {}


class Counted(BaseModel):
    """What a data set's counts cover, so that an overlapping window does not count it again."""

    files: list[str] = []  # marks of their content
    until: float | None = None  # the latest time


class Manifest(Sealed):
    digest: str
    shards: dict[Split, list[Shard]]
    notes: list[str] = []  # what a user should know about these rows, shown in a run's summary
    tallies: dict[Split, Tally] = {}
    rejected_rows: int = 0
    counts: dict[str, int] = {}  # the CRC-32 of each file in `counts/`
    counted: Counted = Counted()

    @classmethod
    def from_version_1(cls, values: dict[str, Any]) -> dict[str, Any]:
        for split, tally in values["tallies"].items():
            rows = sum(shard["rows"] for shard in values["shards"][split])
            tally["targets"] = {"label": {"rows": rows, "sum": tally.pop("label_sum")}}
        return values


def is_prepared(folder: Location) -> bool:
    return (folder / "manifest.json").exists()


@dataclass(frozen=True)
class Dataset:
    """A prepared data set."""

    folder: Location
    manifest: Manifest
    encoding: Encoding

    @classmethod
    def open(cls, folder: Location) -> Dataset:
        if not is_prepared(folder):
            raise UserError(f"{folder} is not a prepared data set: it has no manifest.json.")
        manifest = read_versioned(Manifest, folder / "manifest.json")
        encoding = Encoding.read(folder / "encoding")
        if not encoding.targets[0].measured:  # version 1 has the mean in its tally alone
            tally, target = manifest.tallies["train"].targets["label"], encoding.targets[0]
            target.mean = tally.sum / tally.rows
            if target.kind == "click":
                target.spread = math.sqrt(target.mean * (1 - target.mean)) or 1
        return cls(folder, manifest, encoding)

    def rows(self, split: Split) -> int:
        return sum(shard.rows for shard in self.manifest.shards[split])

    def files(self, split: Split) -> list[Location]:
        return [self.folder / split / shard.name for shard in self.manifest.shards[split]]
