"""A digest of the code that a model's scores depend on, which leaves other models' files out."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from importlib.util import resolve_name
from pathlib import Path

from crossfield.pipeline.config.model import chosen_class, user_model_file
from crossfield.pipeline.config.settings import ModelChoice
from crossfield.pipeline.package import source_files

LIBRARIES = ("torch", "torchrec", "numpy")  # FBGEMM's version is tied to TorchRec's


def code_digest(choice: ModelChoice) -> str:
    module = chosen_class(choice).__module__  # from here on, all that it imports is loaded
    found: dict[str, bytes] = {}
    if file := user_model_file(choice.name):
        _follow_imports("", file.read_bytes(), None, found)
    else:
        _follow(module, found)
    return _digest([_pipeline_digest().encode(), *(found[name] for name in sorted(found))])


@cache  # a process goes on running the code that it started with
def _pipeline_digest() -> str:
    files = [file for folder in ("pipeline", "jobs") for file in source_files(folder)]
    sources = [file.read_bytes() for file in files if file.suffix == ".py"]  # presets are settings
    return _digest([*sources, *(version(library).encode() for library in LIBRARIES)])


def _follow(name: str, found: dict[str, bytes]) -> None:
    """An installed library counts by its version, and any other module by its source."""
    package = name.partition(".")[0]
    path = getattr(sys.modules.get(name), "__file__", None)
    if name in found or not path or package in sys.stdlib_module_names:
        return
    installed = any(
        Path(path).is_relative_to(sysconfig.get_path(k)) for k in ("purelib", "platlib")
    )
    library_version = getattr(sys.modules[package], "__version__", None)
    if installed and library_version and package != "crossfield":
        found[package] = str(library_version).encode()
    elif path.endswith(".py"):
        _follow_imports(name, Path(path).read_bytes(), sys.modules[name].__package__, found)


def _follow_imports(name: str, source: bytes, package: str | None, found: dict[str, bytes]) -> None:
    found[name] = source
    for imported in _imports(source, package):
        _follow(imported, found)


def _imports(source: bytes, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _digest(parts: list[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()
