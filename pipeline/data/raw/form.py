"""Finds how one file is written, from the schema and the file's start."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from crossfield.pipeline.data.raw.dialect import Dialect
from crossfield.pipeline.data.raw.head import (
    SEPARATORS,
    Head,
    Syntax,
    best_head,
    check_width,
    is_number,
    read_start,
    syntax_of,
)
from crossfield.pipeline.data.raw.headerless import headerless_places
from crossfield.pipeline.data.raw.json_lines import keys_in, read_keys
from crossfield.pipeline.data.raw.layout import Places, Wanted, plain_name
from crossfield.pipeline.data.raw.numbers import UNCLEAR, decimal_mark
from crossfield.pipeline.data.raw.streams import Container, container_of, undecodable
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

_LINES = Dialect(b" ", quoted=False)  # for text in which every line is a row


@dataclass(frozen=True)
class Form:
    """Files of equal forms can be parsed as one."""

    container: Container
    places: Places  # of the columns to read
    constants: dict[str, str | None] = field(default_factory=dict, compare=False)  # from folders
    # The rest is for text.
    syntax: Syntax = "delimited"
    dialect: Dialect = Dialect(b",")  # noqa: RUF009
    width: int = 0
    start: int = field(default=0, compare=False)  # the offset of the first row of data
    header: bytes = b""
    keys: tuple[str, ...] = ()  # of JSON lines, by place
    unseen: tuple[str, ...] = field(default=(), compare=False)  # columns whose keys were not found
    decimal: str | None = None
    cr_only: bool = False
    has_label: bool = True


def find_form(file: Location, wanted: Wanted) -> Form | None:
    """None for a text file without any rows."""
    folders = partition_values(file)
    constants = {name: [*folders.values()][i] for name, i in wanted.by_name([*folders]).items()}
    constants |= {f"keep/{name}": folders[name] for name in wanted.keep if name in folders}
    wanted = wanted.beside(tuple(constants))
    container = container_of(file)
    if container == "parquet":
        with open_parquet(file) as parquet:
            names = parquet.schema_arrow.names
        with about(file):
            check_width(len(names))
            places = wanted.by_header(names, any_names=wanted.schema.header is not None)
            return Form(container, wanted.select(places, names), constants)
    text, mark, cr_only = read_start(file, container, wanted.schema.encoding)
    with about(file):
        syntax = syntax_of(text)
    if syntax == "json":
        form = _json_form(file, container, text, wanted)
    else:
        with about(file):
            head = _head(text, wanted)
            if not head.rows:
                return None
            if syntax != "delimited" and _named_row(head, wanted) is None:
                form = _sparse_form(syntax, wanted)
            else:
                form = _delimited_form(head, wanted)
    return replace(
        form, container=container, constants=constants, start=mark + form.start, cr_only=cr_only
    )


def partition_values(file: Location) -> dict[str, str | None]:
    """The columns that `key=value` folders give."""
    pairs = (part.split("=", 1) for part in file.parent.uri.split("/") if "=" in part)
    return {key: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for key, v in pairs}


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Says which file a mistake is in."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{subject}: {error}") from error


@contextmanager
def open_parquet(file: Location) -> Iterator[pq.ParquetFile]:
    with file.open_read() as stream:
        try:
            yield pq.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
        except (pa.ArrowInvalid, OSError) as error:
            raise UserError(
                f"{file} is a truncated or damaged Parquet file ({error}). Copy it again."
            ) from error


def _head(text: bytes, wanted: Wanted) -> Head:
    """The schema describes the training files. Those that are scored may differ from them."""
    stated, widths = wanted.schema.separator, wanted.by_position

    def fit(head: Head) -> tuple[int, ...]:
        named, fits = _named_row(head, wanted), head.width > 1 and head.width in widths
        return (
            0 if named is None else len(wanted.by_name(head.rows[named])),
            head.width > 1 and head.dialect.separator.decode() == stated,
            fits,
            fits and head.regularity == len(head.rows) and not head.dialect.aligned,
        )

    separators = [stated, *SEPARATORS] if stated else SEPARATORS
    return best_head(text, separators, wanted.schema.quoted, fit)


def _named_row(head: Head, wanted: Wanted) -> int | None:
    """The row that names most of the schema's columns. A lone value may equal a name by chance."""
    number = head.header_row(lambda cells: len(wanted.by_name(cells)))
    if number is None:
        return None
    named = wanted.by_name(head.rows[number])
    return number if len(wanted.lacking(named)) < len(named) else None


def _delimited_form(head: Head, wanted: Wanted) -> Form:
    schema, named = wanted.schema, _named_row(head, wanted)
    number = head.first_row() if named is None else named
    is_words = named is None and not any(map(is_number, head.rows[number]))
    if schema.header is not None and (
        wanted.need_label or is_words or head.numbers_columns(number)
    ):
        has_header = schema.header
    else:
        partly_named = is_words and bool(wanted.by_name(head.rows[number]))
        has_header = named is not None or partly_named or head.looks_like_header(number)
    while not has_header and len(head.rows.get(number - 1, ())) == head.width:
        number -= 1  # `a,,` right above the data is a row with missing values, not a title
    names = head.rows[number] if has_header else []
    if "\N{REPLACEMENT CHARACTER}" in "".join(head.rows[number]):
        raise UserError(f"{undecodable(schema.encoding)}.")
    rows = [cells for later, cells in head.rows.items() if later >= number + has_header]
    if has_header:
        places, width = wanted.by_header(names, any_names=bool(schema.header)), len(names)
    else:
        places = headerless_places(rows, wanted)
        width = max(places.values()) + 1
    if rows and all(cells[width:] == [""] for cells in rows):  # a separator ends every row
        width += 1
    numeric = [places[name] for name in schema.named("label", "dense", "weight") if name in places]
    has_marks = any(mark in head.text for mark in {b".", b","} - {head.dialect.separator})
    has_marks = has_marks or head.dialect.has_quotes(head.text)
    numbers = [[cells[i] for cells in rows if i < len(cells)] for i in numeric if has_marks]
    return Form(
        "plain",
        wanted.select(places, names),
        dialect=head.dialect,
        width=width,
        start=head.offset(number + has_header),
        header=head.dialect.squeezed(head.raw_rows[number]) if has_header else b"",
        decimal=_decimal(numbers, head.dialect.separator, wanted),
        has_label=any(name in places for name in schema.named("label")),
    )


def _decimal(columns: list[list[str]], separator: bytes, wanted: Wanted) -> str | None:
    """Where nothing proves the mark, `1.234` is suspect beside semicolons or whole numbers."""
    mark = decimal_mark(cell for cells in columns for cell in cells) or wanted.schema.decimal
    for cells in columns if mark is None and separator != b"," else ():
        unclear = [cell for cell in cells if re.match(UNCLEAR["point"], cell)]
        is_mixed = wanted.need_label and any(map(str.isdigit, cells))
        if unclear and (separator == b";" or is_mixed):
            raise UserError(
                f"{unclear[0]} could be a fraction or a number of thousands. "
                "Set data.decimal to point or comma."
            )
    return mark


def _sparse_form(syntax: Syntax, wanted: Wanted) -> Form:
    """The label, then the other columns in the schema's order."""
    layouts, labels = wanted.by_position, wanted.schema.named("label")
    fields = [name for name in layouts[max(layouts)] if name not in labels]
    places = dict.fromkeys(labels[:1], 0) | {name: i + 1 for i, name in enumerate(fields)}
    return Form("plain", wanted.select(places), {}, syntax, _LINES, width=len(fields) + 1)


def _json_form(file: Location, container: Container, text: bytes, wanted: Wanted) -> Form:
    """A row may leave out its nulls, so a key may first occur far into a file, or in another."""
    keys = keys_in(text)
    if wanted.lacking(wanted.by_name(keys)) or {*wanted.keep} - {*keys}:
        keys = read_keys(file, container, wanted.schema.encoding)
    kept = [name for name in wanted.keep if f"keep/{name}" not in wanted.given]
    found = {*map(plain_name, keys)}
    unseen = wanted.lacking(wanted.by_name(keys)) + [n for n in kept if plain_name(n) not in found]
    keys = sorted({*keys, *unseen})
    with about(file):
        places = wanted.select(wanted.by_header(keys), keys)
    read = tuple(keys[place] for place in sorted({*places.values()}))
    places = {name: read.index(keys[place]) for name, place in places.items()}
    return Form("plain", places, {}, "json", _LINES, keys=read, unseen=tuple(unseen))
