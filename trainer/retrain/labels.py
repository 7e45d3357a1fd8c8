"""Converts raw feedback into labels for the trained tags, propagated through the hierarchy.

An annotation is the user's yes or no on one tag of one photo. A click is made with the photo's other tags on
screen, and a bulk annotation (a file's keyword or a batch edit) without them. In a review, the user confirms
a photo's tags as a whole. A near miss is a tag that was displayed as slightly below its threshold.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import torch
from torch import Tensor

from trainer.inference.tag_set import TagSet
from trainer.retrain.dataset import (
    FeedbackKind,
    FeedbackMatrix,
    propagate_to_ancestors,
    propagate_to_descendants,
)


class AnnotationContext(IntEnum):
    """What the user did on a photo, apart from annotating the tag in question. The highest value applies."""

    NONE = 0
    BULK_ANNOTATION = 1
    POSITIVE_CLICK = 2  # from this value up, the photo's tags were on screen
    NEGATIVE_CLICK = 3
    REVIEW = 4


class _PropagatedAnnotations(NamedTuple):
    """The annotations of one source, as seen from each tag. All are (photos, tags) bool."""

    is_positive: Tensor  # on the tag or a descendant
    is_negative: Tensor  # on the tag or an ancestor
    has_other_positive: Tensor  # the photo has a positive annotation that does not imply this tag
    has_other_negative: Tensor


@dataclass(frozen=True)
class Labels:
    """The feedback on a subset of the tags. All fields are (photos, tags)."""

    is_positive: Tensor
    is_negative: Tensor
    is_accepted: Tensor  # a suggestion that a review left unchanged
    is_ignored_near_miss: Tensor  # a near miss that a review left unchanged
    is_shown: Tensor  # suggested when the user saw the photo; if that is unknown, by the zero-shot model
    contexts: Tensor  # of `AnnotationContext`
    sample_weights: Tensor  # how many labels each represents, relative to the tag's annotated ones

    @property
    def is_annotated(self) -> Tensor:
        return self.is_positive | self.is_negative

    @classmethod
    def from_feedback(
        cls, feedback: FeedbackMatrix, tags: TagSet, columns: Tensor, zero_shot_margins: Tensor
    ) -> Self:
        """Build the labels of the tags at `columns`. `zero_shot_margins` is (photos, columns)."""
        clicks = _propagate_annotations(
            feedback, FeedbackKind.CLICK_POSITIVE, FeedbackKind.CLICK_NEGATIVE, tags, columns
        )
        bulk = _propagate_annotations(
            feedback, FeedbackKind.BULK_POSITIVE, FeedbackKind.BULK_NEGATIVE, tags, columns
        )
        kinds, is_inspected = feedback.kinds[:, columns], feedback.is_inspected[:, columns]
        is_reviewed = is_inspected & feedback.is_reviewed[:, None]

        has_other_bulk = bulk.has_other_positive | bulk.has_other_negative
        contexts = torch.where(has_other_bulk, AnnotationContext.BULK_ANNOTATION, AnnotationContext.NONE)
        contexts[is_inspected & clicks.has_other_positive] = AnnotationContext.POSITIVE_CLICK
        contexts[is_inspected & clicks.has_other_negative] = AnnotationContext.NEGATIVE_CLICK
        contexts[is_reviewed] = AnnotationContext.REVIEW

        # After a tag is moved, propagated annotations can conflict. The tag's own annotation takes
        # precedence, and a conflict between two propagated ones leaves the label unknown.
        is_positive = (clicks.is_positive | bulk.is_positive) & ~feedback.is_negative[:, columns]
        is_negative = (clicks.is_negative | bulk.is_negative) & ~feedback.is_positive[:, columns]
        is_positive, is_negative = is_positive & ~is_negative, is_negative & ~is_positive
        is_annotated = is_positive | is_negative
        accepted_counts = propagate_to_ancestors(feedback.match_kinds(FeedbackKind.ACCEPTED), tags)
        is_accepted = (accepted_counts[:, columns] > 0) & ~is_annotated
        is_near_miss = is_reviewed & (kinds == FeedbackKind.SHOWN_NEAR_MISS)

        is_zero_shot_suggestion = zero_shot_margins > 0
        was_suggested = (kinds == FeedbackKind.SHOWN_APPLIED) | is_negative | is_accepted
        was_suggested = torch.where(is_positive, is_zero_shot_suggestion, was_suggested)
        # A photo's only annotation is compared with photos without feedback, for which only the zero-shot
        # prediction is known.
        was_on_screen = contexts >= AnnotationContext.POSITIVE_CLICK
        return cls(
            is_positive=is_positive,
            is_negative=is_negative,
            is_accepted=is_accepted,
            is_ignored_near_miss=is_near_miss & ~is_annotated & ~is_accepted,
            is_shown=torch.where(was_on_screen, was_suggested, is_zero_shot_suggestion),
            contexts=contexts,
            sample_weights=_normalize_sample_weights(feedback.sample_weights, is_annotated),
        )


def _propagate_annotations(
    feedback: FeedbackMatrix,
    positive_kind: FeedbackKind,
    negative_kind: FeedbackKind,
    tags: TagSet,
    columns: Tensor,
) -> _PropagatedAnnotations:
    """Propagate `positive_kind` to ancestors and `negative_kind` to descendants, and select `columns`."""
    positive_mask, negative_mask = feedback.match_kinds(positive_kind), feedback.match_kinds(negative_kind)
    positive_counts = propagate_to_ancestors(positive_mask, tags)[:, columns]
    negative_counts = propagate_to_descendants(negative_mask, tags)[:, columns]
    return _PropagatedAnnotations(
        is_positive=positive_counts > 0,
        is_negative=negative_counts > 0,
        has_other_positive=positive_mask.sum(1, keepdim=True) > positive_counts,
        has_other_negative=negative_mask.sum(1, keepdim=True) > negative_counts,
    )


def _normalize_sample_weights(photo_weights: Tensor, is_annotated: Tensor) -> Tensor:
    """Return (photos, tags): (photos,) `photo_weights` scaled to a mean of 1 over each tag's annotations.

    A photo's weight is the number of library photos that it represents. The training sample keeps more of a
    rare tag's annotated photos than of the others, and the weights restore the library's ratio between them.
    """
    photo_weights = photo_weights[:, None]
    mean_annotated_weights = ((is_annotated * photo_weights).sum(0) / is_annotated.sum(0)).nan_to_num(1)
    return photo_weights / mean_annotated_weights
