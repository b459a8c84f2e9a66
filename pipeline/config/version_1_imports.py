"""The migration of model files stored by format version 1, which import a top-level `models`."""

import builtins
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

_CLICK = (
    "afm", "autoint", "dcn", "dcn_v2", "deep_crossing", "deepfm", "dlrm", "fcn", "ffm", "final_mlp",
    "fm", "fnn", "lr", "nfm", "pnn", "snn", "snn_pretraining", "wide_deep", "xdeepfm",
)  # fmt: skip
# Each module of version 1's `models`, and where it is in `crossfield.models` today.
MODULES = {
    **{name: name for name in ("base", "features", "layers", "registry", "settings")},
    **{name: f"click.{name}" for name in _CLICK},
    **{name: f"collaborative.{name}" for name in ("autorec", "mf", "ncf", "user_item")},
}


class _Models:
    """Stands in for version 1's package."""

    def __getattr__(self, name: str) -> Any:
        if name not in MODULES:
            raise AttributeError(name)
        return importlib.import_module(f"crossfield.models.{MODULES[name]}")


def _import(
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: Mapping[str, object] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    package, *path = name.split(".")
    if package != "models":
        return __import__(name, globals, locals, fromlist, level)
    if not path:
        return _Models()
    today = ".".join(["crossfield.models", MODULES.get(path[0], path[0]), *path[1:]])
    module = __import__(today, fromlist=fromlist or ("__name__",))
    return module if fromlist else _Models()


# For that file alone, so a `models` of the user's own is left as it is.
BUILTINS = vars(builtins) | {"__import__": _import}
