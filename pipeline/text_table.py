"""Rows of text as a table."""

from collections.abc import Container, Sequence


def aligned(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> str:
    """The columns whose numbers are in `right` are set flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if number in right else str.ljust for number in range(len(widths))]
    lines = (zip(pads, row, widths, strict=True) for row in rows)
    return "\n".join("  ".join(pad(c, w) for pad, c, w in line).rstrip() for line in lines)
