"""Settings that describe raw files: their form, and the role of each column."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from crossfield.pipeline.config.base import Section
from crossfield.pipeline.errors import suggestion

Role = Literal[
    "label",
    "dense",
    "categorical",
    "multi_hot",
    "sequence",
    "vector",
    "weight",
    "group",
    "time",
    "user",
    "item",
    "title",
    "ignored",
]
SINGLE_ROLES: tuple[Role, ...] = ("weight", "group", "time", "user", "item", "title")
FEATURE_ROLES: tuple[Role, ...] = (
    "dense",
    "categorical",
    "multi_hot",
    "sequence",
    "vector",
    "user",
    "item",
)
Tower = Literal["user", "item"]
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
Names = Annotated[
    list[str], BeforeValidator(lambda names: names if isinstance(names, list) else [names])
]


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
    """Dense: how values are scaled, fitted on the training rows. Vector: `standard` or `none`."""
    missing: list[str] = []
    """Dense: further cells that mean a missing value, such as `inf` or `-999`."""
    separator: ListSeparator = "|"
    """Multi-hot or sequence: what stands between the values in a cell."""
    pooling: Literal["sum", "mean", "weighted"] = "mean"
    """Multi-hot: how a cell's vectors are joined. Weighted values are written `value:weight`."""
    of: Names = []
    """Sequence: the id columns that each event has a value of. It shares their tables."""
    max_length: int = Field(50, ge=1, le=10_000)
    """Sequence: how many of the newest events are kept."""
    by: str | None = None
    """Sequence: build it from the strictly earlier rows that have this column's value."""
    where: str | None = None
    """Sequence, with `by`: only from the rows where this label is positive."""
    beside: str | None = None
    """Sequence: this column is a further list of that sequence, with a value for each event."""
    length: PositiveInt | None = None
    """Vector: how many numbers it has. Found from the first rows when unset."""
    tower: Tower | None = None
    """Whose it is, for `two_tower` and for sampled negatives. A side file's follow its key."""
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
        if self.role == "sequence" and not 0 < len(self.of) == len({*self.of}):
            raise ValueError("a sequence names its id columns, each once, as in `of: item`.")
        if self.where and not self.by:
            raise ValueError("where picks the rows that `by` builds a sequence from. Set that too.")
        if self.beside and (self.by or len(self.of) > 1):
            raise ValueError("a list beside a sequence has one `of`, and no `by` of its own.")
        return self


_KEYS_OF_ROLES = {
    ("label",): ("rating", "amount", "given", "threshold", "positive"),
    ("categorical", "user"): ("group",),
    ("time",): ("time_format",),
    ("dense",): ("missing",),
    ("categorical",): ("source", "part"),
    ("multi_hot",): ("pooling",),
    ("multi_hot", "sequence"): ("separator",),
    ("sequence",): ("of", "max_length", "by", "where", "beside"),
    ("vector",): ("length",),
    (*FEATURE_ROLES, "group"): ("tower",),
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
    def time(self) -> str | None:
        return next(iter(self.named("time")), None)

    @property
    def sequences(self) -> dict[str, dict[str, str]]:
        """For each sequence, the column that lists the values of each of its `of`."""
        listed = {name: self.columns[name] for name in self.named("sequence")}
        return {
            name: {of: f"{name}_{of}" for of in head.of}
            | {head.of[0]: name}
            | {column.of[0]: other for other, column in listed.items() if column.beside == name}
            for name, head in listed.items()
            if not head.beside
        }

    @property
    def built(self) -> set[str]:
        """The lists of the sequences that are built from the log, which no file need hold."""
        sequences = self.sequences.items()
        return {n for name, lists in sequences if self.columns[name].by for n in lists.values()}

    @property
    def scored_on(self) -> set[str]:
        """The features, and what finds a row's history."""
        keys = [by for name in self.named("sequence") if (by := self.columns[name].by)]
        return {*self.named(*FEATURE_ROLES), *keys, *(self.named("time") if keys else ())}

    @property
    def towers(self) -> dict[str, Tower]:
        """The side of each feature whose side is known.

        A part of the time is the user's, and what a sequence lists beside the item is the item's.
        A side file's column and a built sequence follow their key. Other sequences are the user's.
        """
        by_role: dict[str, Tower] = {"user": "user", "item": "item"}
        own = {name: c.tower or by_role.get(c.role) for name, c in self.columns.items()}
        keys = {
            name: side.key
            for side in reversed(self.side_files.values())
            for name, column in self.columns.items()
            if (column.source or name) in side.gives
        }
        keys |= {name: column.by for name, column in self.columns.items() if column.by}
        listing = [lists for lists in self.sequences.values() if {*lists} & {*self.named("item")}]

        def side_of(name: str, *followed: str) -> Tower | None:
            if name not in own or name in followed:
                return None
            if tower := own[name] or side_of(keys.get(name, name), name, *followed):
                return tower
            if self.time and self.columns[name].source == self.time:
                return "user"
            return "item" if any(name in lists for lists in listing) else None

        found = {name: side_of(name) for name in self.named(*FEATURE_ROLES)}
        for name, lists in self.sequences.items():
            found |= dict.fromkeys(found.keys() & lists.values(), found[name] or "user")
        return {name: tower for name, tower in found.items() if tower}

    def histories_of(self, item: str) -> dict[str, dict[str, str]]:
        """The `sequences` that list a user's values of this column, which is taken as the item."""
        column = self.columns[item].model_copy(update={"role": "item"})
        towers = self.model_copy(update={"columns": self.columns | {item: column}}).towers
        return {n: of for n, of in self.sequences.items() if item in of and towers[n] == "user"}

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
