"""A GPU's stand-in: fake tensors refuse to mix devices, as real ones do."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from crossfield.models.base import Inputs, named_outputs
from tests.models.support import CLICK_MODELS, random_inputs, small_model


@pytest.mark.parametrize("name", CLICK_MODELS)
def test_no_tensor_is_left_on_the_cpu(name, monkeypatch):
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device=None: False)  # knows no "meta"
    keys = small_model(name).settings.__dataclass_fields__
    model = small_model(name, **{key: 0.3 for key in ("dropout", "pair_dropout") if key in keys})
    for stage in (model, *model.pretraining().values()):
        inputs = random_inputs(stage, 4, torch.float32)
        vectors = {table: rows.to("meta") for table, rows in inputs.vectors.items()}
        moved = Inputs(vectors, inputs.dense.to("meta"), {})
        stage.to("meta")
        with FakeTensorMode(allow_non_fake_inputs=True):
            for output in named_outputs(stage, moved).values():
                with pytest.raises(RuntimeError, match="device"):
                    output + torch.ones(output.shape)
