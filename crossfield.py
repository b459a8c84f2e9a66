"""Crossfield's Python API.

model = crossfield.load(crossfield.train("criteo", "data.path=day_0.gz")["run"])
scores = model.predict(table)
"""

import importlib.util
import os
import sys
from pathlib import Path


def _require_own_packages() -> None:
    """Crossfield's packages have plain names, which a file in the user's folder can hide."""
    root = Path(__file__).resolve().parent
    if str(root) not in sys.path:
        sys.path.append(str(root))  # then a folder of saved models, with no code, hides nothing
    for name in ("jobs", "models", "pipeline"):
        spec = importlib.util.find_spec(name)
        found = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
        if found and Path(found).resolve() != root / name / "__init__.py":
            raise ImportError(
                f"{found.removesuffix(os.sep + '__init__.py')} hides Crossfield's own `{name}` "
                "package. Rename it, or start Python in another folder."
            )


_require_own_packages()

from jobs.api import Predictor, export, load, train  # noqa: E402
from jobs.environment import prepare_environment  # noqa: E402
from pipeline.errors import UserError  # noqa: E402

prepare_environment()

__all__ = ["Predictor", "UserError", "export", "load", "train"]
