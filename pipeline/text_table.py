"""Rows of text as a table."""

import re
from collections.abc import Container, Mapping, Sequence


def printable(text: str) -> str:
    """A value from the data, with line ends and a terminal's escapes spelt out."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def records_text(rows: Sequence[Mapping[str, object]]) -> str:
    cells = [
        [f"{v:.4f}" if isinstance(v, float) else printable(str(v or "")) for v in row.values()]
        for row in rows
    ]
    return aligned([list(rows[0]), *cells])


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> str:
    """The columns whose numbers are in `right` are set flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if number in right else str.ljust for number in range(len(widths))]
    lines = (zip(pads, row, widths, strict=True) for row in rows)
    return "\n".join("  ".join(pad(c, w) for pad, c, w in line).rstrip() for line in lines)
