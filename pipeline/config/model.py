"""From `model.name` to the model's class, its checked settings and an instance."""

import hashlib
import importlib.util
import pkgutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from models.registry import MODELS
from pipeline.config.settings import ModelChoice
from pipeline.config.validation import validate
from pipeline.errors import UserError, suggestion
from pipeline.storage import Location

if TYPE_CHECKING:
    from models.base import Model
    from models.features import Features


def user_model_file(name: str) -> Location | None:
    """The file in a name of the form `path/file.py:Class`."""
    path = name.rpartition(":")[0]
    return Location.of(path) if path.endswith(".py") else None


def model_class(name: str) -> "type[Model]":
    if name in MODELS:
        return pkgutil.resolve_name(MODELS[name])
    file = user_model_file(name)
    if file is None:
        raise UserError(f"Unknown model {name}. {suggestion(name, MODELS)}")
    return _load_user_model(file, name.rpartition(":")[2])


def model_settings(choice: ModelChoice) -> Any:
    return validate(model_class(choice.name).Settings, choice.options, "model.")


def spelt_out(choice: ModelChoice) -> ModelChoice:
    """With every option given, so that a later change of defaults leaves a stored model alone."""
    options = model_settings(choice)
    values = TypeAdapter(type(options)).dump_python(options, mode="json")
    return ModelChoice(name=choice.name, **values)


def build_model(choice: ModelChoice, features: "Features") -> "Model":
    try:
        return model_class(choice.name)(features, model_settings(choice))
    except ValueError as error:
        raise UserError(f"model {choice.name}: {error}") from error


def _load_user_model(file: Location, class_name: str) -> "type[Model]":
    from models.base import Model

    if not file.exists():
        raise UserError(f"model.name: there is no file {file}.")
    source = file.read_bytes()
    # A private name, so that a file called models.py hides nothing.
    name = f"_crossfield_{Path(file.name).stem}_{hashlib.sha256(source).hexdigest()[:12]}"
    if name not in sys.modules:
        module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
        sys.modules[name] = module
        try:
            exec(compile(source, file.uri, "exec"), module.__dict__)
        except Exception as error:
            del sys.modules[name]
            raise UserError(f"{file} failed to load: {type(error).__name__}: {error}") from error
    found = getattr(sys.modules[name], class_name, None)
    if not (isinstance(found, type) and issubclass(found, Model) and hasattr(found, "Settings")):
        raise UserError(f"{file} has no class {class_name} that extends Model and has Settings.")
    return found
