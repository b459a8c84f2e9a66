"""Settings that describe raw files: their form, and the role of each column."""

from typing import Any, Literal

from pydantic import PositiveInt, model_validator

from pipeline.config.base import Section

Role = Literal[
    "label",
    "dense",
    "categorical",
    "multi_hot",
    "weight",
    "group",
    "time",
    "user",
    "item",
    "ignored",
]


class Column(Section):
    """One raw column. `price: dense` is short for `price: {role: dense}`."""

    role: Role
    """What the column is for. `user` and `item` are categorical, and mark a user-item log."""
    bucket: bool = False
    """Dense: also make it a categorical field, of floor(ln(x)²) for x above 2."""
    scale: Literal["standard", "log", "quantile", "none"] = "standard"
    """Dense: how values are scaled, fitted on the training rows."""
    separator: str = "|"
    """Multi-hot: what stands between the values in a cell."""
    pooling: Literal["sum", "mean", "weighted"] = "mean"
    """Multi-hot: how a cell's vectors are joined. Weighted values are written `value:weight`."""
    vocabulary: str | None = None
    """Share the vocabulary and table of this other column."""
    min_count: PositiveInt | None = None
    """Overrides `data.min_count`."""
    max_size: PositiveInt | None = None
    """Overrides `data.max_size`."""
    hash_size: PositiveInt | None = None
    """Hash values into this many ids, and keep no vocabulary."""

    @model_validator(mode="before")
    @classmethod
    def _from_role(cls, value: Any) -> Any:
        return {"role": value} if isinstance(value, str) else value


class Schema(Section):
    """All that is needed to read raw rows, in training and in scoring."""

    columns: dict[str, Column] = {}  # noqa: RUF012
    """Each column's role, in the order of a file that has no header."""
    format: Literal["auto", "csv", "parquet", "libfm"] = "auto"
    """`csv` covers any separator."""
    separator: str | None = None
    """Between a text file's columns. Found from the first rows when unset."""
    header: bool | None = None
    """Whether a text file names its columns. Found from the first rows when unset."""
    encoding: str = "utf-8"
    """Of text files."""

    def named(self, *roles: Role) -> list[str]:
        """The columns that have one of these roles, in order."""
        return [name for name, column in self.columns.items() if column.role in roles]
