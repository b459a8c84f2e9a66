"""What every group of settings has in common."""

import os
import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

FORMAT_VERSION = 2  # of all that is stored


class Section(BaseModel):
    """Frozen, refuses unknown keys, and describes each key by the docstring below it."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )


def absolute(path: str) -> str:
    if re.match(r"\w+://[^@]*:[^@]*@", path):  # paths are saved with the run, and logged
        raise ValueError("a path may not hold credentials. Set them in the environment instead.")
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


PathOrUri = Annotated[str, AfterValidator(absolute)]  # absolute, since workers start elsewhere
RunName = Annotated[str, AfterValidator(lambda name: absolute(name) if "/" in name else name)]
