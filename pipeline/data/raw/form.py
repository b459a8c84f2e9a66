"""Finds how one file is written, from the schema and the file's start."""

import re
from collections import Counter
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
    best_head,
    check_width,
    is_number,
    read_start,
)
from crossfield.pipeline.data.raw.layout import Places, Wanted
from crossfield.pipeline.data.raw.numbers import UNCLEAR, decimal_mark
from crossfield.pipeline.data.raw.streams import Container, container_of, undecodable
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location


@dataclass(frozen=True)
class Form:
    container: Container
    places: Places  # of the columns to read
    constants: dict[str, str | None] = field(default_factory=dict)  # from `key=value` folders
    # The rest is for text.
    dialect: Dialect = Dialect(b",")  # noqa: RUF009
    width: int = 0
    start: int = 0  # the offset of the first row of data
    header: bytes = b""
    decimal: str | None = None
    libfm: bool = False
    cr_only: bool = False
    has_label: bool = True


def find_form(file: Location, wanted: Wanted) -> Form | None:
    """None for a text file without any rows."""
    folders = dict(part.split("=", 1) for part in file.parent.uri.split("/") if "=" in part)
    values = [None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for v in folders.values()]
    constants = {name: values[i] for name, i in wanted.by_name([*folders]).items()}
    wanted = replace(wanted, given=[*constants])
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
        head = _head(text, wanted)
        if not head.rows:
            return None
        is_libfm = head.is_libfm and _named_row(head, wanted) is None
        form = _libfm_form(head, wanted) if is_libfm else _delimited_form(head, wanted)
    return replace(
        form, container=container, constants=constants, start=mark + form.start, cr_only=cr_only
    )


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
    stated, widths = wanted.schema.separator, wanted.by_position()

    def fit(head: Head) -> tuple[int, ...]:
        named = _named_row(head, wanted)
        return (
            0 if named is None else len(wanted.by_name(head.rows[named])),
            head.width > 1 and head.dialect.separator.decode() == stated,
            head.width > 1 and head.width in widths,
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
    in_doubt = named is None and not any(map(is_number, head.rows[number]))
    partly_named = in_doubt and bool(wanted.by_name(head.rows[number]))
    has_header = named is not None or partly_named or head.looks_like_header(number)
    if schema.header is not None and (wanted.need_label or in_doubt):
        has_header = schema.header
    while not has_header and len(head.rows.get(number - 1, ())) == head.width:
        number -= 1  # `a,,` right above the data is a row with missing values, not a title
    names = head.rows[number] if has_header else []
    if "\N{REPLACEMENT CHARACTER}" in "".join(head.rows[number]):
        raise UserError(f"{undecodable(schema.encoding)}.")
    rows = [cells for later, cells in head.rows.items() if later >= number + has_header]
    if has_header:
        places, width = wanted.by_header(names, any_names=bool(schema.header)), len(names)
    else:
        places = _headerless(rows, wanted)
        width = len(places)
    if rows and all(cells[width:] == [""] for cells in rows):  # a separator ends every row
        width += 1
    numeric = [places[name] for name in schema.named("label", "dense", "weight") if name in places]
    numbers = [[cells[i] for cells in rows if i < len(cells)] for i in numeric]
    return Form(
        "plain",
        wanted.select(places, names),
        dialect=head.dialect,
        width=width,
        start=head.offset(number + has_header),
        header=head.raw_rows[number] if has_header else b"",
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


def _headerless(rows: list[list[str]], wanted: Wanted) -> Places:
    layouts = wanted.by_position()
    widths = Counter(map(len, rows))
    if wanted.schema.pad_short_rows:
        fitting = [width for width in layouts if width >= max(widths)]
        usable = [width for width in fitting if not wanted.lacking(layouts[width])]
        if usable:
            return layouts[min(usable)]
    width = max(layouts, key=lambda width: (widths[width], width), default=0)
    if widths[width]:
        return layouts[width]
    width = widths.most_common(1)[0][0]
    if width - 1 in layouts and not any(cells[-1] for cells in rows):
        return layouts[width - 1]
    raise UserError(
        f"its rows have {width} columns and no header that names them, but data.columns has "
        f"{max(layouts, default=0)}. Check data.separator, or start from `crossfield init`."
    )


def _libfm_form(head: Head, wanted: Wanted) -> Form:
    """The label, then one `id:value` for each other column in the schema's order."""
    layouts, label = wanted.by_position(), wanted.schema.named("label")
    fields = [name for name in layouts[max(layouts)] if name not in label]
    places = dict.fromkeys(label, 0) | {name: i + 1 for i, name in enumerate(fields)}
    dialect = Dialect(b" ", quoted=False)
    return Form("plain", wanted.select(places), dialect=dialect, width=len(fields) + 1, libfm=True)
