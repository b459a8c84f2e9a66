"""The first rows of a text file, which show its separator, header and decimal mark."""

import codecs
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from crossfield.pipeline.data.raw.dialect import Dialect
from crossfield.pipeline.data.raw.limits import LONG_LINE, MAX_COLUMNS, MAX_LINE_BYTES
from crossfield.pipeline.data.raw.streams import Container, open_text
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

SEPARATORS = ("\t", "::", ";", ",", "|", " ")  # a tie goes to the earlier one
_ROWS = 50
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?")
_JSON = re.compile(rb'\[?\s*\{\s*"[^\t]*')  # with tabs, it may be a table's first cell
_LIBFM = re.compile(rb"[-+]?[\d.]+([ \t]+\d+:[-+\d.eE]+)+\s*")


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
            cells = [cell.decode(errors="replace").strip() for cell in self.dialect.cells(raw)]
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

    @property
    def is_libfm(self) -> bool:
        matches = sum(bool(_LIBFM.fullmatch(self.raw_rows[number])) for number in self.rows)
        return 2 * matches > len(self.rows)

    def header_row(self, matches: Callable[[Sequence[str]], int]) -> int | None:
        """The row with the most matching names. Only titles and notes may stand above it."""
        counts = {}
        for number, cells in self.rows.items():
            counts[number] = matches(cells)
            if sum(map(bool, cells)) > max(2, self.width // 2):
                break
        return max(counts, key=counts.__getitem__) if any(counts.values()) else None

    def first_row(self) -> int:
        """The first row that is not a title: some text, alone on its line."""
        for number, cells in self.rows.items():
            if self.width == 1 or any(cells[1:]) or is_number(cells[0]):
                return number
        return min(self.rows)

    def looks_like_header(self, number: int) -> bool:
        """Words above numbers, or the column numbers that pandas writes."""
        cells = self.rows[number]
        if len(cells) > 4 and cells == [str(i) for i in range(len(cells))]:
            return True
        below = [row for later, row in self.rows.items() if later > number]
        columns = zip(cells, *below, strict=False) if below else ()
        over_numbers = (name and all(map(is_number, values)) for name, *values in columns)
        return not any(map(is_number, cells)) and any(over_numbers)

    def offset(self, number: int) -> int:
        return sum(len(raw) + 1 for raw in self.raw_rows[:number])


def read_start(file: Location, container: Container, encoding: str) -> tuple[bytes, int, bool]:
    """Whole first lines, the length of the byte-order mark, and whether lines end in CR alone."""
    with open_text(file, container, encoding) as stream:
        text = b""
        while more := stream.read(max(1 << 16, len(text))):
            text += more
            if text.count(b"\n") > _ROWS or len(text) > 2 * MAX_LINE_BYTES:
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
    if _JSON.fullmatch(text):
        raise UserError(f"{file} is JSON. Save it as CSV or Parquet.")
    return text, mark, cr_only


def best_head(
    text: bytes, separators: Iterable[str], quoted: bool, fit: Callable[[Head], tuple[int, ...]]
) -> Head:
    """With the separator that fits best, and among equals gives the most regular rows."""
    used = [separator for separator in separators if separator.encode() in text] or [","]
    heads = [Head(text, Dialect(separator.encode(), quoted)) for separator in used]
    head = max(heads, key=lambda head: (*fit(head), head.regularity))
    check_width(max(map(len, head.rows.values()), default=0))
    return head


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise UserError(f"it has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))
