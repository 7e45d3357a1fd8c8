"""Limits how far a retrain may change each tag's suggestion count, where reviews cannot evaluate it.

A tag's suggestion count is the estimated number of library photos on which its margin (score minus threshold)
is positive. Each training photo counts as `sample_weights` library photos.
"""

from math import sqrt

import torch
from torch import Tensor

from trainer.retrain.dataset import TrainingData, propagate_to_ancestors, propagate_to_descendants

# Allowed even against the direction of the annotations, because a better ranking also changes a count.
BASE_DRIFT_FACTOR = 1.25
# Additive slack, so that a tag that was never suggested can start to be.
SLACK_LIBRARY_FRACTION = 0.005
MIN_SLACK_PHOTOS = 3


def compute_threshold_shifts(
    data: TrainingData,
    initial_margins: Tensor,
    old_margins: Tensor,
    new_margins: Tensor,
    held_out_margins: Tensor,
) -> Tensor:
    """Return (tags,): what to add to each threshold of the new model to keep its suggestion count in bounds.

    n annotations may change a tag's count by a factor of `BASE_DRIFT_FACTOR` + sqrt(n) / 2 in their own
    direction. The factor is relative to `initial_margins`, where training started, so repeated retraining
    cannot compound it. The count under `old_margins`, the serving model's, is always in bounds.
    `held_out_margins` are the new model's out-of-fold margins. All margins are (photos, tags).
    """
    feedback, tags = data.feedback, data.tags
    positive_mask = propagate_to_ancestors(feedback.is_positive, tags) > 0
    negative_mask = propagate_to_descendants(feedback.is_negative, tags) > 0
    slack = max(MIN_SLACK_PHOTOS, SLACK_LIBRARY_FRACTION * float(feedback.sample_weights.sum()))
    shifts = torch.zeros(len(tags))
    changed_columns = (new_margins != initial_margins).any(0).nonzero()[:, 0].tolist()
    for column in changed_columns:
        is_positive, is_negative = positive_mask[:, column], negative_mask[:, column]
        # Annotated photos are not counted, because an annotation overrides the prediction.
        photo_weights = feedback.sample_weights * ~(is_positive | is_negative)
        initial_count, old_count, new_count = (
            float(photo_weights[margins[:, column] > 0].sum())
            for margins in (initial_margins, old_margins, new_margins)
        )

        max_count = initial_count
        if is_positive.any():
            # A positive that the other annotations fail to predict is no reason to tag more photos. It counts
            # only if its out-of-fold margin passes a threshold that would tag about twice as many photos.
            held_out = held_out_margins[:, column]
            lenient_threshold = _find_threshold_for_count(held_out, photo_weights, 2 * initial_count + slack)
            sqrt_positive_count = sqrt((held_out[is_positive] > lenient_threshold).sum())
            max_factor = BASE_DRIFT_FACTOR + sqrt_positive_count / 2
            max_count = initial_count * max_factor + slack * sqrt_positive_count
        sqrt_negative_count = sqrt(is_negative.sum())
        min_count = initial_count / (BASE_DRIFT_FACTOR + sqrt_negative_count / 2)
        min_count -= MIN_SLACK_PHOTOS * max(0, sqrt_negative_count - 1)
        min_count, max_count = min(old_count, min_count), max(old_count, max_count)

        if not min_count <= new_count <= max_count:
            target_count = max_count if new_count > max_count else min_count
            shifts[column] = _find_threshold_for_count(new_margins[:, column], photo_weights, target_count)
    return shifts


def _find_threshold_for_count(margins: Tensor, photo_weights: Tensor, target_count: float) -> Tensor:
    """Return a threshold on (photos,) `margins` above which `photo_weights` sum to at most `target_count`.

    It lies midway between the last margin that is included and the first that is not.
    """
    sorted_margins, order = margins.sort(descending=True)
    included_count = int((photo_weights[order].cumsum(0) <= target_count).sum())
    padded_margins = torch.cat([sorted_margins[:1] + 1, sorted_margins, sorted_margins[-1:] - 1])
    return padded_margins[included_count : included_count + 2].mean()
