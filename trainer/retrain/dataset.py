"""The input of a training run: photo embeddings, the user's annotations, and what was on screen.

An annotation is the user's yes or no on one tag of one photo. In a review, the user confirms a photo's tags
as a whole. A suggestion is a tag that the model applies, and a near miss one slightly below its threshold.
An impression is either of them that was on screen and left unchanged.
"""

from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from trainer.inference.embeddings import PhotoEmbeddings
from trainer.inference.tag_set import TagSet


class FeedbackKind(IntEnum):
    """The feedback on one tag of one photo. The kinds that record only an impression come last."""

    NONE = 0
    CLICK_POSITIVE = 1  # given while the photo's other tags were visible
    CLICK_NEGATIVE = 2
    BULK_POSITIVE = 3  # a file's keyword or a batch edit: the photo's other tags were not visible
    BULK_NEGATIVE = 4
    ACCEPTED = 5  # a suggestion that a review left unchanged
    SHOWN_APPLIED = 6  # on screen as a suggestion when another tag was clicked, and left unchanged
    SHOWN_NEAR_MISS = 7  # on screen as a near miss, and left unchanged


@dataclass(frozen=True)
class FeedbackMatrix:
    """The feedback on each training photo. Photos without any are a random sample of the library."""

    kinds: Tensor  # (photos, tags) of `FeedbackKind`, not yet propagated through the hierarchy
    is_inspected: Tensor  # (photos, tags) bool: the photo was clicked on or reviewed while the tag existed
    is_reviewed: Tensor  # (photos,) bool
    is_random_review: Tensor  # (photos,) bool: it was drawn for review uniformly at random
    sample_weights: Tensor  # (photos,): the number of library photos that each one represents

    def match_kinds(self, *kinds: FeedbackKind) -> Tensor:
        """Return (photos, tags) bool: where the feedback is one of `kinds`."""
        is_requested = torch.zeros(len(FeedbackKind), dtype=torch.bool)
        is_requested[list(kinds)] = True
        return is_requested[self.kinds.int()]

    @property
    def has_feedback(self) -> Tensor:
        """(photos,) bool: the photo has a review, an annotation or an impression."""
        return self.is_reviewed | self.kinds.any(1)

    @property
    def is_positive(self) -> Tensor:
        """(photos, tags) bool: explicit positive annotations, which exclude accepted suggestions."""
        return self.match_kinds(FeedbackKind.CLICK_POSITIVE, FeedbackKind.BULK_POSITIVE)

    @property
    def is_negative(self) -> Tensor:
        """(photos, tags) bool: explicit negative annotations."""
        return self.match_kinds(FeedbackKind.CLICK_NEGATIVE, FeedbackKind.BULK_NEGATIVE)


@dataclass(frozen=True)
class TrainingData:
    """Everything that one training run is fitted to and evaluated on."""

    photo_ids: Tensor  # (photos,), ascending
    photos: PhotoEmbeddings
    feedback: FeedbackMatrix
    group_ids: Tensor  # (photos,): near-duplicates and bursts share an id, and no split separates them
    tags: TagSet
    is_custom_tag: Tensor  # (tags,) bool: created by the user, so the vocabulary has no prompts for it


def propagate_to_ancestors(mask: Tensor, tags: TagSet) -> Tensor:
    """Return (photos, tags): how many of a tag and its descendants are set in the (photos, tags) `mask`."""
    counts = mask.T.to(torch.int16).contiguous()
    for columns in reversed(tags.columns_by_depth):
        counts.index_add_(0, tags.parent_columns[columns], counts[columns])
    return counts.T


def propagate_to_descendants(mask: Tensor, tags: TagSet) -> Tensor:
    """Return (photos, tags): how many of a tag and its ancestors are set in the (photos, tags) `mask`."""
    counts = mask.T.to(torch.int16).contiguous()
    for columns in tags.columns_by_depth:
        counts[columns] += counts[tags.parent_columns[columns]]
    return counts.T
