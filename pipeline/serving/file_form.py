"""Settings for a file to score that is written differently from the training files."""

from collections.abc import Sequence

from crossfield.pipeline.config.schema import Schema
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.errors import UserError, suggestion

KEYS = ("encoding", "separator", "header", "quoted", "decimal", "pad_short_rows")


def with_file_form(schema: Schema, overrides: Sequence[str]) -> Schema:
    """Overrides such as `data.encoding=latin-1`. What the columns mean cannot change."""
    if not overrides:
        return schema
    if stray := [text for text in overrides if "=" not in text.rpartition("/")[2]]:
        raise UserError(
            f"{stray[0]} is neither the input nor a data.KEY=value. "
            "For several files, give their folder, or a pattern in quotes: 'logs/*.csv'."
        )
    from crossfield.pipeline.config.load import flatten, parse_overrides  # slow to import

    given, allowed = flatten(parse_overrides(overrides)), [f"data.{key}" for key in KEYS]
    for key in given.keys() - allowed:
        raise UserError(f"{key} cannot be set for scoring. {suggestion(key, allowed)}")
    form = {key.removeprefix("data."): value for key, value in given.items()}
    checked = validate(Schema, form, "data.")
    return schema.model_copy(update={key: getattr(checked, key) for key in form})
