"""Settings for scoring: files written unlike the training files, and fresher side files."""

from collections.abc import Sequence

from crossfield.pipeline.config.schema import Schema, SideFile
from crossfield.pipeline.config.validation import validate
from crossfield.pipeline.data.raw.side import side_table
from crossfield.pipeline.errors import UserError, suggestion
from crossfield.pipeline.storage import Location

KEYS = ("encoding", "separator", "header", "quoted", "decimal", "pad_short_rows")
SIDE_KEYS = ("path", "encoding", "separator", "header", "quoted")


def with_file_form(schema: Schema, overrides: Sequence[str]) -> Schema:
    """Overrides such as `data.encoding=latin-1`. What the columns mean cannot change.

    `data.side_files.NAME.path` puts a fresher file in the place of the model's own copy.
    """
    if not overrides:
        return schema
    for text in overrides:
        if "=" not in (text if text.startswith("data.") else text.rpartition("/")[2]):
            raise UserError(
                f"{text} is neither the input nor a data.KEY=value. "
                "For several files, give their folder, or a pattern in quotes: 'logs/*.csv'."
            )
    from crossfield.pipeline.config.load import flatten, parse_overrides  # slow to import

    given, allowed = flatten(parse_overrides(overrides)), [f"data.{key}" for key in KEYS]
    allowed += [f"data.side_files.{name}.{key}" for name in schema.side_files for key in SIDE_KEYS]
    for key in given.keys() - allowed:
        raise UserError(f"{key} cannot be set for scoring. {suggestion(key, allowed)}")
    form = {key: given[f"data.{key}"] for key in KEYS if f"data.{key}" in given}
    checked = validate(Schema, form, "data.")
    update = {key: getattr(checked, key) for key in form} | {"side_files": {**schema.side_files}}
    schema = schema.model_copy(update=update)
    for name, side in schema.side_files.items():
        prefix = f"data.side_files.{name}."
        if own := {key: given[prefix + key] for key in SIDE_KEYS if prefix + key in given}:
            side = validate(SideFile, side.model_dump() | own, prefix)
            schema.side_files[name] = side.model_copy(update={"path": Location.of(side.path).uri})
            side_table(schema, name)  # a bad file is named now, whichever rows need it
    return schema
