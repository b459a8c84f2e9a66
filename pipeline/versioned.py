"""JSON files that carry a format version."""

import json
from typing import TypeVar

from pydantic import BaseModel

from pipeline.errors import UserError
from pipeline.storage import Location

Stored = TypeVar("Stored", bound=BaseModel)


def write_versioned(content: BaseModel, file: Location) -> None:
    file.write_bytes(content.model_dump_json(indent=1).encode())


def read_versioned(kind: type[Stored], file: Location) -> Stored:
    """Read `kind`, whose `format_version` defaults to the newest that this code knows."""
    known = kind.model_fields["format_version"].default
    try:
        values = json.loads(file.read_bytes())
        if values["format_version"] > known:
            raise UserError(
                f"{file} has format version {values['format_version']}, and this Crossfield "
                f"reads up to {known}. Upgrade Crossfield."
            )
        return kind.model_validate(values)
    except FileNotFoundError as error:
        raise UserError(f"{file} is missing.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} is damaged: {str(error).splitlines()[0]}") from error
