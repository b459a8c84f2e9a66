"""Crossfield's own files, for the processes and folders that need a copy of them."""

import contextlib
import json
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]  # not resolved: in a clone, its folders are links
SHIPPED_VERSION = "code_version.json"  # among the metadata of a copy that has no clone


def source_files(folder: str = "") -> Iterator[Path]:
    for pattern in ("*.py", "*.yaml"):
        yield from sorted((PACKAGE / folder).rglob(pattern, recurse_symlinks=True))


def copy_package(folder: Path) -> None:
    """Makes `folder` a place that `crossfield` can be imported from."""
    for source in source_files():
        copy = folder / source.relative_to(PACKAGE.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)


@cache
def code_version() -> dict[str, Any]:
    """`version`, and for code from a clone its `commit` and whether it is `modified`."""
    installed = distribution("crossfield")
    if shipped := installed.read_text(SHIPPED_VERSION):
        return json.loads(shipped)
    code: dict[str, Any] = {"version": installed.version}
    root = PACKAGE.parent
    git = ["git", "--no-optional-locks", f"--git-dir={root}/.git", f"--work-tree={root}"]
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        commit, changes = (
            subprocess.check_output([*git, *command], text=True, stderr=subprocess.DEVNULL)
            for command in (["rev-parse", "HEAD"], ["status", "--porcelain", "-uno"])
        )
        code |= {"commit": commit.strip(), "modified": bool(changes)}
    return code
