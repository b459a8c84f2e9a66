"""Decides every column's role, and the settings that follow from them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from crossfield.pipeline.config.data import DataSettings
from crossfield.pipeline.config.schema import FEATURE_ROLES, SINGLE_ROLES, Column
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.data.draft.labels import guess_label, read_labels
from crossfield.pipeline.data.draft.lists import guess_pairs
from crossfield.pipeline.data.draft.log import Log, find_log
from crossfield.pipeline.data.draft.outcomes import why_leak
from crossfield.pipeline.data.draft.profile import Guess, Profile, guess
from crossfield.pipeline.data.draft.roles import guess_feature
from crossfield.pipeline.data.draft.sample import Sample
from crossfield.pipeline.data.draft.times import read_times, time_parts
from crossfield.pipeline.data.leaks import Classes
from crossfield.pipeline.errors import UserError, suggestion

_SPLITS = {
    "time": "The test is the latest rows.",
    "order": "No time was found, so the test is the last rows. Are they the newest?",
    "random": "The test is a random tenth of the rows, as no order of them suits a split.",
    "leave_one_out": "The test is each user's latest item.",
}


@dataclass
class Plan:
    """`stated` are the user's own settings of columns, which win over any guess."""

    sample: Sample
    data: DataSettings
    stated: Mapping[str, dict[str, Any]]
    decimal: str | None
    columns: dict[str, Profile] = field(default_factory=dict)
    guesses: dict[str, Guess] = field(default_factory=dict)
    labels: dict[str, pl.Series] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # under `data`
    notes: list[str] = field(default_factory=list)
    model: str = "deepfm"

    def __post_init__(self) -> None:
        self.columns = {
            n: Profile(n, cells, self.decimal) for n, cells in self.sample.cells.items()
        }
        self._guess_labels()
        classes = {name: Classes.of(labels.to_numpy()) for name, labels in self.labels.items()}
        self._guess_features(next(filter(None, classes.values()), None))
        log = find_log(self.columns, self.guesses, must=not self.labels)
        for key in log.keys:
            if self.guesses[key.name].role == "dense":
                self._set(key.name, guess("categorical", "a log starts with its two ids"))
        if self.labels:
            self._set_leaks_aside(log, classes)
            self._plan_clicks(log)
        else:
            self._plan_user_item(log)
        if "split" not in self.data.model_fields_set:
            self.notes.append(_SPLITS[self.settings["split"]])
        self._finish(log)

    def _is_given(self, name: str) -> bool:
        return "role" in self.stated.get(name, ())

    def _set(self, name: str, found: Guess) -> None:
        own = self.stated.get(name, {})
        merged = Guess(found.settings | own, found.reason)
        self.guesses[name] = Guess(own, "as given") if self._is_given(name) else merged

    def _guess_labels(self) -> None:
        given = [name for name in self.columns if self.stated.get(name, {}).get("role") == "label"]
        names = [*dict.fromkeys(self.sample.labels + given)]
        for name in names:
            column, own = self.columns[name], self.stated.get(name, {})
            is_told = own.keys() & {"role", "threshold", "positive", "amount", "rating"}
            self._set(name, guess("label", "as given") if is_told else guess_label(column))
            if (found := self.guesses[name]).role != "label":
                raise UserError(f"{name} is named by --label, so its role cannot be {found.role}.")
            may_be_empty = self.data.skip_malformed or len(names) > 1
            self.labels[name] = read_labels(column, found, may_be_empty, self.sample.is_whole)

    def _guess_features(self, classes: Classes | None) -> None:
        for name, column in self.columns.items():
            if name in self.labels:
                self.guesses[name] = self.guesses.pop(name)  # keeps the file's order
                continue
            if self._is_given(name):
                found = guess("ignored", "as given")
                if (role := self.stated[name]["role"]) in SINGLE_ROLES and not column.is_plain:
                    raise UserError(f"{name} cannot be the {role}: it holds {column.cells.dtype}.")
            elif self.sample.has_pairs:
                found, cells = guess_pairs(column.cells)
                self.columns[name] = column = Profile(name, cells, None)
            else:
                found = guess_feature(column, classes)
            may_move_on = found.role == "time" and not self.sample.is_whole
            if found.role != "ignored" and column.cells.n_unique() == 1 and not may_move_on:
                found = guess("ignored", "the same in every row that was read")
            self._set(name, found)
        for role in ("time", "weight"):  # a stated one rules out the others
            holders = [name for name, found in self.guesses.items() if found.role == role]
            kept = [*filter(self._is_given, holders)] or holders[: 1 if role == "weight" else None]
            for name in {*holders} - {*kept}:
                self._set(name, guess("ignored", f"{kept[0]} is the {role}"))

    def _set_leaks_aside(self, log: Log, classes: Mapping[str, Classes | None]) -> None:
        leaks = []
        for name, column in self.columns.items():
            found = self.guesses[name]
            if name in self.stated or found.role in ("label", "time") or column in log.keys:
                continue
            if column.cells.n_unique() > 1 and (reason := why_leak(column, classes, log.keys)):
                role = "categorical" if found.role == "ignored" else found.role
                self._set(name, guess("ignored", f"a leak: {reason}; otherwise {role}"))
                leaks.append((name, role))
        if leaks:
            name, role = leaks[0]
            setting = f"data.columns.{name}={role}"
            setting = setting if re.fullmatch(r"[\w.:=-]+", setting) else repr(setting)
            self.notes.append(
                f"Set aside as leaks: {', '.join(name for name, _ in leaks)}. If one is known "
                f"before the label is, put it back: change its role in the file, or add {setting}."
            )

    def _plan_clicks(self, log: Log) -> None:
        self.model = "mmoe" if len(self.labels) > 1 else "deepfm"
        self.settings["split"] = self._split(log)
        if log.time:
            for name, part in time_parts(log.time, self.guesses[log.time.name]).items():
                if name not in self.columns:
                    self._set(name, part)
        if not (user := log.user) or user.distinct == len(user.filled):
            return
        has_group = any(g.role == "group" or g.settings.get("group") for g in self.guesses.values())
        if not has_group:
            found = self.guesses[user.name]
            reason = f"the user; {found.reason}"
            self._set(user.name, Guess(found.settings | {"group": True}, reason))
        if log.item and log.time:
            name = "history"
            while name in self.columns:
                name = f"built_{name}"
            kinds = {n: validate(Column, self.guesses[n].settings).kind for n in self.labels}
            where = next(({"where": n} for n, kind in kinds.items() if kind == "click"), {})
            reason = f"built from each {user.name}'s earlier rows"
            self._set(name, guess("sequence", reason, of=log.item.name, by=user.name, **where))

    def _split(self, log: Log) -> str:
        """By time or in order, unless a part would lack a class, or share no user or item."""
        labels = next(iter(self.labels.values()))
        if log.time:
            if not self.sample.is_whole:
                return "time"
            times = read_times(log.time, self.guesses[log.time.name])
            if times.drop_nulls().n_unique() < 3:  # one for each part
                return "random"
            labels = labels.gather(times.arg_sort())
        elif any(key.text.rle_id()[-1] < 2 * key.distinct < len(labels) for key in log.keys):
            return "random"
        tenth = max(len(labels) // 10, 1)
        parts = (labels[: -2 * tenth], labels[-2 * tenth : -tenth], labels[-tenth:])
        if any(part.drop_nulls().n_unique() < 2 for part in parts):
            return "random"
        return "time" if log.time else "order"

    def _plan_user_item(self, log: Log) -> None:
        if not (log.user and log.item):
            raise UserError(
                f"Without --label, {self.data.path} is taken for a log of users and items, but it "
                "has no two columns of ids that recur. Name the column to predict with --label, "
                "or add data.columns.NAME=user and data.columns.NAME=item."
            )
        self.model = "sasrec" if log.time else "neumf"
        self.settings["split"] = "leave_one_out" if log.time else "random"
        for name, column in self.columns.items():
            found = self.guesses[name]
            if column in log.keys:
                self._set(name, guess("user" if column is log.user else "item", found.reason))
            elif column is log.time and found.role != "time":
                self._set(name, guess("time", "numbers each user's rows"))
            elif found.role not in ("time", "ignored"):
                self._set(name, guess("ignored", f"{self.model} reads only users and items"))
        self.notes.append(
            "Every row counts as a positive. If a column says which are, use --label."
        )

    def _finish(self, log: Log) -> None:
        for name, column in self.columns.items():
            found = self.guesses[name]
            if found.role == "time" and log.time and column is not log.time:
                self._set(name, guess("ignored", f"{log.time.name} is the time"))
            elif found.role in ("time", "user", "item"):
                cells = read_times(column, found) if found.role == "time" else column.text
                if cells.has_nulls():
                    self.settings["skip_malformed"] = True
                    count = f"{cells.null_count():,} of {len(cells):,} rows"
                    self.notes.append(f"{count} have no {name}: data.skip_malformed drops them.")
        for name in self.sample.repeated:
            self._set(name, guess("ignored", "several columns have this name: rename them"))
        for name, own in self.stated.items():
            if name in self.columns or name in self.sample.repeated:
                continue
            if own.get("role") == "ignored":  # in a file without a header, it would take a place
                self.guesses.pop(name, None)
            elif name not in self.guesses:
                if not self._is_given(name):
                    raise UserError(f"There is no column {name}. {suggestion(name, self.guesses)}")
                self._set(name, Guess(own, "as given"))
        if not any(found.role in FEATURE_ROLES for found in self.guesses.values()):
            unused = [f"{n} ({g.reason})" for n, g in self.guesses.items() if g.role == "ignored"]
            causes = ", ".join(unused[:5]) or "it has only a label"
            raise UserError(
                f"{self.data.path} has nothing to learn from: {causes}. "
                "To use a column all the same, add data.columns.NAME=categorical or dense."
            )
