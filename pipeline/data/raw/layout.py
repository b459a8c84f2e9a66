"""Which of a file's columns is which column of the schema."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from crossfield.pipeline.config.schema import Column, Schema
from crossfield.pipeline.errors import UserError, suggestion

Places = dict[str, int]  # a column's name, and its position in the file

NUMBERED = re.compile(r"(_c?|[Cc]ol(umn)?[_ ]?|V)?\d+")  # by pandas, Spark, Polars, Excel or R


@dataclass(frozen=True)
class Wanted:
    """The raw columns that a job reads. Without `need_label`, only what scoring needs."""

    schema: Schema
    need_label: bool
    keep: Sequence[str] = ()
    given: Sequence[str] = ()  # by the names of the file's folders

    @cached_property
    def outputs(self) -> list[str]:
        """The columns of a canonical frame."""
        scored_on = self.schema.scored_on
        return [
            name
            for name, column in self.schema.columns.items()
            if name in scored_on or (self.need_label and column.role != "ignored")
        ]

    @cached_property
    def inputs(self) -> list[str]:
        """The raw columns that the outputs are made from."""
        names = [self.schema.columns[name].source or name for name in self.outputs]
        return [*dict.fromkeys(names + [side.key for side in self.schema.side_files.values()])]

    def beside(self, given: tuple[str, ...]) -> Wanted:
        """For files whose folders give these columns. Such files share what is worked out."""
        return self._by_folders.setdefault(given, replace(self, given=given))

    def by_name(self, header: Sequence[str]) -> Places:
        """An exact name wins, then one that differs in case or punctuation, then an alias."""
        places = {cell: i for i, cell in enumerate(header) if cell in self._stored}
        loose = {plain_name(cell): i for i, cell in enumerate(header) if cell not in places}
        for spelling, name in self._spellings:
            if spelling in loose and name not in places:
                places[name] = loose.pop(spelling)
        return places

    @cached_property
    def by_position(self) -> dict[int, Places]:
        """The columns of a headerless file, for each width that it may have."""
        layouts: dict[int, Places] = {}
        for left_out in ((), ("label",), ("label", "weight")):
            order = [
                name
                for name, column in self._stored.items()
                if name not in self._elsewhere and column.role not in left_out
            ]
            while order:
                layouts.setdefault(len(order), {name: i for i, name in enumerate(order)})
                if not self._stored[order.pop()].optional:
                    break
        return layouts

    def by_header(self, header: Sequence[str], any_names: bool = False) -> Places:
        """By position only if no name matches, lest an id be taken for a missing label."""
        places = self.by_name(header)
        index = int(header[:1] == [""])
        if not places and (any_names or all(map(NUMBERED.fullmatch, header[index:]))):
            index *= len(header) - 1 in self.by_position
            return shifted(self.by_position.get(len(header) - index, {}), index)
        counts = Counter(header)
        for name in self.inputs:
            if name in places and counts[header[places[name]]] > 1:
                raise UserError(f"two columns are named {header[places[name]]}. Rename one.")
        return places

    def lacking(self, places: Iterable[str]) -> list[str]:
        found = {*places, *self._elsewhere, *self._now}
        return [n for n in self.inputs if n not in found and not self.schema.columns[n].optional]

    def select(self, places: Places, header: Sequence[str] = ()) -> Places:
        """The places of the columns to read, with `keep/NAME` for those to pass through."""
        if lacking := self.lacking(places):
            has = f" It has {_some(header)}." if header else ""
            if {*lacking} <= {*self.schema.named("label")}:
                raise UserError(
                    f"it has no label column, {_some(lacking)}.{has} "
                    "Rows without labels can only be scored, by `crossfield predict`."
                )
            fix = (
                "Name its columns under data.columns; `crossfield init` drafts them."
                if self.need_label
                else "The model needs every feature's column, though its cells may be empty."
            )
            raise UserError(f"it has no column {_some(lacking)}.{has} {fix}")
        chosen = {name: places[name] for name in self.inputs if name in places}
        known = places | {cell: i for i, cell in enumerate(header)}
        loose = {plain_name(name): place for name, place in known.items() if self.keep}
        for name in self.keep:
            if plain_name(name) in loose:
                chosen[f"keep/{name}"] = known.get(name, loose[plain_name(name)])
            elif f"keep/{name}" not in self.given:
                raise UserError(f"it has no column {name} to keep. {suggestion(name, known)}")
        return chosen

    @cached_property
    def _now(self) -> set[str]:
        """The time, which a row to score may lack unless a feature is made from it."""
        sources = {self.schema.columns[name].source for name in self.outputs}
        return set() if self.need_label else {*self.schema.named("time")} - sources

    @cached_property
    def _by_folders(self) -> dict[tuple[str, ...], Wanted]:
        return {}

    @cached_property
    def _stored(self) -> dict[str, Column]:
        return {name: c for name, c in self.schema.columns.items() if c.source is None}

    @cached_property
    def _spellings(self) -> list[tuple[str, str]]:
        return [(plain_name(s), n) for n, c in self._stored.items() for s in (n, *c.aliases)]

    @cached_property
    def _elsewhere(self) -> set[str]:
        return self.schema.joined | self.schema.built | {*self.given}


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).removeprefix("#").casefold()


def shifted(places: Places, by: int) -> Places:
    return {name: place + by for name, place in places.items()}


def _some(names: Sequence[str]) -> str:
    shown = ", ".join(name[:40] for name in names[:6])
    return shown + (f" and {len(names) - 6} more" if len(names) > 6 else "")
