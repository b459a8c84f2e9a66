"""Settings under `data.`: which files, how they are split, and how values become ids."""

from typing import Literal

from pydantic import Field, PositiveInt

from pipeline.config.base import PathOrUri
from pipeline.config.schema import Schema


class DataSettings(Schema):
    """Which files to read, how to split them, and how values become ids."""

    path: PathOrUri | None = None
    """The log: a file, folder, glob or URI."""
    valid: PathOrUri | None = None
    """Validation files. Taken from `data.path` when unset."""
    test: PathOrUri | None = None
    """Test files. Taken from `data.path` when unset."""
    test_negatives: PathOrUri | None = None
    """Ranking: a published list of the items that each test item is ranked against."""
    split: Literal["order", "random", "time", "leave_one_out"] = "order"
    """How validation and test rows are taken from `data.path`."""
    valid_fraction: float = Field(0.1, ge=0, lt=1)
    """Share of the rows for validation."""
    test_fraction: float = Field(0.1, ge=0, lt=1)
    """Share of the rows for the test."""
    seed: int = 0
    """Of random splits and sampling. Apart from `seed`, so that repeated runs share their data."""
    min_count: PositiveInt = 1
    """Values seen fewer times in training share the unseen id."""
    max_size: PositiveInt | None = None
    """Most ids a feature; the most frequent values are kept."""
