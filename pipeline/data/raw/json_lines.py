"""JSON lines: one object a row. Values come as text, and are then read as any other cells are."""

import contextlib
import json
import sys
from collections.abc import Sequence
from typing import Any

import polars as pl

from crossfield.pipeline.data.raw.head import read_start
from crossfield.pipeline.data.raw.sifted import Sifted
from crossfield.pipeline.data.raw.streams import Container, undecodable
from crossfield.pipeline.storage import Location


def keys_in(text: bytes) -> list[str]:
    """In the order in which they first occur."""
    keys: dict[str, Any] = {}
    for line in text.splitlines():
        with contextlib.suppress(ValueError):  # the parser names the line
            keys |= _parse_object(line)
    return [*keys]


def read_keys(file: Location, container: Container, encoding: str) -> list[str]:
    """Those of the file's first few megabytes."""
    return keys_in(read_start(file, container, encoding, lines=sys.maxsize)[0])


def parse_json(text: bytes, keys: Sequence[str], encoding: str) -> tuple[pl.DataFrame, Sifted]:
    """Columns are named by the place of their key."""
    sifted = Sifted(text.split(b"\n")[:-1])
    filled = [number for number, row in enumerate(sifted.rows) if row.strip()]
    try:
        frame = pl.read_ndjson(b"\n" + text, schema=dict.fromkeys(keys or [""], pl.String))
        sifted.kept = filled
    except pl.exceptions.PolarsError:  # a broken line, or the NaN that Python writes
        cells = []
        for number in filled:
            try:
                values = _parse_object(sifted.rows[number])
            except UnicodeError:
                sifted.faults[number] = undecodable(encoding)
            except ValueError as error:
                sifted.faults[number] = f"it is not a JSON object ({getattr(error, 'msg', error)})"
            else:
                sifted.kept.append(number)
                cells.append([_as_cell(values.get(key)) for key in keys or [""]])
        frame = pl.DataFrame(cells, dict.fromkeys(keys or [""], pl.String), orient="row")
    frame.columns = [str(place) for place in range(frame.width)]
    return frame, sifted


def _parse_object(line: bytes) -> dict[str, Any]:
    try:
        values = json.loads(line.decode(), parse_constant=lambda c: None if c == "NaN" else c)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(values, dict):
        raise ValueError("it has no braces")
    return values


def _as_cell(value: Any) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair
