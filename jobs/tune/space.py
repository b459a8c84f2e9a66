"""What to search: by setting, a range or a list of choices."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import yaml
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from pydantic import model_validator

from crossfield.jobs.training.fingerprint import all_settings
from crossfield.pipeline.config.base import Section
from crossfield.pipeline.config.load import changed, flatten, parse_overrides
from crossfield.pipeline.config.model import build_model
from crossfield.pipeline.config.settings import Settings
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.config.yaml_text import parse_yaml
from crossfield.pipeline.data.manifest import Dataset
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.training.stages import idle_settings

RATE_FACTOR, L2_FACTOR = 10, 30  # how far from the config's own value a search goes, either way
L2_CHOICES = {  # where the config has none
    "l2": [0.0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2],
    "l2_sum": [0.0, 1.0, 10.0, 100.0, 1000.0, 10_000.0],
}
SIZES = ("dim", "hidden", "layers", "attention", "maps")  # how the keys of sizes end
DROPOUTS = [0.0, 0.1, 0.2, 0.3, 0.5]


class Range(Section):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 on a log scale")
        return self

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high


Space = dict[str, Range | list[Any]]


def default_space(settings: Settings, dataset: Dataset, overrides: Sequence[str]) -> Space:
    """Rates, regularisation and sizes around the config's, for any model, the user's own too."""
    model = build_model(settings.model, dataset.encoding.features())
    optimizers: dict[str, Any] = {
        f"train.tables.{table.group}": settings.train.table_optimizer(table.group)
        for table in model.tables.values()
    }
    space: Space = {}
    for name, optimizer in optimizers.items():
        space[f"{name}.lr"] = _around(optimizer.lr, RATE_FACTOR)
        if optimizer.l1:
            space[f"{name}.l1"] = _around(optimizer.l1, RATE_FACTOR)
        else:
            key = "l2_sum" if optimizer.l2 is None else "l2"
            l2 = getattr(optimizer, key)
            space[f"{name}.{key}"] = _around(l2, L2_FACTOR) if l2 else L2_CHOICES[key]
    if next(model.regularised(), None) is not None:
        space["train.optimizer.lr"] = _around(settings.train.optimizer.lr, RATE_FACTOR)
    if "train.negatives" not in idle_settings(model):
        space["train.negatives"] = _halved_and_doubled(settings.train.negatives)
    for key, value in all_settings(settings)["model"].items():
        choices = [c for c in _choices(key, value) if _fits(settings, dataset, f"model.{key}", c)]
        if len(choices) > 1:
            space[f"model.{key}"] = choices
    own = f"models.{settings.model.name}."
    fixed = {key.removeprefix(own) for key in flatten(parse_overrides(overrides))}
    return {key: values for key, values in space.items() if key not in fixed}


def read_space(file: str) -> Space:
    try:
        entries = parse_yaml(Path(file).read_text(encoding="utf-8-sig"))
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise UserError(f"{file} is not YAML: {' '.join(str(error).split())}") from error
    if not (entries and isinstance(entries, dict)):
        raise UserError(f"{file} needs lines such as `model.dim: [8, 16]`.")
    space: Space = {}
    for key, values in entries.items():
        if not str(key).startswith(("model.", "train.")) or key == "model.name":
            raise UserError(
                f"{file}: cannot search {key}. Give whole keys under model or train, such as "
                "model.dim. `crossfield compare` chooses between models."
            )
        if key == "train.loss":
            raise UserError(
                f"{file}: cannot search {key}, since losses are scored by different metrics. "
                "Run a search for each."
            )
        if isinstance(values, dict):
            space[key] = validate(Range, values, f"{key}.")
        elif isinstance(values, list) and values:
            choices = [_as_number(value) for value in values]
            space[key] = [choice for n, choice in enumerate(choices) if choice not in choices[:n]]
        else:
            raise UserError(f"{file}: {key} needs a list, or {{low: ..., high: ..., log: true}}.")
    return space


def size_of(space: Space) -> float:
    """How many different trials it holds."""
    return math.prod(math.inf if isinstance(v, Range) else len(v) for v in space.values())


def extremes_of(space: Space) -> Iterator[str]:
    """Overrides to check before a search: every choice, and both ends of every range."""
    for key, allowed in space.items():
        if isinstance(allowed, Range):  # just inside its top, which a whole-number key refuses
            allowed = [allowed.low, math.nextafter(allowed.high, allowed.low)]
        yield from (f"{key}={json.dumps(value)}" for value in allowed)


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    overrides = parse_overrides([f"{key}={json.dumps(value)}" for key, value in values.items()])
    return changed(settings, overrides)


def starting_point(space: Space, settings: Settings) -> dict[str, Any] | None:
    """The config's own values, if the space holds them all."""
    current = all_settings(settings)
    groups = [key.split(".")[2] for key in space if key.startswith("train.tables.")]
    current["train"]["tables"] = {g: settings.train.table_optimizer(g).model_dump() for g in groups}
    current, point = flatten(current), {}
    for key, allowed in space.items():
        value = current.get(key)
        if isinstance(allowed, list) and value in allowed:
            point[key] = allowed[allowed.index(value)]
        elif isinstance(allowed, Range) and value is not None and allowed.holds(value):
            point[key] = value
    return point if len(point) == len(space) else None


def distributions(space: Space) -> dict[str, BaseDistribution]:
    """Optuna's choices must be scalars, so it sees each as JSON."""
    return {
        key: FloatDistribution(allowed.low, allowed.high, log=allowed.log)
        if isinstance(allowed, Range)
        else CategoricalDistribution([json.dumps(choice) for choice in allowed])
        for key, allowed in space.items()
    }


def to_optuna(space: Space, point: Mapping[str, Any]) -> dict[str, Any]:
    return {k: point[k] if isinstance(space[k], Range) else json.dumps(point[k]) for k in space}


def from_optuna(space: Space, point: Mapping[str, Any]) -> dict[str, Any]:
    return {k: point[k] if isinstance(space[k], Range) else json.loads(point[k]) for k in space}


def _as_number(choice: Any) -> Any:
    """`parse_yaml` leaves spellings such as 1e-3 as text."""
    try:
        return float(choice) if isinstance(choice, str) else choice
    except ValueError:
        return choice


def _around(value: float, factor: float) -> Range:
    return Range(low=value / factor, high=value * factor, log=True)


def _halved_and_doubled(size: int) -> list[int]:
    return sorted({max(size // 2, 1), size, size * 2})


def _choices(key: str, value: Any) -> list[Any]:
    if key.endswith("dropout") and value is not None:
        return sorted({value, *DROPOUTS})
    if key == "batch_norm":
        return [False, True]
    if key.endswith(SIZES) and type(value) is int:
        return _halved_and_doubled(value)
    if key.endswith(SIZES) and value and isinstance(value, list):
        return [[max(width // 2, 1) for width in value], value, [width * 2 for width in value]]
    return []


def _fits(settings: Settings, dataset: Dataset, key: str, value: Any) -> bool:
    try:
        build_model(with_values(settings, {key: value}).model, dataset.encoding.features())
    except UserError:
        return False
    return True
