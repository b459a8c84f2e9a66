"""Crossfield's own files, for the processes and folders that need a copy of them."""

import shutil
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).parents[1]  # not resolved: in a clone, its folders are links


def source_files(folder: str = "") -> Iterator[Path]:
    for pattern in ("*.py", "*.yaml"):
        yield from sorted((PACKAGE / folder).rglob(pattern, recurse_symlinks=True))


def copy_package(folder: Path) -> None:
    """Makes `folder` a place that `crossfield` can be imported from."""
    for source in source_files():
        copy = folder / source.relative_to(PACKAGE.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
