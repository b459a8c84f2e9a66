"""Settings that several models share, and their checks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import ClassVar

from crossfield.models.base import Table
from crossfield.models.features import Field


@dataclass(frozen=True)
class CheckedSettings:
    """Integers are sizes, so they are positive. A name that ends in `dropout` is a share."""

    def __post_init__(self) -> None:
        for name in (setting.name for setting in fields(self)):
            value = getattr(self, name)
            values = tuple(value.values()) if isinstance(value, Mapping) else value
            if name.endswith("dropout"):
                if value is not None and not 0 <= value < 1:
                    raise ValueError(f"{name} must be at least 0 and below 1, not {value}.")
                continue
            for size in values if isinstance(values, tuple) else (values,):
                if type(size) is int and size < 1:
                    raise ValueError(f"{name} must be at least 1, not {size}.")


@dataclass(frozen=True)
class VectorSettings(CheckedSettings):
    dim: int = 16
    """Width of each feature's vector."""


@dataclass(frozen=True)
class DeepSettings(VectorSettings):
    hidden: tuple[int, ...] = (400, 400, 400)
    """Widths of the hidden layers."""
    dropout: float = 0.0
    """Share of hidden units dropped in training."""
    batch_norm: bool = False
    """Normalise each hidden layer over the batch."""

    needs_hidden: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.needs_hidden and not self.hidden:
            raise ValueError("hidden needs at least one layer, as in model.hidden=[128].")


@dataclass(frozen=True)
class StackedSettings(DeepSettings):
    """For models that put the vectors side by side, so that their widths may differ."""

    widths: dict[str, int] = field(default_factory=dict)
    """By feature: its vector's width, where that is not `dim`."""

    def table(self, fields: tuple[Field, ...]) -> Table:
        """The table that gives [B, stacked_width(table)]."""
        widths: dict[str, int] = {}
        for name, width in self.widths.items():
            vocabulary = field_named(name, fields, "widths").vocabulary
            if widths.setdefault(vocabulary, width) != width:
                raise ValueError(f"{name} shares the table of {vocabulary}: give them one width.")
        return Table(fields, self.dim, widths=widths)


def stacked_width(table: Table) -> int:
    return sum(map(table.width, table.pooled))


def field_named(name: str, fields: tuple[Field, ...], setting: str) -> Field:
    by_name = {field.name: field for field in fields}
    if name not in by_name:
        raise ValueError(f"{setting} names {name}, which is not one of: {', '.join(by_name)}.")
    return by_name[name]
