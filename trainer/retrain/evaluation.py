"""Compares two models with a paired bootstrap, on reviewed photos that neither was fitted to.

A reviewed photo is one whose tags the user has confirmed as a whole. A group is a burst or a set of
near-duplicates. A margin is a score minus its threshold.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from trainer.metrics import compute_precision_recall_f1
from trainer.retrain.dataset import FeedbackKind, TrainingData, propagate_to_ancestors

# Sample sizes count a burst, or a set of near-duplicates, as one photo.
MIN_TEST_PHOTOS = 40
MIN_RANDOM_TEST_PHOTOS = 15
MIN_TEST_PHOTOS_PER_TAG = 5

RESAMPLE_COUNT = 500
MIN_WIN_RATE = 0.5  # the new model must win more than this fraction of the resamples
CLEAR_LOSS_RATE = 0.95  # losing this fraction rejects the new model, even on a small or reused sample
F1_TIE_TOLERANCE = 0.01
MAX_LOSS_MARGIN = 4.0  # margins are clipped to this in the log loss, so that one wrong label cannot dominate

# Test label weights, relative to an explicit annotation. Users tend to leave a doubtful prediction
# unchanged, which favors the old model.
UNCHANGED_LABEL_WEIGHT = 0.75
UNSHOWN_LABEL_WEIGHT = 0.5  # an absent tag that was not displayed


@dataclass(frozen=True)
class ComparisonMetrics:
    """How a new model performs against an old one. Rates are fractions of the bootstrap resamples."""

    photo_count: int  # a burst or a set of near-duplicates counts once
    old_f1: float
    new_f1: float
    f1_win_rate: float  # the new model has the higher F1
    f1_loss_rate: float  # the new model has the lower F1
    log_loss_win_rate: float  # the new model has the lower log loss
    is_tag_covered: Tensor  # (tags,) bool: true or predicted on enough photos to affect the comparison
    is_tag_worse: Tensor  # (tags,) bool: the new model is significantly worse on this tag

    @property
    def is_improvement(self) -> bool:
        """Whether the new model wins on F1, or ties on F1 and wins on log loss.

        Two good models disagree on too few labels for F1 alone to separate them.
        """
        if self.f1_win_rate > MIN_WIN_RATE:
            return True
        return self.new_f1 >= self.old_f1 - F1_TIE_TOLERANCE and self.log_loss_win_rate > MIN_WIN_RATE

    @property
    def is_clearly_worse(self) -> bool:
        return self.f1_loss_rate >= CLEAR_LOSS_RATE


def find_unseen_reviews(data: TrainingData, is_training_photo: Tensor) -> Tensor:
    """Return (photos,) bool: the reviewed photos whose group has no member in `is_training_photo`."""
    return data.feedback.is_reviewed & ~torch.isin(data.group_ids, data.group_ids[is_training_photo])


def compare_models(
    data: TrainingData, old_margins: Tensor, new_margins: Tensor, is_test_photo: Tensor, is_test_tag: Tensor
) -> ComparisonMetrics:
    """Compare two models' (photos, tags) margins on the photos and tags that the two masks select.

    Leave uncorrected tags out of `is_test_tag`: their accepted labels only repeat the model that made them.
    """
    targets, weights = _build_test_labels(data, is_test_photo, is_test_tag)
    group_ids, group_indices = data.group_ids[is_test_photo].unique(return_inverse=True)
    weights /= group_indices.bincount()[group_indices, None]  # each group counts as one photo
    margins = torch.stack([old_margins[is_test_photo], new_margins[is_test_photo]])  # (2, photos, tags)
    is_predicted = margins > 0

    # The weight of true positives, predictions and true labels, for each model and group: (3, 2, groups).
    indicators = torch.stack([is_predicted & targets, is_predicted, targets.expand_as(is_predicted)])
    photo_totals = (indicators * weights).sum(-1)
    group_totals = torch.zeros(3, 2, len(group_ids)).index_add_(2, group_indices, photo_totals)
    # A Poisson bootstrap: how often each group occurs in each resample.
    generator = torch.Generator().manual_seed(0)
    multiplicities = torch.poisson(torch.ones(len(group_ids), RESAMPLE_COUNT), generator)
    old_f1, new_f1 = compute_precision_recall_f1(group_totals.sum(-1)).f1.tolist()
    old_resampled_f1, new_resampled_f1 = compute_precision_recall_f1(group_totals @ multiplicities).f1

    error_margins = margins.where(~targets, -margins)  # positive where the prediction is wrong
    old_losses, new_losses = softplus(error_margins.clamp(-MAX_LOSS_MARGIN, MAX_LOSS_MARGIN)) * weights
    resampled_loss_reductions = (old_losses - new_losses).sum(1) @ multiplicities[group_indices]
    old_errors, new_errors = (is_predicted != targets) * weights
    has_more_errors = _is_significantly_positive(new_errors - old_errors)
    has_higher_loss = _is_significantly_positive(new_losses - old_losses)
    return ComparisonMetrics(
        photo_count=len(group_ids),
        old_f1=old_f1,
        new_f1=new_f1,
        f1_win_rate=float((new_resampled_f1 > old_resampled_f1).float().mean()),
        f1_loss_rate=float((new_resampled_f1 < old_resampled_f1).float().mean()),
        log_loss_win_rate=float((resampled_loss_reductions > 0).float().mean()),
        is_tag_covered=((targets | is_predicted.any(0)) * weights).sum(0) >= MIN_TEST_PHOTOS_PER_TAG,
        is_tag_worse=has_more_errors | has_higher_loss,
    )


def _build_test_labels(
    data: TrainingData, is_test_photo: Tensor, is_test_tag: Tensor
) -> tuple[Tensor, Tensor]:
    """Return bool targets and their weights, both (test photos, tags).

    A target is true if the tag or a descendant has a positive annotation or an accepted suggestion. The
    weight is 0 outside `is_test_tag`, and for a tag that was created after the user inspected the photo.
    """
    feedback = data.feedback
    is_confirmed = feedback.is_positive | feedback.match_kinds(FeedbackKind.ACCEPTED)
    targets = propagate_to_ancestors(is_confirmed, data.tags)[is_test_photo] > 0
    is_annotated = (feedback.is_positive | feedback.is_negative)[is_test_photo]
    is_shown = targets | (feedback.kinds[is_test_photo] != FeedbackKind.NONE)
    implicit_weights = torch.where(is_shown, UNCHANGED_LABEL_WEIGHT, UNSHOWN_LABEL_WEIGHT)
    weights = torch.where(is_annotated, 1, implicit_weights)
    weights *= feedback.is_inspected[is_test_photo] * is_test_tag
    return targets, weights


def _is_significantly_positive(differences: Tensor) -> Tensor:
    """Return (tags,) bool: the columns of `differences` whose sum is over two standard errors above 0."""
    return differences.sum(0) > 2 * differences.norm(dim=0)
