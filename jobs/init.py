"""Drafts a config for a table, and writes it."""

import os
import shlex
from collections.abc import Sequence
from typing import Any

from crossfield.pipeline.config.load import Override
from crossfield.pipeline.data.draft.config import Draft, draft_config
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.storage import Location

_WIDEST_NAME = 32


def init(
    file: str | os.PathLike[str],
    labels: str | Sequence[str] | None,
    out: str | os.PathLike[str],
    overrides: Sequence[Override] = (),
) -> tuple[dict[str, Any], str]:
    """The result, and the text for a terminal. Without labels, the table is a user-item log."""
    out = os.fspath(out)
    config = Location.of(out)
    if config.exists():
        raise UserError(f"{out} already exists. Delete it, or choose another --out.")
    draft = draft_config(os.fspath(file), labels, overrides)
    config.write_bytes(draft.text.encode())
    result = {
        "config": str(config),
        "rows": draft.rows,
        "columns": draft.roles,
        "set_aside": draft.set_aside,
        "notes": draft.notes,
    }
    lines = [
        f"Drafted {out} from {draft.rows:,} rows.",
        "",
        *_table(draft),
        "",
        *draft.notes,
        f"Check the roles, then run: crossfield train {shlex.quote(out)}",
    ]
    return result, "\n".join(lines)


def _table(draft: Draft) -> list[str]:
    rows = [("Column", "Role", "Why")] + [
        (name if name.isprintable() else repr(name), guess.role, guess.reason)
        for name, guess in draft.guesses.items()
    ]
    width = min(max(len(name) for name, *_ in rows), _WIDEST_NAME)
    return [f"  {name:{width}}  {role:11}  {reason}" for name, role, reason in rows]
