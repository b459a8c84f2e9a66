import polars as pl
import yaml

from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.data.draft.config import draft_config
from crossfield.pipeline.data.raw.files import find_files
from crossfield.pipeline.data.raw.pieces import plan_pieces
from crossfield.pipeline.data.raw.reader import read_piece

CLICKS = {"click": "label", "price": "dense", "site": "categorical", "ad": "categorical"}


def schema_of(columns=CLICKS, **settings):
    return Schema(columns=columns, **settings)


def write(folder, content, name="log"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def drafted(path, label, *overrides):
    return load_settings(yaml.safe_load(draft_config(str(path), label, overrides).text)).data


def read(path, schema=None, piece_bytes=1 << 20, on_rejected=None, **options):
    schema = schema or schema_of()
    pieces = plan_pieces(find_files(path), schema, piece_bytes, **options)
    return pl.concat(frame for piece in pieces for frame in read_piece(piece, schema, on_rejected))
