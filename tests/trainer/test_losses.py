"""The losses, against their definitions written as plain Python loops."""

import itertools
import math
from functools import partial

import pytest
import torch

import trainer
from trainer.losses import LOSSES, lsep_loss, sampled_lsep_loss
from trainer.optim.lbfgs import minimize_objective

PAIRWISE_LOSS_NAMES = ["lsep", "sampled-lsep", "hinge", "warp", "bp-mll"]


def compute_reference_loss(loss_name, scores, targets, weights):
    """Return one photo's loss from lists. As in the paper, u is a positive label and v a negative one."""
    known_labels = [i for i, weight in enumerate(weights) if weight]
    positives = [u for u in known_labels if targets[u]]
    negatives = [v for v in known_labels if not targets[v]]
    pairs = [(weights[u] * weights[v], scores[v] - scores[u]) for u in positives for v in negatives]
    match loss_name:
        case "lsep" | "sampled-lsep":
            return math.log(1 + sum(weight * math.exp(difference) for weight, difference in pairs))
        case "bp-mll":
            return sum(weight * math.exp(difference) for weight, difference in pairs)
        case "hinge":
            return sum(weight * max(0, 1 + difference) for weight, difference in pairs)
        case "warp":
            total = 0
            for u in positives:
                rank = sum(1 + scores[v] - scores[u] > 0 for v in negatives)
                rank_weight = sum(1 / i for i in range(1, rank + 1))
                for v in negatives:
                    total += rank_weight * weights[u] * weights[v] * max(0, 1 + scores[v] - scores[u])
            return total
        case "softmax":
            partition = sum(math.exp(scores[u]) for u in positives)
            partition += sum(weights[v] * math.exp(scores[v]) for v in negatives)
            total_weight = sum(weights[u] for u in positives)
            return -sum(
                weights[u] / total_weight * math.log(math.exp(scores[u]) / partition) for u in positives
            )
        case "bce":
            probabilities = [1 / (1 + math.exp(-score)) for score in scores]
            positive_loss = -sum(weights[u] * math.log(probabilities[u]) for u in positives)
            negative_loss = -sum(weights[v] * math.log(1 - probabilities[v]) for v in negatives)
            return positive_loss + negative_loss


def minimize_expected_loss(loss, label_sets, probabilities):
    """Return the (tags,) scores that minimize the expected `loss` over the rows of `label_sets`."""
    scores = torch.nn.Parameter(torch.zeros(1, label_sets.shape[1], dtype=torch.float64))

    def compute_expected_loss():
        outcomes = zip(probabilities, label_sets, strict=True)
        return sum(probability * loss(scores, labels[None]) for probability, labels in outcomes)

    minimize_objective(torch.nn.ParameterList([scores]), compute_expected_loss, max_steps=100)
    return scores[0].detach()


@pytest.fixture
def batch():
    """Scores, targets and weights. Photos 0, 1 and 2 have no positive, negative or known label."""
    torch.manual_seed(0)
    scores = 2 * torch.randn(9, 7, dtype=torch.float64)
    targets = (torch.rand(9, 7) < 0.4).double()
    weights = torch.rand(9, 7, dtype=torch.float64) * (torch.rand(9, 7) < 0.8)
    targets[0], targets[1], weights[2] = 0, 1, 0
    return scores, targets, weights


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("loss_name", LOSSES)
def test_loss_matches_definition(loss_name, is_weighted, batch):
    scores, targets, weights = batch
    reference_weights = weights if is_weighted else torch.ones_like(weights)
    photos = zip(scores.tolist(), targets.tolist(), reference_weights.tolist(), strict=True)
    expected_loss = sum(compute_reference_loss(loss_name, *photo) for photo in photos) / len(scores)
    loss = LOSSES[loss_name](scores, targets, weights if is_weighted else None)
    assert loss.item() == pytest.approx(expected_loss)


@pytest.mark.parametrize("loss_name", LOSSES)
def test_gradient_matches_finite_differences(loss_name, batch):
    scores, targets, weights = batch
    compute_loss = partial(LOSSES[loss_name], targets=targets, weights=weights)
    assert torch.autograd.gradcheck(compute_loss, scores.requires_grad_())


@pytest.mark.parametrize("loss_name", LOSSES)
def test_unknown_labels_affect_neither_loss_nor_gradient(loss_name, batch):
    scores, targets, weights = batch
    is_unknown = weights == 0
    changed_scores = (scores + 50 * is_unknown).requires_grad_()
    changed_targets = torch.where(is_unknown, 1 - targets, targets)
    loss = LOSSES[loss_name](changed_scores, changed_targets, weights)
    loss.backward()
    assert loss.item() == pytest.approx(LOSSES[loss_name](scores, targets, weights).item())
    assert not changed_scores.grad[is_unknown].any()


@pytest.mark.parametrize("loss_name", LOSSES)
def test_extreme_scores_give_finite_gradients_with_correct_signs(loss_name):
    # The first photo is ranked wrongly and the second correctly.
    scores = torch.tensor([[-1e4, 1e4, 0], [1e4, -1e4, -1e4]], requires_grad=True)
    loss = LOSSES[loss_name](scores, torch.tensor([[1, 0, 0], [1, 0, 0]]))
    loss.backward()
    assert loss.isfinite()
    assert scores.grad.isfinite().all()
    assert scores.grad[0, 0] < 0 < scores.grad[0, 1]
    assert scores.grad[1].abs().max() < 1e-6


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("loss_name", LOSSES)
def test_half_precision_scores_are_promoted(loss_name, dtype, batch):
    scores, targets, weights = batch
    half_scores = scores.to(dtype).requires_grad_()
    loss = LOSSES[loss_name](half_scores, targets, weights)
    loss.backward()
    expected_loss = LOSSES[loss_name](half_scores.double(), targets, weights)
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-5)
    assert half_scores.grad.isfinite().all()


@pytest.mark.parametrize("target", [0, 1])
@pytest.mark.parametrize("loss_name", PAIRWISE_LOSS_NAMES)
def test_photo_without_pairs_has_zero_loss(loss_name, target):
    scores = torch.tensor([[1e4, -1e4, 0.5]], requires_grad=True)
    loss = LOSSES[loss_name](scores, torch.full((1, 3), target))
    loss.backward()
    assert loss == 0
    assert scores.grad.eq(0).all()


def test_sampled_lsep_draws_every_subset_of_distinct_pairs():
    positive_scores, negative_scores = [0.0, 0.3], [1.1, 2.9]
    scores, targets = torch.tensor([positive_scores + negative_scores]), torch.tensor([[1, 1, 0, 0]])
    pair_terms = [
        math.exp(negative - positive) for positive in positive_scores for negative in negative_scores
    ]
    expected_losses = {round(math.log(1 + sum(terms)), 4) for terms in itertools.combinations(pair_terms, 2)}
    torch.manual_seed(0)
    sampled_losses = {round(sampled_lsep_loss(scores, targets, pairs=2).item(), 4) for _ in range(100)}
    assert sampled_losses == expected_losses


def test_mismatched_shapes_are_rejected_not_broadcast():
    with pytest.raises(ValueError, match="shape"):
        trainer.lsep_loss(torch.zeros(4, 3), torch.zeros(3))


def test_lsep_recovers_bayes_optimal_order():
    marginals = torch.tensor([0.3, 0.8, 0.1, 0.55], dtype=torch.float64)
    label_sets = torch.tensor(list(itertools.product([0, 1], repeat=4)))
    probabilities = torch.where(label_sets.bool(), marginals, 1 - marginals).prod(1)
    optimal_scores = minimize_expected_loss(lsep_loss, label_sets, probabilities)
    assert optimal_scores.argsort().tolist() == marginals.argsort().tolist()


def test_bp_mll_is_minimized_at_pairwise_log_odds():
    def compute_loss_of_halved_scores(scores, targets):
        return LOSSES["bp-mll"](scores / 2, targets)

    label_sets = torch.tensor([[1, 0], [0, 1], [1, 1], [0, 0]])
    optimal_scores = minimize_expected_loss(compute_loss_of_halved_scores, label_sets, [0.35, 0.05, 0.4, 0.2])
    assert (optimal_scores[0] - optimal_scores[1]).item() == pytest.approx(math.log(0.35 / 0.05), abs=1e-3)
