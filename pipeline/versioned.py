"""JSON files that carry a format version."""

import json
from typing import Any

from pydantic import BaseModel

from crossfield.pipeline.config.base import FORMAT_VERSION
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location


class LaterVersion(UserError):
    """A file that is not damaged, but written by a later release."""


class Versioned(BaseModel):
    format_version: int = FORMAT_VERSION

    @classmethod
    def from_version_1(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The migration: a version 1 file's values, as they would be written today."""
        return values


def write_versioned(content: Versioned, file: Location) -> None:
    file.write_bytes(content.model_dump_json(indent=1).encode())


def read_versioned[Stored: Versioned](kind: type[Stored], file: Location) -> Stored:
    try:
        values = json.loads(file.read_bytes())
        if (version := values.pop("format_version")) > FORMAT_VERSION:
            raise LaterVersion(
                f"{file} has format version {version}, and this Crossfield "
                f"reads up to {FORMAT_VERSION}. Upgrade Crossfield."
            )
        return kind.model_validate(kind.from_version_1(values) if version == 1 else values)
    except FileNotFoundError as error:
        raise UserError(f"{file} is missing.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{file} is damaged: {str(error).splitlines()[0]}") from error
