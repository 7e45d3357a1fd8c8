"""Stage 2 of the head: fits the threshold model to held-out scores, choosing its capacity by validation.

The capacity is the model's architecture: "offsets" is one constant per tag, "shared" adds one linear function
of the photo's features for all tags, and "mlp" adds a small network instead.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from trainer.decision import Capacity, ThresholdModel
from trainer.losses import bce_loss

# The capacities in increasing order, each with the total weight of positive labels needed to try it.
MIN_POSITIVE_WEIGHT_BY_CAPACITY: dict[Capacity, int] = {"offsets": 0, "shared": 100, "mlp": 1000}
WEIGHT_DECAY = 0.5
OFFSET_DECAY = 2.0
LBFGS_STEPS = 12
MIN_SUGGESTION_PROBABILITY = 0.4  # no threshold is lowered below this


class ThresholdFit(NamedTuple):
    """The selected threshold model."""

    capacity: Capacity
    model: ThresholdModel  # fitted to all the labeled photos
    held_out_thresholds: Tensor  # (photos, tags), each from a fit without the photo's fold


def fit_thresholds(
    scores: Tensor, targets: Tensor, weights: Tensor, features: Tensor, fold_indices: Tensor
) -> ThresholdFit:
    """Fit threshold models of increasing capacity until the cross-validated loss stops improving.

    `features` is (photos, width) and `fold_indices` is (photos,). The other arguments are (photos, tags).
    """
    is_labeled = weights.any(1)

    def fit_model(capacity: Capacity, is_training_photo: Tensor) -> ThresholdModel:
        model = _create_seeded_model(scores.shape[1], features.shape[1], capacity)
        if not is_training_photo.any():
            return model
        return model.fit(*(tensor[is_training_photo] for tensor in (scores, targets, weights, features)))

    def cross_validate(capacity: Capacity) -> tuple[float, Tensor]:
        """Return the out-of-fold loss and thresholds of `capacity`."""
        thresholds = torch.empty_like(scores)
        for fold_index in fold_indices.unique():
            is_held_out = fold_indices == fold_index
            model = fit_model(capacity, is_labeled & ~is_held_out)
            thresholds[is_held_out] = model(scores[is_held_out], features[is_held_out]).detach()
        return float(bce_loss(scores - thresholds, targets, weights)), thresholds

    positive_weight = (targets * weights).sum()
    best_capacity, *larger_capacities = (
        capacity
        for capacity, min_positive_weight in MIN_POSITIVE_WEIGHT_BY_CAPACITY.items()
        if positive_weight >= min_positive_weight
    )
    best_loss, best_thresholds = cross_validate(best_capacity)
    for capacity in larger_capacities:
        loss, thresholds = cross_validate(capacity)
        if loss >= best_loss:
            break
        best_capacity, best_loss, best_thresholds = capacity, loss, thresholds
    return ThresholdFit(best_capacity, fit_model(best_capacity, is_labeled), best_thresholds)


def compute_f1_threshold_reduction(margins: Tensor, sample_weights: Tensor) -> Tensor:
    """Return (tags,): how far to lower each threshold for the best F1, from calibrated log-odds `margins`.

    Cross-entropy puts the threshold at a probability of 1/2, where a difficult tag is never suggested. F1 is
    highest at a probability of half the achievable F1 (Lipton et al., 2014). `margins` is (photos, tags), and
    `sample_weights` is (photos,).
    """
    probabilities, is_suggested = margins.sigmoid(), (margins > 0).float()
    doubled_true_positives = 2 * sample_weights @ (probabilities * is_suggested)
    expected_f1 = doubled_true_positives / (sample_weights @ (probabilities + is_suggested) + 1e-6)
    return -(expected_f1 / 2).clamp(min=MIN_SUGGESTION_PROBABILITY).logit()


def _create_seeded_model(tag_count: int, width: int, capacity: Capacity) -> ThresholdModel:
    """Return an untrained model with reproducible initial weights, without disturbing the global RNG."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return ThresholdModel(tag_count, width, capacity, WEIGHT_DECAY, OFFSET_DECAY, LBFGS_STEPS)
