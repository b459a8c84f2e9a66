"""Whose defaults a model takes: its task's, and those of its nearest built-in ancestor."""

from dataclasses import dataclass
from typing import Any

from crossfield.models.registry import MODELS, MODELS_BY_TASK
from crossfield.pipeline.errors import UserError, suggestion


@dataclass(frozen=True)
class Lineage:
    task: str
    ancestor: str | None  # a built-in model is its own
    shared_options: frozenset[str] | None = None  # the `model.` keys that it kept; None: all

    @classmethod
    def of(cls, name: str) -> Lineage:
        """Only a user's own model is loaded for this, and torch with it."""
        for task, models in MODELS_BY_TASK.items():
            if name in models:
                return cls(task, name)
        from crossfield.pipeline.config.model import model_class

        model = model_class(name)
        if model.task not in MODELS_BY_TASK:
            hint = suggestion(model.task, MODELS_BY_TASK)
            raise UserError(f"{name} has the unknown task {model.task}. {hint}")
        built_in = {MODELS[name]: name for name in MODELS_BY_TASK[model.task]}
        for base in model.__mro__:
            if ancestor := built_in.get(f"{base.__module__}:{base.__name__}"):
                theirs = model_class(ancestor).Settings.__dataclass_fields__
                own = getattr(model.Settings, "__dataclass_fields__", {})
                kept = frozenset(key for key in own if own[key] is theirs.get(key))
                return cls(model.task, ancestor, kept)
        return cls(model.task, None)

    def inherited(self, by_model: dict[str, Any]) -> dict[str, Any]:
        """The ancestor's section, less the options that this model lacks or declares anew."""
        section = by_model.get(self.ancestor or "") or {}
        if self.shared_options is None:
            return section
        options = section.get("model", {}).items()
        return section | {"model": {k: v for k, v in options if k in self.shared_options}}
