"""The first rows of a text file, which show its separator, header and decimal mark."""

import codecs
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from crossfield.pipeline.data.raw.dialect import Dialect
from crossfield.pipeline.data.raw.layout import NUMBERED
from crossfield.pipeline.data.raw.limits import LONG_LINE, MAX_COLUMNS, MAX_LINE_BYTES
from crossfield.pipeline.data.raw.streams import Container, open_text
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

Syntax = Literal["delimited", "json", "libfm", "libffm"]

SEPARATORS = ("\t", "::", ";", ",", "\x01", "|", " ")  # a tie goes to the earlier one
_ROWS = 50
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?")
_JSON = re.compile(rb'\[?\s*\{\s*"[^\t]*')  # with tabs, it may be a table's first cell
_SYNTAXES: dict[Syntax, re.Pattern[bytes]] = {
    "json": re.compile(rb'\s*\{\s*"[^\t]*\}\s*'),
    "libfm": re.compile(rb"[-+]?[\d.]+([ \t]+\d+:[-+\d.eE]+)+\s*"),
    "libffm": re.compile(rb"[-+]?[\d.]+([ \t]+\d+:\d+:[-+\d.eE]+)+\s*"),
}


@dataclass(frozen=True)
class Head:
    """A file's start, as one dialect reads it."""

    text: bytes  # whole lines, after any byte-order mark
    dialect: Dialect

    @cached_property
    def raw_rows(self) -> list[bytes]:
        return self.dialect.rows(self.text)

    @cached_property
    def rows(self) -> dict[int, list[str]]:
        """The trimmed cells of the first rows that are not empty, by row number."""
        rows = {}
        for number, raw in enumerate(self.raw_rows):
            if raw.startswith(b"# ") and self.dialect.cells(raw[2:])[0].split(b" ")[1:] == []:
                raw = raw[2:]  # as NumPy writes a header
            cells = [cell.decode("utf-8", "replace").strip() for cell in self.dialect.cells(raw)]
            if any(cells):
                rows[number] = cells
            if len(rows) == _ROWS:
                break
        return rows

    @cached_property
    def width(self) -> int:
        """The commonest number of cells; on a tie, the larger."""
        widths = Counter(map(len, self.rows.values()))
        return max(widths, key=lambda width: (widths[width], width), default=0)

    @property
    def regularity(self) -> int:
        return sum(len(cells) == self.width > 1 for cells in self.rows.values())

    def header_row(self, matches: Callable[[Sequence[str]], int]) -> int | None:
        """The row with the most matching names. Only titles and notes may stand above it."""
        counts = {}
        for number, cells in self.rows.items():
            counts[number] = matches(cells)
            if sum(map(bool, cells)) > max(2, self.width // 2):
                break
        return max(counts, key=counts.__getitem__) if any(counts.values()) else None

    def first_row(self) -> int:
        """The first row that is not a comment or a title: some text, alone on its line."""
        for number, cells in self.rows.items():
            is_comment = self.raw_rows[number].startswith(b"#") and len(cells) != self.width
            if not is_comment and (self.width == 1 or any(cells[1:]) or is_number(cells[0])):
                return number
        return min(self.rows)

    def numbers_columns(self, number: int) -> bool:
        """As `0,1,2` does, which pandas writes for columns without names."""
        cells = self.rows[number][not self.rows[number][0] :]
        return len(cells) > 1 and cells[0] == "0" and counts_rows(cells)

    def looks_like_header(self, number: int) -> bool:
        """Words above numbers, or the columns' own numbers."""
        cells, below = (
            self.rows[number],
            [row for later, row in self.rows.items() if later > number],
        )
        if self.numbers_columns(number):
            columns = zip(cells, *below, strict=False) if below else ()
            if len(cells) > 4 or any(_is_unlike(name, values) for name, *values in columns):
                return True
            if below:
                raise UserError(
                    f"its first row, {','.join(cells)}, may be data or the header that pandas "
                    "writes. Set data.header to false or true."
                )
        if any(map(is_number, cells)):
            return False
        if len(cells) > 1 and all(map(NUMBERED.fullmatch, cells)):
            return True
        columns = zip(cells, *below, strict=False) if below else ()
        return any(name and all(map(is_number, values)) for name, *values in columns)

    def offset(self, number: int) -> int:
        return sum(len(raw) + 1 for raw in self.raw_rows[:number])


def read_start(
    file: Location, container: Container, encoding: str, lines: int = _ROWS
) -> tuple[bytes, int, bool]:
    """Whole first lines, the length of the byte-order mark, and whether lines end in CR alone."""
    with open_text(file, container, encoding) as stream:
        text = b""
        while more := stream.read(max(1 << 16, len(text))):
            text += more
            if text.count(b"\n") > lines or len(text) > 2 * MAX_LINE_BYTES:
                break
        if text[257:262] == b"ustar" and b"\0" in text[:257]:
            raise UserError(f"{file} is a tar archive. Unpack it, and name the files in it.")
        if b"\0" in text[:8] or text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise UnicodeError
    mark = len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8)
    cr_only = b"\r" in text and b"\n" not in text.rstrip()
    text = text[mark:].replace(b"\r", b"\n") if cr_only else text[mark:]
    text = text[: text.rfind(b"\n") + 1] if more else text + b"\n"
    if not text or text.find(b"\n") > MAX_LINE_BYTES:
        raise UserError(f"{file}, line 1: {LONG_LINE}.")
    return text, mark, cr_only


def syntax_of(text: bytes) -> Syntax:
    """That which most of the first lines have."""
    lines = [line for line in text.split(b"\n", _ROWS)[:-1] if line.strip()]
    for syntax, pattern in _SYNTAXES.items():
        if 2 * sum(map(bool, map(pattern.fullmatch, lines))) > len(lines):
            return syntax
    if _JSON.fullmatch(text):
        raise UserError("it is JSON, but not one object a line. Save it as JSON lines or CSV.")
    return "delimited"


def best_head(
    text: bytes, separators: Iterable[str], quoted: bool, fit: Callable[[Head], tuple[int, ...]]
) -> Head:
    """With the separator that fits best, and among equals gives the most regular rows."""
    used = [separator for separator in separators if separator.encode() in text] or [","]
    dialects = [Dialect(separator.encode(), quoted) for separator in used]
    if " " in used and (b"  " in text or b"\n " in text):
        dialects.insert(used.index(" "), Dialect(b" ", quoted, aligned=True))
    heads = [Head(text, dialect) for dialect in dialects]
    head = max(heads, key=lambda head: (*fit(head), head.regularity))
    check_width(max(map(len, head.rows.values()), default=0))
    return head


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise UserError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")


def counts_rows(cells: Sequence[str]) -> bool:
    """From 0 as pandas does, or from 1 as R does."""
    return any(cells == [str(i + first) for i in range(len(cells))] for first in (0, 1))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_unlike(cell: str, column: list[str]) -> bool:
    """Whether a digit or blank stands above words, times or clicks, or a blank above an index."""
    if not cell:
        return counts_rows(column)
    are_clicks = len(column) >= 10 and {*column} <= {"0", "1"} and cell > "1"
    return are_clicks or all(len(v) > 8 or (v and not is_number(v)) for v in column)
