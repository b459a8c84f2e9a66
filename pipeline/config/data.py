"""Settings under `data.`: which files, how they are split, and how values become ids."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from crossfield.pipeline.config.base import PathOrUri, RunName
from crossfield.pipeline.config.schema import Column, Schema
from crossfield.pipeline.errors import suggestion

ID_ROLES = ("categorical", "multi_hot", "user", "item")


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
    max_size: int | None = Field(None, ge=3)
    """Most ids a feature, the missing and unseen ones included. The most frequent values stay."""
    count_held_out: bool | None = None
    """Rows held out of `data.path` count towards vocabularies. Unset: if a run trains on them."""
    negative_rate: float = Field(1.0, gt=0, le=1)
    """Share of the training split's negatives to keep. Scores are recalibrated for it."""
    vocabulary_from: RunName | None = None
    """An earlier data set, run or export, whose ids and scalers are kept."""
    extend_vocabulary: bool = True
    """With `vocabulary_from`: give new values new ids. If false, they are unseen."""
    expire_after: PositiveInt | None = None
    """With `vocabulary_from`: an id unseen in this many data sets gives its row to a new value."""
    skip_malformed: bool = False
    """Leave malformed rows out, and keep them in the data set's `rejected` folder."""

    @property
    def label(self) -> str:
        """The first. A user-item log without a label is given one, of ones."""
        return next(iter(self.named("label")), "label")

    @property
    def is_user_item(self) -> bool:
        return bool(self.named("user") and self.named("item"))

    @property
    def fields(self) -> dict[str, str]:
        """Each column that becomes ids, and its vocabulary."""
        return {
            name: column.vocabulary or name
            for name, column in self.columns.items()
            if column.role in ID_ROLES or (column.role == "dense" and column.bucket)
        }

    @property
    def tallied(self) -> dict[str, str]:
        """Each column whose values count towards a vocabulary: the fields, and given lists."""
        lists = (pair for lists in self.sequences.values() for pair in lists.items())
        fields, built = self.fields, self.built
        return fields | {name: fields[of] for of, name in lists if name not in built}

    @property
    def counted(self) -> list[str]:
        """The vocabularies that are not hashed."""
        return sorted({name for name in self.fields.values() if not self.columns[name].hash_size})

    def limits(self, vocabulary: str) -> tuple[int, int | None]:
        """Its `min_count` and `max_size`."""
        column = self.columns[vocabulary]
        return column.min_count or self.min_count, column.max_size or self.max_size

    @model_validator(mode="after")
    def _can_be_split(self) -> Self:
        held_out = self.valid_fraction * (not self.valid) + self.test_fraction * (not self.test)
        if held_out >= 1:
            raise ValueError("valid_fraction and test_fraction leave no rows to train on.")
        if not (self.extend_vocabulary or self.vocabulary_from):
            raise ValueError("extend_vocabulary=false needs a vocabulary_from to freeze.")
        if self.expire_after and not self.extend_vocabulary:
            raise ValueError("expire_after has no effect on a frozen vocabulary. Remove it.")
        return self

    @model_validator(mode="after")
    def _features_can_be_encoded(self) -> Self:
        for name, column in self.columns.items():
            if column.role != "ignored" and (fault := self._fault(name, column)):
                raise ValueError(f"columns.{name}: {fault}")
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

    def _fault(self, name: str, column: Column) -> str | None:
        keys = ("vocabulary", "hash_size", "min_count", "max_size")
        given = [key for key in keys if getattr(column, key) not in (None, name)]
        scales = ("standard", "none") if column.role == "vector" else ("standard",)
        if column.role != "dense" and (column.bucket or column.scale not in scales):
            return "bucket and scale are for dense columns. A vector may have `scale: none`."
        if not given:
            return None
        if name not in self.fields:
            return f"{given[0]} has no effect on a column that makes no ids. Remove it."
        if len(given) > 1 and given[0] in ("vocabulary", "hash_size"):
            return f"{given[1]} has no effect beside {given[0]}. Remove it."
        if not 3 <= (column.hash_size or column.max_size or 3) < 2**31:
            return "a size counts the missing and unseen ids too, and lies in [3, 2^31)."
        owner = self.fields[name]
        if owner not in self.fields:
            return f"{owner} has no vocabulary to share. {suggestion(owner, self.fields)}"
        if self.fields[owner] != owner:
            return f"{owner} itself shares the vocabulary of {self.fields[owner]}. Name that one."
        return None
