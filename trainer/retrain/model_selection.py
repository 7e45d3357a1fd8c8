"""Decides whether a new head replaces the serving one, and for which tags.

A head is a model that is trained on the user's annotations, and the serving head is the one in use. A margin
is a score minus its threshold. A review is a photo whose tags the user has confirmed as a whole.
"""

from dataclasses import dataclass
from enum import Enum, auto

import torch
from torch import Tensor

from trainer.inference.head import Head
from trainer.inference.hierarchy import enforce_hierarchy
from trainer.inference.tag_set import TagSet
from trainer.retrain.dataset import TrainingData
from trainer.retrain.drift import compute_threshold_shifts
from trainer.retrain.evaluation import (
    MIN_RANDOM_TEST_PHOTOS,
    MIN_TEST_PHOTOS,
    ComparisonMetrics,
    compare_models,
)

EQUIVALENT_MARGIN_TOLERANCE = 0.01  # in logits


class ComparisonResult(Enum):
    """How the new model compares with the serving one."""

    BETTER = auto()
    INCONCLUSIVE = auto()  # there are too few held-out reviews to tell
    NOT_BETTER = auto()
    WORSE = auto()
    WORSE_ON_RANDOM_SAMPLE = auto()  # regardless of the photos that the review queue or the user selected


@dataclass(frozen=True)
class ScoredHead:
    """A head and its margins on the photos of a `TrainingData`, before the hierarchy is enforced."""

    head: Head
    margins: Tensor  # (photos, tags)
    held_out_margins: Tensor  # (photos, tags): `margins`, but out-of-fold for the head's training photos
    is_held_out: Tensor  # (photos,) bool: the reviewed photos that did not influence their held-out margins

    def compute_final_margins(self, tags: TagSet) -> Tensor:
        """Return the held-out margins with the hierarchy enforced, as they would be when serving."""
        return enforce_hierarchy(self.held_out_margins, tags, self.head.get_trained_mask(tags))

    def is_equivalent_to(self, other: "ScoredHead") -> bool:
        """Return whether both heads correct the same tags and give nearly the same margins."""
        return self.head.tag_ids == other.head.tag_ids and torch.allclose(
            self.margins, other.margins, atol=EQUIVALENT_MARGIN_TOLERANCE
        )

    def shift_thresholds(self, shifts: Tensor, tags: TagSet) -> "ScoredHead":
        """Return a copy with (tags,) `shifts` added to the thresholds."""
        return ScoredHead(
            head=self.head.shift_thresholds(shifts, tags),
            margins=self.margins - shifts,
            held_out_margins=self.held_out_margins - shifts,
            is_held_out=self.is_held_out,
        )

    def replace_tags(self, other: "ScoredHead", is_replaced: Tensor, tags: TagSet) -> "ScoredHead":
        """Return a copy in which the tags in the (tags,) mask `is_replaced` come from `other`."""
        replaced_ids = set(torch.tensor(tags.ids)[is_replaced].tolist())
        return ScoredHead(
            head=self.head.select_tags(set(tags.ids) - replaced_ids) | other.head.select_tags(replaced_ids),
            margins=other.margins.where(is_replaced, self.margins),
            held_out_margins=other.held_out_margins.where(is_replaced, self.held_out_margins),
            is_held_out=self.is_held_out & other.is_held_out,
        )


@dataclass(frozen=True)
class Evaluation:
    """The result of a comparison, and the metrics that determined it."""

    result: ComparisonResult
    metrics: ComparisonMetrics


@dataclass(frozen=True)
class ModelSelection:
    """The head to save after a retrain, and which tags it changes."""

    model: ScoredHead  # the rejected new head, if no tag is updated
    is_tag_updated: Tensor  # (tags,) bool: taken from the new head
    is_tag_vetoed: Tensor  # (tags,) bool: kept from the old head because it got worse, unlike the others


def evaluate_candidate(
    data: TrainingData, old: ScoredHead, new: ScoredHead, is_new_review: Tensor
) -> Evaluation:
    """Compare `new` with the serving head `old`, on the reviews that are held out from both.

    `is_new_review` (photos,) marks reviews that `old` was not trained on. With enough of those, the result is
    conclusive. Older reviews cannot separate two nearly equal fits, so they only decide clear cases.
    """
    tags = data.tags
    is_test_photo = old.is_held_out & new.is_held_out
    is_test_tag = old.head.get_trained_mask(tags) | new.head.get_trained_mask(tags)
    old_margins, new_margins = old.compute_final_margins(tags), new.compute_final_margins(tags)
    metrics = compare_models(data, old_margins, new_margins, is_test_photo, is_test_tag)
    if metrics.is_clearly_worse:
        return Evaluation(ComparisonResult.WORSE, metrics)

    is_random_test_photo = is_test_photo & data.feedback.is_random_review
    random_metrics = compare_models(data, old_margins, new_margins, is_random_test_photo, is_test_tag)
    if random_metrics.photo_count >= MIN_RANDOM_TEST_PHOTOS and random_metrics.is_clearly_worse:
        return Evaluation(ComparisonResult.WORSE_ON_RANDOM_SAMPLE, random_metrics)

    if metrics.photo_count >= MIN_TEST_PHOTOS and metrics.is_improvement:
        return Evaluation(ComparisonResult.BETTER, metrics)
    new_group_count = len(data.group_ids[is_test_photo & is_new_review].unique())
    if new_group_count >= MIN_TEST_PHOTOS:
        return Evaluation(ComparisonResult.NOT_BETTER, metrics)
    return Evaluation(ComparisonResult.INCONCLUSIVE, metrics)


def select_model(
    data: TrainingData, initial_margins: Tensor, old: ScoredHead, new: ScoredHead, evaluation: Evaluation
) -> ModelSelection:
    """Combine two heads for the same encoder, tag by tag, as `evaluation` supports.

    If the result is `BETTER` or `INCONCLUSIVE`, every tag comes from `new` unless it got significantly worse.
    Otherwise only user-created tags do that `old` has not trained and that have too few test photos.

    The new thresholds are first shifted to limit how far each tag's suggestion count moves from its count
    under the (photos, tags) `initial_margins`, at which training started. A `BETTER` result exempts the tags
    with enough test photos from that limit.
    """
    tags, metrics = data.tags, evaluation.metrics
    is_trained_in_old = old.head.get_trained_mask(tags)
    is_trained_in_new = new.head.get_trained_mask(tags)
    old_margins = old.margins.where(is_trained_in_old, initial_margins)
    shifts = compute_threshold_shifts(data, initial_margins, old_margins, new.margins, new.held_out_margins)
    if evaluation.result is ComparisonResult.BETTER:
        shifts[metrics.is_tag_covered] = 0
    new = new.shift_thresholds(shifts, tags)

    if evaluation.result in (ComparisonResult.BETTER, ComparisonResult.INCONCLUSIVE):
        is_changed = is_trained_in_old | is_trained_in_new
        is_updated = is_changed & ~metrics.is_tag_worse
        is_vetoed = is_changed & metrics.is_tag_worse
    else:
        # Reviews that do not cover a new custom tag are no reason to leave it untrained.
        is_updated = is_trained_in_new & data.is_custom_tag & ~is_trained_in_old & ~metrics.is_tag_covered
        is_vetoed = torch.zeros_like(is_updated)
    model = old.replace_tags(new, is_updated, tags) if is_updated.any() else new
    return ModelSelection(model, is_updated, is_vetoed)
