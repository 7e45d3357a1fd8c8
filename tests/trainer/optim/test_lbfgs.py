"""The L-BFGS optimizer."""

import torch

from trainer.optim.lbfgs import minimize_objective


def test_lbfgs_reaches_least_squares_solution():
    torch.manual_seed(0)
    inputs = torch.randn(50, 4) * torch.tensor([1, 3, 10, 0.3])  # badly conditioned
    targets = torch.randn(50, 1)
    model = torch.nn.Linear(4, 1, bias=False)
    minimize_objective(model, lambda: (model(inputs) - targets).square().sum(), 100)
    assert torch.allclose(model.weight.T, torch.linalg.lstsq(inputs, targets).solution, atol=0.02)
