"""Input past these limits is refused."""

MAX_LINE_BYTES = 1 << 20
MAX_COLUMNS = 10_000
MAX_VALUES_IN_CELL = 10_000

LONG_LINE = f"the row is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
