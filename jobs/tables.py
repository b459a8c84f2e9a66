"""Rows of text, the first a header, as a table."""

import re


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def markdown(rows: list[list[str]]) -> str:
    header, *body = ([re.sub(r"[|<\\*`\[]", r"\\\g<0>", cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))
