"""Which of a schema's layouts a file without a header has."""

from collections import Counter

from crossfield.pipeline.data.raw.head import counts_rows
from crossfield.pipeline.data.raw.layout import Places, Wanted, shifted
from crossfield.pipeline.errors import UserError

_LABEL_VALUES = 10  # as many as half stars have


def headerless_places(rows: list[list[str]], wanted: Wanted) -> Places:
    layouts = wanted.by_position
    widths = Counter(map(len, rows))
    if _has_index(rows, width := widths.most_common(1)[0][0], wanted):
        return shifted(layouts[width - 1], 1)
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


def _has_index(rows: list[list[str]], width: int, wanted: Wanted) -> bool:
    """Whether the first column only numbers the rows. A file of one row a user looks the same."""
    layouts, rows = wanted.by_position, [cells for cells in rows if len(cells) == width]
    if width - 1 not in layouts or len(rows) < 3 or not any(cells[-1] for cells in rows):
        return False
    first = [cells[0] for cells in rows]
    if width not in layouts:
        return counts_rows(first)
    name = next(iter(layouts[width]))
    label = next((layouts[width].get(label) for label in wanted.schema.named("label")), None)
    could_be_index = "".join(first).isdigit() and len({*first}) == len(first)
    if could_be_index and label and name in wanted.inputs and wanted.schema.header is None:
        is_few = [len({*column}) <= _LABEL_VALUES for column in zip(*rows, strict=True)]
        if not is_few[label] and (counts_rows(first) or is_few[-1]):
            raise UserError(
                "its first column looks like the row numbers that pandas writes. Remove it or, "
                f"if it is {name}, set data.header=false."
            )
    return False
