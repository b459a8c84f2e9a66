"""A model that is held to answer requests. Once loaded, it reads no file again.

An export with a graph is run by onnxruntime, without importing torch.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from crossfield.pipeline.data.encoder import Encoder
from crossfield.pipeline.data.raw.layout import Wanted
from crossfield.pipeline.data.raw.side import holding_side_files
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.runs import Run
from crossfield.pipeline.serving.description import describe
from crossfield.pipeline.serving.file_form import with_file_form
from crossfield.pipeline.serving.graph import open_graph
from crossfield.pipeline.serving.layout import ONNX_FILE, Export
from crossfield.pipeline.serving.request_encoder import Inputs, Plan, RequestEncoder
from crossfield.pipeline.serving.requests import ToScore
from crossfield.pipeline.serving.unseen import UnseenTally

if TYPE_CHECKING:
    from crossfield.pipeline.serving.scorer import Scorer

Scores = np.ndarray  # [targets, rows]
Network = Callable[[Inputs], Sequence[np.ndarray]]


class OnlineModel:
    """Safe to share between threads."""

    def __init__(self, source: Run | Export, overrides: Sequence[str] = ()) -> None:
        self.source, self.encoder = source, Encoder.open(source.encoding)
        stored, schema = self.encoder.schema, with_file_form(self.encoder.schema, overrides)
        self.fresher_files = [
            side.path
            for name, side in schema.side_files.items()
            if side.path != stored.side_files[name].path
        ]
        self.encoder.schema = holding_side_files(schema)
        self.targets = [target.name for target in self.encoder.encoding.targets]
        self._requests = RequestEncoder(self.encoder)
        blank = ToScore([dict.fromkeys(Wanted(schema, need_label=False).inputs)], {})
        inputs = self._requests.plan(blank).encode([blank]).own
        graph = _graph(source, inputs)
        self._network = graph or _torch_network(self.scorer)
        if not np.isfinite(self._network(inputs)).all():
            raise UserError(f"{source.folder} gives scores that are not numbers.")
        self.description = describe(source, self.encoder, "onnxruntime" if graph else "torch")
        self.unseen = UnseenTally()

    @cached_property
    def scorer(self) -> Scorer:
        from crossfield.pipeline.serving.scorer import Scorer

        return Scorer(self.source, self.encoder)

    def score(self, request: ToScore) -> Scores:
        return self._score(self._requests.plan(request), [request])

    def score_together(self, requests: Sequence[ToScore]) -> list[Scores | Exception]:
        """One that fails gets its error, and the others their scores."""
        answers: dict[int, Scores | Exception] = {}
        alike: dict[Plan, list[int]] = defaultdict(list)
        for place, request in enumerate(requests if len(requests) > 1 else ()):
            try:
                if not request.shared:
                    alike[self._requests.plan(request)].append(place)
            except UserError as error:
                answers[place] = error
        for plan, places in alike.items():
            answers |= zip(places, self._split(plan, [requests[i] for i in places]), strict=True)
        return [answers[i] if i in answers else self._alone(r) for i, r in enumerate(requests)]

    def _alone(self, request: ToScore) -> Scores | Exception:
        try:
            return self.score(request)
        except Exception as error:
            return error

    def _split(self, plan: Plan, requests: list[ToScore]) -> list[Scores | Exception]:
        try:
            scores = self._score(plan, requests)
        except Exception:
            return [*map(self._alone, requests)]
        end = 0
        return [scores[:, end : (end := end + len(request.rows))] for request in requests]

    def _score(self, plan: Plan, requests: list[ToScore]) -> Scores:
        encoded = plan.encode(requests)
        parts = [np.array(self._network(inputs)) for inputs in self._requests.batches(encoded)]
        scores = _if_finite(parts[0] if len(parts) == 1 else np.hstack(parts))
        self.unseen.add(encoded.rows, encoded.counts)
        return scores


def _if_finite(scores: Scores) -> Scores:
    if np.count_nonzero(finite := np.isfinite(scores)) < scores.size:
        number = finite.all(0).argmin() + 1
        raise UserError(f"Row {number} has a number or weight too large to score.")
    return scores


def _graph(source: Run | Export, inputs: Inputs) -> Network | None:
    file = source.folder / ONNX_FILE
    if not (isinstance(source, Export) and file.is_local and file.exists()):
        return None
    try:
        session = open_graph(Path(file.uri))
    except Exception as error:  # onnxruntime's have no narrower base
        raise UserError(f"{file} or its tables are damaged. Export the run again.") from error
    names = [each.name for each in session.get_inputs()]
    outputs = [each.name for each in session.get_outputs()]
    if inputs.keys() == {*names}:
        return lambda inputs: session.run(outputs, inputs)
    return lambda inputs: session.run(outputs, {name: inputs[name] for name in names})


def _torch_network(scorer: Scorer) -> Network:
    import torch

    from crossfield.pipeline.serving.named_inputs import batch_of

    def network(inputs: Inputs) -> list[np.ndarray]:
        tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
        scores = scorer.scores(batch_of(tensors, scorer.model.features))
        return [of.numpy() for of in scores.values()]

    return network
