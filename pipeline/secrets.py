"""Keeps the credentials in a URI out of whatever is printed or saved."""

import re
from typing import Any

# `user@`, or `user:password@` even where the password holds an unescaped `/` or `@`.
USER_INFO = re.compile(r"(?<=://)(?:[^\s/:]*:(?!\d+/)\S*|[^\s/]*)@")
SECRET_PARAMETER = re.compile(
    r"(?<=[?&;])[\w.-]*(?:pass|pwd|secret|token|key|sig|credential|odbc_connect)[\w.-]*=[^\s&]*&?",
    re.IGNORECASE,
)


def redact(text: str) -> str:
    """The text, with the credentials taken out of every URI in it. The URIs stay usable."""
    return SECRET_PARAMETER.sub("", USER_INFO.sub("", text)) if "://" in text else text


def redact_values(values: Any) -> Any:
    """`redact` for each string in nested lists and dicts."""
    if isinstance(values, dict):
        return {key: redact_values(value) for key, value in values.items()}
    if isinstance(values, list | tuple):
        return [redact_values(value) for value in values]
    return redact(values) if isinstance(values, str) else values
