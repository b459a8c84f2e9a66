"""Settings that describe raw files: their form, and the role of each column."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from crossfield.pipeline.config.base import Section
from crossfield.pipeline.errors import suggestion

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
    "title",
    "ignored",
]
SINGLE_ROLES: tuple[Role, ...] = ("weight", "group", "time", "user", "item", "title")
FEATURE_ROLES: tuple[Role, ...] = ("dense", "categorical", "multi_hot", "user", "item")
LabelKind = Literal["click", "amount", "rating"]


def _codec(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name} is not an encoding. Try utf-8, latin-1 or utf-16.") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _separator(text: str) -> str:
    if not text or set(text) & set('"\r\n'):
        raise ValueError("a separator is some text without quotes or line ends.")
    return _tab_spelt_out(text)


def _tab_spelt_out(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text


TextEncoding = Annotated[str, AfterValidator(_codec)]
Separator = Annotated[str, AfterValidator(_separator)]
ListSeparator = Annotated[str, Field(min_length=1), AfterValidator(_tab_spelt_out)]


class Column(Section):
    """One raw column. `price: dense` is short for `price: {role: dense}`."""

    role: Role
    """What the column is for. `user` and `item` are categorical, and mark a user-item log.
    `title` names an item in recommendations."""
    aliases: list[str] = []
    """Other names that a header may give it. Case, spaces, `_` and `-` never matter."""
    optional: bool = False
    """Files may lack it. If the training files do, the model goes without it."""
    rating: bool = False
    """Label: any number, to be predicted as it is."""
    amount: bool = False
    """Label: a number of 0 or more with a long tail, such as seconds. Its mean is predicted."""
    given: str | None = None
    """Label: it is defined only in the rows where this other label is positive."""
    threshold: float | None = None
    """Label: a number from this one up is a click, and a lower one is not."""
    positive: str | None = None
    """Label: this value is a click, and any other is not."""
    group: bool = False
    """Categorical or user: besides being a feature, it is the key for grouped metrics."""
    time_format: str | None = None
    """How its times are written, such as `%d/%m/%Y %H:%M`. The usual spellings need none."""
    source: str | None = None
    """Categorical: no file holds this column. It is a `part` of the times in that one."""
    part: Literal["hour", "weekday", "day", "month"] | None = None
    """Which part of the `source` times, in UTC. Monday is weekday 1."""
    bucket: bool = False
    """Dense: also make it a categorical field, of floor(ln(x)²) for x above 2."""
    scale: Literal["standard", "log", "quantile", "none"] = "standard"
    """Dense: how values are scaled, fitted on the training rows."""
    missing: list[str] = []
    """Dense: further cells that mean a missing value, such as `inf` or `-999`."""
    separator: ListSeparator = "|"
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

    @property
    def kind(self) -> LabelKind:
        """Of a label."""
        return "rating" if self.rating else "amount" if self.amount else "click"

    @model_validator(mode="before")
    @classmethod
    def _from_role(cls, value: Any) -> Any:
        return {"role": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _settings_suit_the_role(self) -> Self:
        if self.role == "ignored":  # any column can be switched off by its role alone
            return self
        for roles, keys in _KEYS_OF_ROLES.items():
            for key in keys:
                if (
                    self.role not in roles
                    and getattr(self, key) != Column.model_fields[key].default
                ):
                    raise ValueError(f"{key} has no effect on a {self.role} column. Remove it.")
        if (
            sum((self.rating, self.amount, self.threshold is not None, self.positive is not None))
            > 1
        ):
            raise ValueError("set only one of rating, amount, threshold and positive.")
        if (self.source is None) != (self.part is None):
            raise ValueError("source and part go together, as in {source: time, part: hour}.")
        return self


_KEYS_OF_ROLES = {
    ("label",): ("rating", "amount", "given", "threshold", "positive"),
    ("categorical", "user"): ("group",),
    ("time",): ("time_format",),
    ("dense",): ("missing",),
    ("categorical",): ("source", "part"),
    ("multi_hot",): ("separator", "pooling"),
}


class SideFile(Section):
    """A table with one row for each user or item, joined to the log."""

    path: str
    """A file. A relative path starts from the log's folder."""
    key: str
    """The column that it shares with the log."""
    columns: list[str]
    """Its columns, in order if it has no header. Those that `data.columns` names are joined."""
    flags: dict[str, list[str]] = {}
    """A multi-hot column, and the 0/1 columns that it is made of. They follow `columns`."""
    optional: bool = False
    """Go without it if the file is not there."""
    separator: Separator | None = None
    """As `data.separator`."""
    header: bool | None = None
    """As `data.header`."""
    encoding: TextEncoding = "utf-8"
    """As `data.encoding`."""
    quoted: bool = True
    """As `data.quoted`."""

    @property
    def gives(self) -> list[str]:
        return [name for name in (*self.columns, *self.flags) if name != self.key]


class Schema(Section):
    """All that is needed to read raw rows, in training and in scoring."""

    columns: dict[str, Column] = {}
    """Each column's role, in the order of a file that has no header."""
    side_files: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], SideFile] = {}
    """Tables to join, each under a name of your choice."""
    separator: Separator | None = None
    """Between a text file's columns. Found from the first rows when unset."""
    header: bool | None = None
    """Whether a text file names its columns. Found from the first rows when unset."""
    encoding: TextEncoding = "utf-8"
    """Of text files."""
    quoted: bool = True
    """Whether a cell that starts with `"` runs to the closing quote, as in CSV."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, which tells what `1,234` is. Found from the first rows when unset."""
    pad_short_rows: bool = False
    """Take the cells that a short row lacks at its end as missing values."""

    def named(self, *roles: Role) -> list[str]:
        """The columns that have one of these roles, in order."""
        return [name for name, column in self.columns.items() if column.role in roles]

    @property
    def groups(self) -> list[str]:
        """The key for grouped metrics, if there is one."""
        features = self.named("categorical", "user")
        return self.named("group") + [name for name in features if self.columns[name].group]

    @property
    def never_empty(self) -> list[str]:
        """In rows to train on. Of several labels, any may be left out of a row."""
        labels = self.named("label")
        return self.named("weight", "time", "user", "item") + labels * (len(labels) == 1)

    @property
    def joined(self) -> set[str]:
        """The columns that side files give."""
        return {name for side in self.side_files.values() for name in side.gives} & {*self.columns}

    @model_validator(mode="after")
    def _columns_fit_together(self) -> Self:
        for role in SINGLE_ROLES:
            if len(names := self.named(role)) > 1:
                raise ValueError(f"{' and '.join(names)} both have the role {role}. Keep one.")
        if len(self.groups) > 1:
            raise ValueError(f"{' and '.join(self.groups)} are both the group. Keep one.")
        references = [column.source for column in self.columns.values() if column.source]
        for name in references + [side.key for side in self.side_files.values()]:
            if name not in self.columns:
                raise ValueError(f"there is no column {name}. {suggestion(name, self.columns)}")
        for name, side in self.side_files.items():
            if side.key not in side.columns:
                raise ValueError(f"side_files.{name}.columns must include its key, {side.key}.")
            if side.key not in self.named("categorical", "user", "item", "group", "ignored"):
                raise ValueError(f"side_files.{name}.key must be a column of ids, not {side.key}.")
        return self

    @model_validator(mode="after")
    def _labels_are_given_clicks(self) -> Self:
        clicks = [name for name in self.named("label") if self.columns[name].kind == "click"]
        for name in self.named("label"):
            chain = [name]
            while given := self.columns[chain[-1]].given:
                key = f"columns.{chain[-1]}.given"
                if given in chain:
                    raise ValueError(f"{key} makes a circle: {' given '.join([*chain, given])}.")
                if given not in clicks:
                    hint = suggestion(given, {*clicks} - {*chain})
                    raise ValueError(f"{key}: {given} is not a yes-or-no label. {hint}")
                chain.append(given)
        return self
