"""The models that a server holds at one time."""

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from crossfield.jobs.server.options import Options
from crossfield.pipeline.data.manifest import Encoding
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.serving.layout import find_trained
from crossfield.pipeline.serving.online import OnlineModel

if TYPE_CHECKING:
    from crossfield.pipeline.serving.two_stage import TwoStage

CANNOT_RECOMMEND = (
    "Only a model of users and items, such as sasrec, two_tower or mf, can recommend. "
    "To score candidates with this one, use /predict."
)


class Served:
    def __init__(self, options: Options) -> None:
        sources = [find_trained(reference, options.workdir) for reference in references(options)]
        sides = [{*Encoding.read(source.encoding).raw.side_files} for source in sources]
        models = [
            OnlineModel(source, _without(options.overrides, set().union(*sides) - own))
            for source, own in zip(sources, sides, strict=True)
        ]
        self.models = dict(zip(("model", "ranker"), models, strict=False))
        self.model, ranker = models[0], self.models.get("ranker")
        self.two_stage = _two_stage(self.model, ranker, options.candidates)
        self.description: dict[str, Any] = self.model.description | {
            "recommends": self.two_stage is not None
        }
        if ranker:
            if not (self.two_stage and self.two_stage.ranking):
                raise UserError(f"--ranker reorders what is retrieved. {CANNOT_RECOMMEND}")
            self.description["ranker"] = ranker.description | {
                "candidates": options.candidates,
                "from_shared": self.two_stage.ranking.from_shared,
            }


def references(options: Options) -> list[str]:
    """With links followed, so that one that is repointed meanwhile cannot mix two models."""
    given = [options.model, *([options.ranker] if options.ranker else [])]
    return [os.path.realpath(path) if os.path.lexists(path) else path for path in given]


def _without(overrides: Sequence[str], side_files: set[str]) -> list[str]:
    """Those of side files that only the other model has are left out."""
    named = (re.match(r"data\.side_files\.([\w-]+)\.", text) for text in overrides)
    pairs = zip(overrides, named, strict=True)
    return [text for text, name in pairs if not (name and name[1] in side_files)]


def _two_stage(model: OnlineModel, ranker: OnlineModel | None, candidates: int) -> TwoStage | None:
    if len(model.encoder.schema.named("user", "item")) < 2:
        return None
    from crossfield.pipeline.serving.two_stage import TwoStage  # these import torch
    from crossfield.pipeline.tasks.user_item import UserItemTask

    recommends = isinstance(model.scorer.task, UserItemTask)
    return TwoStage(model, ranker, candidates) if recommends else None
