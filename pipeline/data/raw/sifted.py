"""What a parser says about the rows of a block, beside their cells."""

from dataclasses import dataclass, field


@dataclass
class Sifted:
    """A block's rows, with the causes for which some are refused. Empty rows are in neither."""

    rows: list[bytes]
    kept: list[int] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)
