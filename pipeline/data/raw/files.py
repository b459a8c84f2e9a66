"""Which files a path means: a file, a folder, or a pattern, on any file system."""

import re
from fnmatch import fnmatchcase

from pyarrow.fs import FileInfo, FileType

from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

_RANGE = re.compile(r"(.*?)\[([^\[\]]*?)\.\.([^\[\]]*)\](.*)")
_WILDCARD = re.compile(r"[*?\[]")


def find_files(path: str | Location) -> list[Location]:
    """In natural order. Patterns take `*`, `**`, `?`, and ranges such as `day_[0..22].gz`."""
    location = Location.of(path)
    kind = location.info().type
    if kind == FileType.File:
        return [location]
    if kind == FileType.Unknown:
        raise UserError(f"{location} is a pipe or a device. Save its rows to a file first.")
    if kind == FileType.Directory:
        found = _matching(location, ["**"])
    elif wildcard := _WILDCARD.search(location.uri):
        root = Location(location.uri[: wildcard.end()]).parent
        found = _matching(root, location.uri[len(root.uri) :].strip("/").split("/"))
    else:
        raise UserError(f"{location} does not exist.")
    if not found:
        raise UserError(f"Found no files with data in {location}.")
    return sorted(set(found), key=lambda file: ([*map(_natural, file.uri.split("/"))], file.uri))


def _matching(folder: Location, patterns: list[str]) -> list[Location]:
    """Lists only the folders that match, since a log may have years of partitions."""
    pattern, rest = patterns[0], patterns[1:]
    found = _matching(folder, rest) if pattern == "**" and rest else []
    for entry, info in folder.entries():
        if _is_marker(info, pattern) or not _matches(entry.name, pattern):
            continue
        if info.type == FileType.Directory:
            found += _matching(entry, patterns if pattern == "**" else rest or ["**"])
        elif not rest:
            found.append(entry)
    return found


def _is_marker(info: FileInfo, pattern: str) -> bool:
    """Such as Spark's `_SUCCESS`, `_temporary` and `.crc` files, and its empty parts."""
    hidden = info.base_name[0] in "._" and info.base_name[0] != pattern[:1]
    return hidden or info.size == 0


def _matches(name: str, pattern: str) -> bool:
    if not (found := _RANGE.fullmatch(pattern)):
        return name == pattern or fnmatchcase(name, pattern)
    prefix, low, high, suffix = found.groups()
    before, after = (re.escape(text).replace(r"\*", ".*") for text in (prefix, suffix))
    # The value has the shape of the bounds: in `day_[0..2]*`, `day_2.gz` has the value 2.
    shape = re.sub(r"\d+", lambda _: r"\d++", re.escape(low or high))
    if not (value := re.fullmatch(f"{before}({shape}){after}", name)):
        return False
    return _natural(low) <= _natural(value[1]) <= _natural(high or value[1])


def _natural(text: str) -> list[str | int]:
    """A sort key that puts `day_2` before `day_10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text))]
