r"""Where rows and cells end in delimited text.

A quote opens a cell only at the cell's start, spaces aside, and the cell may then hold separators,
line ends, and quotes written `""` or `\"`. Any other quote, as in `5" disk` or
`"Weird Al" Yankovic`, is text.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from crossfield.pipeline.data.raw.limits import MAX_LINE_BYTES

_DOUBLED = rb'[^"]*+(?:""[^"]*+)*+'
_ESCAPED = rb'[^"\\]*+(?:\\[\s\S][^"\\]*+)*+'  # as Spark and MySQL write; tried second
_PLAIN = rb'[^"\n]*[^"\n ]'  # stops before the spaces that lead to a quote
_WORD = re.compile(rb'(?:"[^"]*"|\S)+')


@dataclass(frozen=True)
class Dialect:
    separator: bytes
    quoted: bool = True
    aligned: bool = False  # any run of spaces and tabs is one separator

    def squeezed(self, text: bytes) -> bytes:
        """Aligned text, with single spaces between its cells."""
        if not self.aligned:
            return text
        words = _WORD.findall if self.has_quotes(text) else bytes.split
        return b"\n".join(b" ".join(words(line)) for line in text.split(b"\n"))

    def has_quotes(self, text: bytes) -> bool:
        return self.quoted and b'"' in text

    def rows(self, text: bytes) -> list[bytes]:
        """Of text that ends with a line end. Each row is without its final `\\n`."""
        if not self.has_quotes(text):
            return text.split(b"\n")[:-1]
        return self._row.findall(text)

    def cells(self, row: bytes) -> list[bytes]:
        """Without their quotes."""
        row = self.squeezed(row.rstrip(b"\r"))
        if not self.has_quotes(row):
            return row.split(self.separator)
        return [
            re.sub(rb'\\(["\\])', rb"\1", escaped)
            if escaped
            else doubled.replace(b'""', b'"') or plain
            for doubled, escaped, plain in self._cell.findall(row + self.separator)
        ]

    def ends_in_quotes(self, text: bytes) -> bool:
        return self.has_quotes(text) and self._end_of_rows(text) < len(text)

    def last_row_start(self, read: Callable[[int, int], bytes], first: int, offset: int) -> int:
        """Where the row that holds byte `offset` starts, given that one starts at `first`.

        A line end just before `offset` may lie in a quoted cell. Rather than read all that comes
        before, parse a window twice, as if it began outside quotes and inside them. Nearly always
        the two agree, or one implies a row past the limit; otherwise the window grows.
        """
        reach = MAX_LINE_BYTES * 9 // 8
        while True:
            start = max(first, offset - reach)
            window = read(start, offset)
            line_start = window.rfind(b"\n") + 1
            if not line_start:
                return first if start == first else offset  # the reader refuses so long a line
            if not self.has_quotes(window):
                return start + line_start
            lines = window[0 if start == first else window.find(b"\n") + 1 : line_start]
            tails = {len(lines) - self._end_of_rows(lines)}
            if start > first:
                tails.add(len(lines) + 1 - self._end_of_rows(b'"' + lines))
            tails = {tail for tail in tails if tail <= MAX_LINE_BYTES}
            if len(tails) < 2:
                return start + line_start - max(tails, default=0)
            reach *= 4

    def _end_of_rows(self, lines: bytes) -> int:
        """Stops before a row whose quote is still open at the end."""
        found = self._whole_rows.match(lines)
        return found.end() if found else 0

    @cached_property
    def _padding(self) -> bytes:
        return b"" if self.separator.startswith(b" ") else b" *+"

    @cached_property
    def _opening(self) -> bytes:
        return rb'(?:^|(?<=%b))%b"' % (re.escape(self.separator), self._padding)

    @cached_property
    def _closed(self) -> bytes:
        end = rb"%b(?=%b|\r*\n)" % (self._padding, re.escape(self.separator))
        return rb'%b(?:%b|%b)"%b' % (self._opening, _DOUBLED, _ESCAPED, end)

    @cached_property
    def _row(self) -> re.Pattern[bytes]:
        return re.compile(rb'((?:%b|%b|"| ++)*+)\n' % (_PLAIN, self._closed), re.MULTILINE)

    @cached_property
    def _whole_rows(self) -> re.Pattern[bytes]:
        opened = self._opening + _DOUBLED
        row = rb'(?:%b|%b|(?!%b\Z)(?:"| ++))*+\n' % (_PLAIN, self._closed, opened)
        return re.compile(rb"(?:%b)*+" % row, re.MULTILINE)

    @cached_property
    def _cell(self) -> re.Pattern[bytes]:
        quoted = rb'%b"(?:(%b)|(%b))"%b' % (self._padding, _DOUBLED, _ESCAPED, self._padding)
        return re.compile(rb"(?:%b|(.*?))%b" % (quoted, re.escape(self.separator)), re.DOTALL)
