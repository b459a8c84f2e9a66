"""The optimizer of the dense layers."""

import pytest
import torch

from crossfield.pipeline.config.train import DenseOptimizer as Settings
from crossfield.pipeline.training.dense_optimizer import DenseOptimizer
from tests.models.support import small_model


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_l2_shrinks_the_weight_matrices_alone_at_the_scheduled_rate(name):
    model = small_model("deepfm", batch_norm=True)
    for parameter in model.parameters():
        torch.nn.init.ones_(parameter)
        parameter.grad = torch.zeros_like(parameter)
    dense = DenseOptimizer(model, Settings(name=name, lr=0.2, l2=3))
    dense.scale_rate(0.5)
    dense.optimizer.step()
    for parameter in model.parameters():
        expected = 1 - 0.5 * 0.2 * 3 if parameter.dim() > 1 else 1.0
        torch.testing.assert_close(parameter, torch.full_like(parameter, expected))
