"""An export's folder. Imports no torch, so that rows can be read while torch loads.

export.json                      with the other files' checksums; written last
encoding/                        as in the run
model.py                         the user's own model, if any
dense.safetensors                the model's state
tables/TABLE-WIDTH.safetensors   one for each block
model.onnx                       reads the tables from those files
items.faiss                      an index, for recommending from a large catalogue
MLmodel and its kin              the folder is an MLflow model too
"""

from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

from pydantic import BaseModel

from crossfield.pipeline.config.evaluation import EvaluationSettings
from crossfield.pipeline.config.model import user_model_file
from crossfield.pipeline.config.settings import ModelChoice
from crossfield.pipeline.config.train import Goal
from crossfield.pipeline.data.manifest import Encoding, Sealed
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import ModelRecord, Run
from crossfield.pipeline.storage import Location
from crossfield.pipeline.versioned import read_versioned, write_versioned

RECORD_FILE, DENSE_FILE, ONNX_FILE = "export.json", "dense.safetensors", "model.onnx"
INDEX_FILE = "items.faiss"
_SCORED_FROM = ("encoding", "tables", "model.py", DENSE_FILE, ONNX_FILE, INDEX_FILE)


class Block(BaseModel):
    """One matrix: a table's vocabularies of one width, stacked so that one gather serves them."""

    table: str
    width: int
    rows: int = 0
    first_row: dict[str, int] = {}  # by vocabulary

    def sizes(self) -> dict[str, int]:
        ends = [*self.first_row.values(), self.rows][1:]
        spans = zip(self.first_row.items(), ends, strict=True)
        return {vocabulary: end - first for (vocabulary, first), end in spans}


def block_file(block: Block) -> str:
    return f"tables/{quote(block.table, safe='')}-{block.width}.safetensors"


def score_names(encoding: Encoding) -> dict[str, str]:
    """By target: its column in a file of scores, and its output of the ONNX graph."""
    several = len(encoding.targets) > 1
    return {t.name: f"score_{t.name}" if several else "score" for t in encoding.targets}


class ExportRecord(ModelRecord, Sealed):
    run: str  # its name
    model: str  # a user's own is `model.py:Class`
    options: dict[str, Any]  # of the model, defaults included
    goal: Goal
    evaluation: EvaluationSettings
    blocks: list[Block]
    checksums: dict[str, int] = {}  # the CRC-32 of each file that scoring reads, by path

    @classmethod
    def from_version_1(cls, values: dict[str, Any]) -> dict[str, Any]:
        return super().from_version_1(values) | {"goal": {"loss": values["loss"]}}


@dataclass(frozen=True)
class Export:
    folder: Location

    @property
    def encoding(self) -> Location:
        return self.folder / "encoding"

    def record(self) -> ExportRecord:
        return read_versioned(ExportRecord, self.folder / RECORD_FILE)

    def model_choice(self) -> ModelChoice:
        record = self.record()
        name = f"{self.folder}/{record.model}" if user_model_file(record.model) else record.model
        return ModelChoice.stored(name, record.options, record.model_file_version)

    def seal(self) -> None:
        """Records the checksums, once every file is written."""
        record, start = self.record(), len(self.folder.uri) + 1
        for file, info in self.folder.entries(recursive=True):
            if info.is_file and file.uri[start:].partition("/")[0] in _SCORED_FROM:
                record.checksums[file.uri[start:]] = file.checksum()
        write_versioned(record, self.folder / RECORD_FILE)

    def verify(self) -> Self:
        """Reads every file that scoring will. Version 1 has no checksums."""
        for path, expected in self.record().checksums.items():
            file = self.folder / path
            if not file.info().is_file or file.checksum() != expected:
                raise UserError(f"{file} is missing or damaged. Export the run again.")
        return self


def find_trained(reference: str, workdir: str = "workdir") -> Run | Export:
    """From an export's folder, which is verified, a run's folder, or a run's name."""
    folder = Location.of(reference)
    if (folder / RECORD_FILE).exists():
        return Export(folder).verify()
    if (folder / DENSE_FILE).exists():
        raise UserError(f"{folder} is an unfinished export: it has no {RECORD_FILE}.")
    return Run.find(reference, workdir)
