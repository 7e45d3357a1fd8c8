"""The ranker's loss, checked against its pairwise definition."""

from itertools import product
from math import exp, log

import pytest
import torch

from trainer.retrain.ranker import compute_threshold_lsep_loss


def test_loss_equals_lsep_over_all_pairs_with_threshold_as_extra_label():
    scores = torch.tensor([[1.0, -0.5, 0.3, 2.0]])
    targets = torch.tensor([[1.0, 1, 0, 0]])
    weights = torch.tensor([[1.0, 0.4, 0.7, 0.0]])
    # (score, weight) pairs. The threshold paired with itself gives the 1 in LSEP's log(1 + ...).
    threshold = (0, 1)
    positives, negatives = [(1.0, 1.0), (-0.5, 0.4), threshold], [(0.3, 0.7), threshold]
    pair_sum = sum(w_u * w_v * exp(f_v - f_u) for (f_u, w_u), (f_v, w_v) in product(positives, negatives))
    assert compute_threshold_lsep_loss(scores, targets, weights).item() == pytest.approx(log(pair_sum))


def test_gradient_of_true_ancestor_is_independent_of_false_descendant():
    def compute_ancestor_gradient(descendant_score):
        scores = torch.tensor([[0.5, descendant_score]], requires_grad=True)
        compute_threshold_lsep_loss(scores, torch.tensor([[1.0, 0]]), torch.ones(1, 2)).backward()
        return float(scores.grad[0, 0])

    assert compute_ancestor_gradient(-5.0) == pytest.approx(compute_ancestor_gradient(5.0))
