"""An earlier encoding, which new days are encoded with."""

from dataclasses import dataclass

import polars as pl

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.config.schema import FEATURE_ROLES, Schema
from crossfield.pipeline.data.checked import damaged
from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.manifest import (
    Counted,
    Dataset,
    EncodedSequence,
    Encoding,
    Manifest,
    is_prepared,
)
from crossfield.pipeline.data.prepare.scratch import read_batch
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run
from crossfield.pipeline.storage import Location

_VALUE_BYTES = 24  # a view and a count


@dataclass(frozen=True)
class Earlier:
    folder: Location  # its `encoding/`
    encoding: Encoding
    partitions: dict[Location, int]  # the files of its data set's `counts/`, and their bytes
    checksums: dict[str, int]  # of those files, by name
    covered: Counted  # by those counts

    @classmethod
    def find(cls, reference: str, workdir: str) -> Earlier:
        """From the folder of a data set, run or export, or a run's name."""
        dataset = home = Location.of(reference)
        if (home / "run.json").exists() or not home.exists():
            run = Run.find(reference, workdir)
            home, dataset = run.folder, Location(run.record().dataset)
        elif not any((home / name).exists() for name in ("manifest.json", "export.json")):
            raise UserError(f"data.vocabulary_from: {home} is no finished data set, run or export.")
        counts = (dataset / "counts").entries() if is_prepared(dataset) else []
        manifest = Dataset.open(dataset).manifest if counts else Manifest(digest="", shards={})
        checksums = manifest.counts
        partitions = {file: info.size for file, info in counts if file.name.startswith("part-")}
        if lost := checksums.keys() - {file.name for file in partitions}:
            raise damaged(dataset / "counts" / min(lost))
        folder = home / "encoding"
        return cls(folder, Encoding.read(folder), partitions, checksums, manifest.counted)

    @property
    def counted(self) -> list[str]:
        return sorted(name for name, stored in self.encoding.vocabularies.items() if stored.file)

    def check_fits(self, data: DataSettings) -> None:
        """Refuse settings under which the old ids or scalers would not mean what they did."""
        before, now = _encoded_as(self.encoding.raw), _encoded_as(data)
        for name in now:
            if before.get(name, now[name]) != now[name]:
                raise UserError(
                    f"data.vocabulary_from: column {name} differs from {self.folder.parent}. "
                    "Describe it as then, or fit a new vocabulary."
                )
            if name not in before and not data.extend_vocabulary:
                raise UserError(
                    f"data.columns.{name} is new, so it cannot be encoded while "
                    "data.extend_vocabulary=false. Remove either."
                )
        for name in {*self.counted} & {*data.counted}:
            size, cap = self.encoding.vocabularies[name].size, data.limits(name)[1]
            if cap and size > cap:
                raise UserError(
                    f"data.vocabulary_from: {name} already has {size:,} ids, more than the "
                    f"max_size of {cap:,}. Raise max_size, or fit a new vocabulary."
                )

    def count_sources(self) -> dict[Location, int]:
        """Where counts are carried from, with sizes: else from the kept values alone."""
        kept = sum(self.encoding.vocabularies[name].size for name in self.counted)
        return self.partitions or {self.folder: kept * _VALUE_BYTES}

    def counts(self, source: Location, name: str) -> pl.DataFrame | None:
        """Each value's `count`, and for how many data sets it has been `idle`."""
        if name not in self.counted:
            return None
        if self.partitions:
            counts = pl.DataFrame(read_batch(source, self.counted.index(name)))
        else:
            counts = self.vocabulary(name).drop_nulls()
        return counts.select("value", "count", idle=pl.col("idle") if "idle" in counts else 0)

    def check_counts(self, source: Location) -> None:
        if self.checksums and source.checksum() != self.checksums.get(source.name):
            raise damaged(source)

    def events(self, sequence: EncodedSequence) -> dict[Location, int]:
        """The files of the stored events that this sequence goes on from, and their rows."""
        for old in self.encoding.sequences:
            if (old.of, old.by, old.where) == (sequence.of, sequence.by, sequence.where):
                return {self.folder / name: rows for name, rows in old.files.items()}
        return {}

    def vocabulary(self, name: str) -> pl.DataFrame:
        return Encoder(self.folder, self.encoding).vocabulary(name)


def _encoded_as(schema: Schema) -> dict[str, tuple[object, ...]]:
    columns = ((name, schema.columns[name]) for name in schema.named(*FEATURE_ROLES))
    return {
        name: (
            c.role,
            c.bucket,
            c.scale,
            c.pooling,
            c.vocabulary or name,
            c.hash_size,
            c.part,
            c.of,
            c.length,
        )
        for name, c in columns
    }
