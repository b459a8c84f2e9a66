"""From a preset's name or a YAML file, and `key=value` overrides, to checked settings."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from crossfield.models.registry import MODELS
from crossfield.pipeline.config.lineage import Lineage
from crossfield.pipeline.config.schema import FEATURE_ROLES
from crossfield.pipeline.config.settings import ModelChoice, Settings, TypedKeys
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.config.yaml_text import parse_value, parse_yaml
from crossfield.pipeline.errors import UserError, suggestion

if TYPE_CHECKING:
    from crossfield.pipeline.storage import Location

PRESETS = Path(__file__).parent / "presets"
LARGEST_CONFIG = 16 << 20  # bytes; more is a log, given in the config's place
IF_DATA = "If it holds data, `crossfield init` drafts its config, or give a preset and data.path."
Values = dict[str, Any]
type Override = str | Mapping[str, Any]  # `key=value`, or values by dotted key


def load_settings(config: str | Mapping[str, Any], overrides: Sequence[Override] = ()) -> Settings:
    """Later layers win: the task's and the model's defaults, presets, the config, the overrides."""
    settings = validate(Settings, load_values(config, overrides))
    _, own = _layers(config, overrides)
    settings._typed = TypedKeys(tuple(flatten(merge(*own))))
    return settings


def changed(settings: Settings, changes: Values) -> Settings:
    """As if the user had typed the changes too."""
    new = validate(Settings, merge(settings.model_dump(mode="json"), changes))
    new._typed = TypedKeys((*settings._typed.keys, *flatten(changes)))
    return new


def load_values(config: str | Mapping[str, Any], overrides: Sequence[Override] = ()) -> Values:
    """The merged layers, unchecked. In each layer, `models.<name>` holds that model's settings.

    In the layers that come with Crossfield, a user's model takes its built-in ancestor's.
    """
    presets, own = _layers(config, overrides)
    name = _model_name([*presets, *own])
    lineage = Lineage.of(name)
    defaults, features = (
        task_defaults(lineage.task),
        _count_features(_merged([*presets, *own], name)),
    )
    by_width = defaults.pop("from_features", {})
    reached = [layer for least, layer in by_width.items() if features >= int(least)]
    parts = []
    for layer in (defaults, *reached[-1:], *presets):
        parts += [layer, lineage.inherited(layer.pop("models", {}))]
    return _merged([*parts, *own], name)


def settings_to_submit(config: str | Mapping[str, Any], overrides: Sequence[Override]) -> Settings:
    """For a machine that need not be able to load a user's model, and so to know its defaults."""
    presets, own = _layers(config, overrides)
    if ".py:" not in (name := _model_name([*presets, *own])):
        return load_settings(config, overrides)
    values = _merged([*presets, *own], name)
    if isinstance(train := values.get("train"), dict):
        train.pop("tables", None)  # what is valid there depends on those defaults
    return validate(Settings, values)


def given_workdir(config: str | Mapping[str, Any], overrides: Sequence[Override]) -> str:
    """Before any other setting is checked."""
    _, own = _layers(config, overrides)
    return str(merge(*own).get("workdir") or Settings.model_fields["workdir"].default)


def task_defaults(task: str) -> Values:
    """In the form of a preset: what holds for all the task's models, and under `models` for one."""
    return read_config(PRESETS / "defaults" / f"{task}.yaml")


def merge(*layers: Mapping[str, Any]) -> Values:
    """Mappings merge key by key; any other value is replaced."""
    merged: Values = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping):
                earlier = merged.get(str(key))
                value = merge(earlier if isinstance(earlier, dict) else {}, value)
            merged[str(key)] = value
    return merged


def flatten(values: Mapping[str, Any], prefix: str = "") -> Values:
    """Nested mappings as dotted keys."""
    flat: Values = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def parse_overrides(overrides: Sequence[Override]) -> Values:
    values: Values = {}
    for override in overrides:
        for key, value in _pairs(override):
            for part in reversed(key.split(".")):
                value = {part: value}
            values = merge(values, value)
    return values


def _pairs(override: Override) -> list[tuple[str, Any]]:
    if isinstance(override, Mapping):
        return [(str(key), value) for key, value in override.items()]
    if not (isinstance(override, str) and "=" in override):
        raise UserError(f"Expected key=value, as in train.epochs=3, not {override!r}.")
    key, _, text = override.partition("=")
    try:
        return [(key, parse_value(text))]
    except yaml.YAMLError as error:
        raise UserError(f"The value of {key} has an unclosed bracket or quote.") from error


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def _layers(
    config: str | Mapping[str, Any], overrides: Sequence[Override]
) -> tuple[list[Values], list[Values]]:
    """The presets, and what the user wrote."""
    presets = _with_presets(config)
    own = [] if config in preset_names() else [presets.pop()]
    return presets, [*own, parse_overrides(overrides)]


def _model_name(layers: list[Values]) -> str:
    model = merge(*layers).get("model")
    name = model.get("name") if isinstance(model, dict) else None
    return ModelChoice().name if name is None else str(name)


def _merged(layers: list[Values], model: str) -> Values:
    values: Values = {}
    for layer in layers:
        by_model = _checked_by_model(layer.get("models") or {})
        for part in (layer, by_model.get(model) or {}):
            values = merge(_roles_spelt_out(values), part)
    return {key: value for key, value in values.items() if key != "models"}


def _count_features(values: Values) -> int:
    roles = flatten(_roles_spelt_out(values)).items()
    return sum(fnmatchcase(key, "data.columns.*.role") and v in FEATURE_ROLES for key, v in roles)


def _checked_by_model(by_model: Any) -> Values:
    if not isinstance(by_model, dict):
        raise UserError("`models` holds settings by model name. Did you mean model.name?")
    for name, values in by_model.items():
        if not isinstance(values, dict | None):
            raise UserError(f"models.{name} is not a group of settings. Did you mean model.{name}?")
        if name not in MODELS and ".py:" not in name:
            raise UserError(f"Unknown model models.{name}. {suggestion(name, MODELS, 'models.')}")
    return by_model


def _roles_spelt_out(values: Values) -> Values:
    """`C1: dense` as `C1: {role: dense}`, so that a later layer can add keys to it."""
    data = values.get("data")
    if not (isinstance(data, dict) and isinstance(columns := data.get("columns"), dict)):
        return values
    roles = {name: {"role": role} for name, role in columns.items() if isinstance(role, str)}
    return merge(values, {"data": {"columns": roles}})


def _with_presets(config: str | Mapping[str, Any]) -> list[Values]:
    """The config, after the chain of presets that it names with `preset:`."""
    if isinstance(config, Mapping):
        values = merge(config)
    elif config in preset_names():
        values = read_config(PRESETS / f"{config}.yaml")
    elif "://" in config:
        from crossfield.pipeline.storage import Location  # loads pyarrow

        values = read_config(Location.of(config))
    elif Path(config).is_file():
        if Path(config).stat().st_size > LARGEST_CONFIG:
            raise UserError(f"{config} is too large for a config. {IF_DATA}")
        values = read_config(Path(config))
    else:
        raise UserError(
            f"{config} is neither a file nor a preset. {suggestion(config, preset_names())}"
        )
    preset = values.pop("preset", None)
    if preset is None:
        return [values]
    if preset not in preset_names():
        raise UserError(f"Unknown preset {preset}. {suggestion(str(preset), preset_names())}")
    return [*_with_presets(preset), values]


def read_config(path: Path | Location) -> Values:
    try:
        values = parse_yaml(path.read_bytes().decode("utf-8-sig"))
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{path} is not a YAML config: {cause}. {IF_DATA}") from error
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a YAML config. {IF_DATA}")
    return merge(values)
