"""Full-batch L-BFGS, which has no learning rate to tune.

`torch.optim.LBFGS` is not used, because constructing any `torch.optim` optimizer imports torch's compiler,
which takes longer than a small retrain.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

_HISTORY_SIZE = 8
_RELATIVE_TOLERANCE = 1e-5  # stop when a step lowers the objective by less than this fraction
_MAX_LINE_SEARCH_TRIALS = 20
_BACKTRACKING_DIVISOR = 3
_ARMIJO_CONSTANT = 1e-4  # the fraction of the linearly predicted decrease that a step must achieve


class _CurvaturePair(NamedTuple):
    """An earlier step and the change in the gradient that it caused."""

    step: Tensor
    gradient_change: Tensor
    curvature: float  # their dot product


def minimize_objective(model: nn.Module, compute_objective: Callable[[], Tensor], max_steps: int) -> None:
    """Update the parameters of `model` in place to minimize the scalar that `compute_objective` returns.

    Stops before `max_steps` if the objective has converged or the line search finds no acceptable step.
    """
    parameters = list(model.parameters())
    parameter_sizes = [parameter.numel() for parameter in parameters]

    def evaluate_point(point: Tensor) -> tuple[float, Tensor]:
        """Copy the flat vector `point` into the parameters, and return the objective and its gradient."""
        with torch.no_grad():
            for parameter, values in zip(parameters, point.split(parameter_sizes), strict=True):
                parameter.copy_(values.view_as(parameter))
        with torch.enable_grad():
            loss = compute_objective()
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        return loss.item(), torch.cat([gradient.flatten() for gradient in gradients])

    point = parameters_to_vector(parameters).detach()
    loss, gradient = evaluate_point(point)
    history: deque[_CurvaturePair] = deque(maxlen=_HISTORY_SIZE)
    for _ in range(max_steps):
        step = _compute_direction(gradient, history)
        for _ in range(_MAX_LINE_SEARCH_TRIALS):
            new_loss, new_gradient = evaluate_point(point + step)
            if new_loss <= loss + _ARMIJO_CONSTANT * float(gradient @ step):  # false if `new_loss` is NaN
                break
            step /= _BACKTRACKING_DIVISOR
        else:
            evaluate_point(point)  # restores the last accepted parameters
            return
        if loss - new_loss <= _RELATIVE_TOLERANCE * abs(loss):
            return
        gradient_change = new_gradient - gradient
        curvature = float(step @ gradient_change)
        if curvature > 0:
            history.append(_CurvaturePair(step, gradient_change, curvature))
        point, loss, gradient = point + step, new_loss, new_gradient


def _compute_direction(gradient: Tensor, history: deque[_CurvaturePair]) -> Tensor:
    """Return the search direction from the two-loop recursion (Nocedal, 1980).

    With an empty `history`, it is the direction of steepest descent, with unit length.
    """
    if not history:
        return -gradient / gradient.norm().clamp(min=1e-12)
    direction = -gradient
    alphas = []
    for pair in reversed(history):
        alpha = float(pair.step @ direction) / pair.curvature
        direction.sub_(pair.gradient_change, alpha=alpha)
        alphas.append(alpha)
    latest_pair = history[-1]
    direction *= latest_pair.curvature / float(latest_pair.gradient_change @ latest_pair.gradient_change)
    for pair, alpha in zip(history, reversed(alphas), strict=True):
        beta = float(pair.gradient_change @ direction) / pair.curvature
        direction.add_(pair.step, alpha=alpha - beta)
    return direction
