"""Stage 1: the ranking losses of Li, Song and Luo (2017), and binary cross-entropy as a baseline.

Every loss takes `scores` f, `targets` (0 or 1) and optional `weights` w (0 for an unknown label), all
(photos, tags), and returns the mean over photos. Half-precision scores are promoted to float32.

In the formulas, u is a positive label of a photo and v a negative one. Their pair has the score difference
d = f_v - f_u and the weight w_u w_v.
"""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

# With exp(30), float32 still has the range for a million pairs and for the square of their gradient.
_MAX_EXPONENT = 30.0


class Loss(Protocol):
    """The signature that all losses in this module share."""

    def __call__(self, scores: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor: ...


def lsep_loss(scores: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the log-sum-exp pairwise (LSEP) loss, log(1 + sum exp(d)).

    The result is exact and takes O(tags) per photo, because the sum over pairs factorizes.
    """
    scores, positive_weights, negative_weights = _prepare_inputs(scores, targets, weights)
    return softplus(_compute_log_pair_sum(scores, positive_weights, negative_weights)).mean()


def sampled_lsep_loss(
    scores: Tensor, targets: Tensor, weights: Tensor | None = None, *, pairs: int = 1000
) -> Tensor:
    """Return LSEP over at most `pairs` pairs per photo (the paper's t), drawn without replacement."""
    differences, pair_weights = _build_pairs(*_prepare_inputs(scores, targets, weights))
    differences, pair_weights = differences.flatten(1), pair_weights.flatten(1)
    sampling_keys = torch.rand_like(differences).masked_fill(pair_weights == 0, -1)
    sampled_indices = sampling_keys.topk(min(pairs, differences.shape[1]), sorted=False).indices
    log_pair_sums = _compute_weighted_logsumexp(
        differences.gather(1, sampled_indices), pair_weights.gather(1, sampled_indices)
    )
    return softplus(log_pair_sums).mean()


def hinge_loss(scores: Tensor, targets: Tensor, weights: Tensor | None = None, *, alpha: float = 1) -> Tensor:
    """Return the pairwise hinge loss with margin `alpha`, sum max(0, alpha + d)."""
    differences, pair_weights = _build_pairs(*_prepare_inputs(scores, targets, weights))
    return (pair_weights * (alpha + differences).relu()).sum((1, 2)).mean()


def warp_loss(scores: Tensor, targets: Tensor, weights: Tensor | None = None, *, alpha: float = 1) -> Tensor:
    """Return the WARP loss, sum H(r_u) max(0, alpha + d), where H(r) = 1 + 1/2 + ... + 1/r.

    The rank r_u is the number of negative labels that violate the margin `alpha` of u. It is counted
    exactly, not estimated by sampling.
    """
    differences, pair_weights = _build_pairs(*_prepare_inputs(scores, targets, weights))
    violations = pair_weights * (alpha + differences).relu()
    ranks = (violations > 0).sum(2)
    tag_count = differences.shape[2]
    possible_ranks = torch.arange(1, tag_count + 1, dtype=differences.dtype, device=differences.device)
    harmonic_numbers = possible_ranks.reciprocal().cumsum(0)
    rank_weights = harmonic_numbers[(ranks - 1).clamp(min=0)]
    return (rank_weights * violations.sum(2)).sum(1).mean()


def bp_mll_loss(scores: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the BP-MLL loss, sum exp(d).

    Above exp(30) it continues along its tangent, to stay finite. Its gradients still need clipping.
    """
    log_pair_sums = _compute_log_pair_sum(*_prepare_inputs(scores, targets, weights))
    clamped_sums = log_pair_sums.clamp(max=_MAX_EXPONENT).exp()
    excess_exponents = (log_pair_sums - _MAX_EXPONENT).relu()
    return (clamped_sums * (1 + excess_exponents)).mean()


def softmax_loss(scores: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the cross-entropy of the softmax over a photo's known labels.

    The target distribution covers the positive labels, in proportion to their weights.
    """
    scores, positive_weights, negative_weights = _prepare_inputs(scores, targets, weights)
    total_weights = positive_weights.sum(1, keepdim=True).clamp(min=torch.finfo(scores.dtype).tiny)
    target_probabilities = positive_weights / total_weights
    # In the softmax denominator, every positive label has weight 1.
    partition_weights = torch.where(positive_weights > 0, 1, negative_weights)
    log_partitions = _compute_weighted_logsumexp(scores, partition_weights)
    return (target_probabilities * (log_partitions[:, None] - scores)).sum(1).mean()


def bce_loss(scores: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the binary cross-entropy of sigmoid(f), summed over each photo's labels."""
    scores, positive_weights, negative_weights = _prepare_inputs(scores, targets, weights)
    total_loss = binary_cross_entropy_with_logits(
        scores, targets.to(scores.dtype), positive_weights + negative_weights, reduction="sum"
    )
    return total_loss / len(scores)


# The keys are the values of `--loss`.
LOSSES: dict[str, Loss] = {
    "lsep": lsep_loss,
    "sampled-lsep": sampled_lsep_loss,
    "hinge": hinge_loss,
    "warp": warp_loss,
    "bp-mll": bp_mll_loss,
    "softmax": softmax_loss,
    "bce": bce_loss,
}


def _prepare_inputs(scores: Tensor, targets: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Return the scores in at least float32, each label's weight as a positive, and as a negative.

    Raises `ValueError` unless all arguments have the same two-dimensional shape.
    """
    shapes = [tuple(tensor.shape) for tensor in (scores, targets, weights) if tensor is not None]
    if scores.ndim != 2 or len(set(shapes)) > 1:
        raise ValueError(f"scores, targets and weights must share one (photos, tags) shape, not {shapes}")
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    targets = targets.to(scores.dtype)
    if weights is None:
        return scores, targets, 1 - targets
    weights = weights.to(scores.dtype)
    return scores, targets * weights, (1 - targets) * weights


def _compute_weighted_logsumexp(values: Tensor, weights: Tensor) -> Tensor:
    """Return log(sum(weights * exp(values))) for each row.

    A row whose weights are all 0 gives a large negative number, because -inf would make the gradient NaN.
    """
    # A quarter of the minimum, so that the sum of two results does not overflow.
    log_weights = weights.log().clamp(min=torch.finfo(values.dtype).min / 4)
    return (values + log_weights).logsumexp(1)


def _compute_log_pair_sum(scores: Tensor, positive_weights: Tensor, negative_weights: Tensor) -> Tensor:
    """Return log(sum exp(d)) for each photo, computed as logsumexp(f_v) + logsumexp(-f_u)."""
    negative_terms = _compute_weighted_logsumexp(scores, negative_weights)
    positive_terms = _compute_weighted_logsumexp(-scores, positive_weights)
    return negative_terms + positive_terms


def _build_pairs(scores: Tensor, positive_weights: Tensor, negative_weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the difference d and the weight of every pair, both (photos, max_positive_count, tags).

    Photos with fewer positive labels than `max_positive_count` are padded with pairs of weight 0.
    """
    max_positive_count = max(1, int((positive_weights > 0).sum(1).max()))
    top_weights, positive_columns = positive_weights.topk(max_positive_count)
    differences = scores[:, None, :] - scores.gather(1, positive_columns)[:, :, None]
    return differences, top_weights[:, :, None] * negative_weights[:, None, :]
