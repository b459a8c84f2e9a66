"""Writes the draft as commented YAML."""

from typing import Any

import yaml

from crossfield.pipeline.data.draft.profile import Guess

_COMMENTS = {
    "split": "order, random, time or leave_one_out",
    "min_count": "rarer values share one id",
    "name": "`crossfield models` lists the others",
}


def render(values: dict[str, Any], guesses: dict[str, Guess], rows: int) -> str:
    lines = [
        f"# Drafted by `crossfield init` from {rows:,} rows. Check the roles before you rely on it."
    ]
    for section, settings in values.items():
        if not isinstance(settings, dict):
            lines.append(_line("", section, settings))
            continue
        lines.append(f"{section}:")
        lines += [_line("  ", key, value, _COMMENTS.get(key)) for key, value in settings.items()]
        if section == "data":
            lines.append("  columns:")
            for name, (column, reason) in guesses.items():
                lines.append(
                    _line("    ", name, column if len(column) > 1 else column["role"], reason)
                )
    return "\n".join(lines) + "\n"


def _line(indent: str, key: str, value: Any, comment: str | None = None) -> str:
    """Whatever a name holds, it stays one string on one line."""
    shown = "".join(letter if letter.isprintable() else " " for letter in comment or "")
    return f"{indent}{_flow(key)}: {_flow(value)}" + (f"  # {shown}" if comment else "")


def _flow(value: Any) -> str:
    style = '"' if isinstance(value, str) and not value.isprintable() else None
    options = {"default_style": style, "sort_keys": False, "allow_unicode": True, "width": 1 << 20}
    return yaml.safe_dump([value], default_flow_style=True, **options).strip()[1:-1]
