"""Which of a file's columns is which column of the schema."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pipeline.config.schema import FEATURE_ROLES, Schema
from pipeline.errors import UserError, suggestion

Places = dict[str, int]  # a column's name, and its position in the file

_NUMBERED = re.compile(r"(_c|column_?)?\d+")


@dataclass(frozen=True)
class Wanted:
    """The raw columns that a job reads. Without `need_label`, these are the features alone."""

    schema: Schema
    need_label: bool
    keep: Sequence[str] = ()
    given: Sequence[str] = ()  # by the names of the file's folders

    @property
    def outputs(self) -> list[str]:
        """The columns of a canonical frame."""
        return [
            name
            for name, column in self.schema.columns.items()
            if column.role in FEATURE_ROLES or (self.need_label and column.role != "ignored")
        ]

    @property
    def inputs(self) -> list[str]:
        """The raw columns that the outputs are made from."""
        names = [self.schema.columns[name].source or name for name in self.outputs]
        return [*dict.fromkeys(names + [side.key for side in self.schema.side_files.values()])]

    def by_name(self, header: Sequence[str]) -> Places:
        """An exact name wins, then one that differs in case or punctuation, then an alias."""
        places = {name: header.index(name) for name in self._stored() & {*header}}
        loose = {plain_name(cell): i for i, cell in enumerate(header) if i not in places.values()}
        for name, column in self.schema.columns.items():
            if name not in places and column.source is None:
                spellings = map(plain_name, (name, *column.aliases))
                if (spelling := next((s for s in spellings if s in loose), None)) is not None:
                    places[name] = loose.pop(spelling)
        return places

    def by_position(self) -> dict[int, Places]:
        """The columns of a headerless file, for each width that it may have."""
        names = [name for name in self.schema.columns if name in self._stored() - self._elsewhere()]
        label = self.schema.named("label")
        unlabelled = [name for name in names if name not in label]
        bare = [name for name in unlabelled if name not in self.schema.named("weight")]
        layouts: dict[int, Places] = {}
        for order in (names, unlabelled, bare):
            while order:
                layouts.setdefault(len(order), {name: i for i, name in enumerate(order)})
                if not self.schema.columns[order[-1]].optional:
                    break
                order = order[:-1]
        return layouts

    def by_header(self, header: Sequence[str], any_names: bool = False) -> Places:
        """By name. By position if the columns are only numbered, or if `any_names` will do."""
        places = self.by_name(header)
        in_order = self.by_position().get(len(header), {})
        positional = any_names or all(map(_NUMBERED.fullmatch, header))
        if positional and self.lacking(places) and places.items() <= in_order.items():
            return in_order or places
        for name, place in places.items():
            if name in self.inputs and header.count(header[place]) > 1:
                raise UserError(f"two columns are named {header[place]}. Rename one.")
        return places

    def lacking(self, places: Iterable[str]) -> list[str]:
        found = {*places, *self._elsewhere()}
        return [n for n in self.inputs if n not in found and not self.schema.columns[n].optional]

    def select(self, places: Places, header: Sequence[str] = ()) -> Places:
        """The places of the columns to read, with `keep/NAME` for those to pass through."""
        if lacking := self.lacking(places):
            has = f" It has {_some(header)}." if header else ""
            if lacking == self.schema.named("label"):
                raise UserError(
                    f"it has no label column, {lacking[0]}.{has} "
                    "Rows without labels can only be scored, by `crossfield predict`."
                )
            raise UserError(
                f"it has no column {_some(lacking)}.{has} "
                "Name its columns under data.columns; `crossfield init` drafts them."
            )
        chosen = {name: places[name] for name in self.inputs if name in places}
        known = places | {cell: i for i, cell in enumerate(header)}
        loose = {plain_name(name): place for name, place in known.items()}
        for name in self.keep:
            if plain_name(name) not in loose:
                raise UserError(f"it has no column {name} to keep. {suggestion(name, known)}")
            chosen[f"keep/{name}"] = known.get(name, loose[plain_name(name)])
        return chosen

    def _stored(self) -> set[str]:
        return {name for name, column in self.schema.columns.items() if column.source is None}

    def _elsewhere(self) -> set[str]:
        return self.schema.joined | {*self.given}


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def _some(names: Sequence[str]) -> str:
    shown = ", ".join(name[:40] for name in names[:6])
    return shown + (f" and {len(names) - 6} more" if len(names) > 6 else "")
