"""Packs a command for another machine: the code, the small files that it names, its arguments."""

import json
import os
from collections.abc import Sequence
from importlib.metadata import metadata
from pathlib import Path
from typing import Any

import typer
import yaml

from crossfield.jobs.cli import build_app
from crossfield.jobs.commands.common import comma_separated
from crossfield.pipeline.config.base import absolute
from crossfield.pipeline.config.load import (
    flatten,
    parse_overrides,
    preset_names,
    read_config,
    settings_to_submit,
)
from crossfield.pipeline.config.model import user_model_file
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.package import SHIPPED_VERSION, code_version, copy_package
from crossfield.pipeline.secrets import redact
from crossfield.pipeline.storage import Location

COMMANDS = ("train", "prepare", "resume", "compare", "tune", "predict", "doctor")
PATH_KEYS = ("workdir", "data.path", "data.valid", "data.test", "data.test_negatives")
METADATA_KEYS = ("Name", "Version", "Requires-Dist")
RUN_KEYS = ("train.init_from", "data.vocabulary_from")


def pack(words: Sequence[str], folder: Path) -> list[str]:
    """Fills `folder`, and gives the arguments to run there.

    Ray deletes a job's folder, so every other path is made absolute, as it is on this machine.
    """
    name, *rest = words if words[0] in COMMANDS else ["train", *words]
    _refuse_credentials(rest, "An argument")
    command = typer.main.get_command(build_app([name])).commands[name]  # type: ignore[attr-defined]
    values = command.make_context(name, rest).params
    _Packer(folder).relocate(values)
    _copy_code(folder)

    options: list[str] = []
    arguments: list[str] = []
    for parameter in command.params:
        value, flag = values.get(parameter.name), parameter.opts[0]
        listed = [] if value is None else value if isinstance(value, list | tuple) else [value]
        if not flag.startswith("-"):
            arguments += listed
        elif isinstance(value, bool):
            options += [flag] if value else parameter.secondary_opts
        else:
            options += [f"{flag}={item}" for item in listed]
    return [name, *options, *arguments]


def _copy_code(folder: Path) -> None:
    """With its version, commit and needs, since the cluster may have another Crossfield or none."""
    copy_package(folder)
    ours = metadata("crossfield")
    lines = [f"{key}: {value}\n" for key in METADATA_KEYS for value in ours.get_all(key, [])]
    described = Location.of(folder / "crossfield.dist-info")
    (described / "METADATA").write_bytes("".join(lines).encode())
    (described / SHIPPED_VERSION).write_bytes(json.dumps(code_version()).encode())


def _refuse_credentials(texts: Sequence[str], where: str) -> None:
    if any(redact(text) != text for text in texts):
        raise UserError(
            f"{where} holds credentials, which Ray would keep with the job. Put them in the "
            "cluster's environment, or pass a variable on with --env NAME."
        )


def _run_reference(reference: str) -> str:
    return absolute(reference) if "/" in reference or os.path.isdir(reference) else reference


class _Packer:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._shipped: dict[Location, str] = {}

    def relocate(self, values: dict[str, Any]) -> None:
        """Rewrites a command's parsed parameters, so that they mean the same on the cluster."""
        compared = comma_separated(values.get("models", ""))
        rewrites = {
            **dict.fromkeys(("workdir", "rows", "out"), absolute),
            "run": _run_reference,
            "space": self._file,
            "models": lambda _: ",".join(map(self._model, compared)),
        }
        values |= {
            key: rewrite(values[key]) for key, rewrite in rewrites.items() if values.get(key)
        }
        overrides = list(values.get("overrides") or ())
        if "config" in values:
            config = values["config"]
            values["overrides"] = overrides + (
                self._pinned_by_model(config, overrides, compared)
                if compared
                else self._pinned(config, overrides)
            )
            values["config"] = self._config(config)
        elif workdir := parse_overrides(overrides).get("workdir"):
            values["overrides"] = [*overrides, f"workdir={json.dumps(absolute(str(workdir)))}"]

    def _pinned(self, config: str, overrides: list[str]) -> list[str]:
        """Overrides for the settings that depend on the working folder."""
        settings = settings_to_submit(config, overrides)
        flat = flatten(settings.model_dump())
        pinned = {key: flat[key] for key in (*PATH_KEYS, "tracking.uri") if flat[key]}
        pinned |= {key: _run_reference(flat[key]) for key in RUN_KEYS if flat[key]}
        if user_model_file(settings.model.name):
            pinned["model.name"] = self._model(settings.model.name)
        return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in pinned.items()]

    def _pinned_by_model(self, config: str, overrides: list[str], models: list[str]) -> list[str]:
        """Compared models may each have paths of their own."""
        by_model = {}
        for model in models:
            pinned = self._pinned(config, [*overrides, f"model.name={json.dumps(model)}"])
            by_model[self._model(model)] = parse_overrides(pinned)
        return [f"models={json.dumps(by_model, ensure_ascii=False)}"]

    def _config(self, config: str) -> str:
        if config in preset_names():
            return config
        values = read_config(Location.of(config))
        _refuse_credentials([str(value) for value in flatten(values).values()], config)
        if by_model := values.get("models"):
            values["models"] = {self._model(name): own for name, own in by_model.items()}
        shipped = self._file(config)
        (self._folder / shipped).write_text(yaml.safe_dump(values, sort_keys=False))
        return shipped

    def _model(self, name: str) -> str:
        file = user_model_file(name)
        if not (file and file.is_local):
            return name
        return f"{self._file(file.uri)}:{name.rpartition(':')[2]}"

    def _file(self, path: str) -> str:
        """In a folder of its own, where it hides no module whatever its name."""
        source = Location.of(path)
        if source not in self._shipped:
            if not source.info().is_file:
                raise UserError(f"There is no file {source}.")
            shipped = self._shipped[source] = f"file-{len(self._shipped)}/{source.name}"
            Location.of(self._folder / shipped).write_bytes(source.read_bytes())
        return self._shipped[source]
