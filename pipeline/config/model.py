"""From `model.name` to the model's class, its checked settings and an instance."""

import hashlib
import importlib.util
import pkgutil
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from crossfield.models.registry import MODELS
from crossfield.pipeline.config import version_1_imports
from crossfield.pipeline.config.base import FORMAT_VERSION
from crossfield.pipeline.config.settings import ModelChoice
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.errors import UserError, suggestion
from crossfield.pipeline.storage import Location

if TYPE_CHECKING:
    from crossfield.models.base import Model
    from crossfield.models.features import Features


def user_model_file(name: str) -> Location | None:
    """The file in a name of the form `path/file.py:Class`."""
    path = name.rpartition(":")[0]
    return Location.of(path) if path.endswith(".py") else None


def model_class(name: str, file_version: int = FORMAT_VERSION) -> type[Model]:
    if name in MODELS:
        return pkgutil.resolve_name(MODELS[name])
    file = user_model_file(name)
    if file is None:
        raise UserError(f"Unknown model {name}. {suggestion(name, MODELS)}")
    return _load_user_model(file, name.rpartition(":")[2], file_version)


def chosen_class(choice: ModelChoice) -> type[Model]:
    return model_class(choice.name, choice.file_version)


def model_settings(choice: ModelChoice) -> Any:
    return validate(chosen_class(choice).Settings, choice.options, "model.")


def spelt_out(choice: ModelChoice) -> ModelChoice:
    """With every option given, so that a later change of defaults leaves a stored model alone."""
    options = model_settings(choice)
    values = TypeAdapter(type(options)).dump_python(options, mode="json")
    return choice.model_copy(update=values)


def build_model(choice: ModelChoice, features: Features) -> Model:
    from crossfield.models.sequence.attending import Attending

    try:
        model = chosen_class(choice)(features, model_settings(choice))
        return Attending(model) if choice.attend else model
    except ValueError as error:
        raise UserError(f"model {choice.name}: {error}") from error


def _load_user_model(file: Location, class_name: str, file_version: int) -> type[Model]:
    from crossfield.models.base import Model

    if not file.exists():
        raise UserError(f"model.name: there is no file {file}.")
    source = file.read_bytes()
    # A private name, so that it replaces no module of the same name.
    digest = hashlib.sha256(source).hexdigest()[:12]
    name = f"_crossfield_{Path(file.name).stem}_{file_version}_{digest}"
    if name not in sys.modules:
        module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
        sys.modules[name] = module
        if file_version == 1:
            module.__dict__["__builtins__"] = version_1_imports.BUILTINS
        try:
            exec(compile(source, file.uri, "exec"), module.__dict__)
        except Exception as error:
            del sys.modules[name]
            cause = f"{type(error).__name__}: {error}{_upgrade_step(error, source)}"
            raise UserError(f"{file} failed to load: {cause}") from error
    found = getattr(sys.modules[name], class_name, None)
    if not (isinstance(found, type) and issubclass(found, Model) and hasattr(found, "Settings")):
        raise UserError(f"{file} has no class {class_name} that extends Model and has Settings.")
    return found


def _upgrade_step(error: Exception, source: bytes) -> str:
    """For a file that imports Crossfield's models by the names they had in 0.1."""
    old = re.search(rb"^\s*(?:from|import) models\b(?:\.(\w+))?", source, re.MULTILINE)
    if not (old and isinstance(error, ImportError) and (error.name or "").startswith("models")):
        return ""
    module = (old[1] or b"base").decode()
    if not (today := version_1_imports.MODULES.get(module)):
        return ""
    return f". Import crossfield.models.{today} in place of models.{module}, and so on."
