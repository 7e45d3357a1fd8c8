"""The user's feedback on photos, as plain data that the catalog passes to the worker for training."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

type RowsByPhoto = dict[int, int]  # photo id -> index of its record in the embedding file


class AnnotationSource(StrEnum):
    """How an annotation was made. The values are stored in the catalog."""

    CLICK = "click"  # on one photo, with its other tags visible
    BATCH = "batch"  # on many photos at once, or in a grid for one tag: implies nothing about other tags
    ACCEPTED = "accepted"  # a suggestion that the user left unchanged in a review
    KEYWORD = "keyword"  # imported from a photo file or its sidecar


class Annotation(NamedTuple):
    """The user's statement that a tag does or does not apply to a photo.

    A positive annotation also holds for the tag's ancestors, and a negative one for its descendants.
    Those implied annotations are not stored.
    """

    photo_id: int
    tag_id: int
    is_positive: bool
    source: str  # an `AnnotationSource` value
    timestamp: float  # from the logical clock of `catalog.clock`


class Impression(NamedTuple):
    """A prediction that was visible, and not annotated, at the photo's last click or review."""

    photo_id: int
    tag_id: int
    was_suggested: bool  # False if it was shown as a near miss


class Review(NamedTuple):
    """A record that the user checked all tags of a photo."""

    photo_id: int
    timestamp: float  # from the same clock as that of an `Annotation`
    last_tag_id: int  # tags with a higher id did not exist yet
    is_random_sample: bool  # the review queue drew this photo at random


@dataclass(frozen=True)
class FeedbackSnapshot:
    """All feedback in the catalog at one moment, for the photos that have embeddings."""

    annotations: list[Annotation]
    impressions: list[Impression]
    reviews: list[Review]
    rows_by_photo: RowsByPhoto  # the whole library, which includes every photo with feedback
    taken_at: dict[int, float]  # photo id -> capture time, where known, for the photos with feedback
    trained_at: float | None = None  # the serving model saw no later feedback; None if it is untrained
    timestamp: float = 0.0  # no feedback in this snapshot is later, and all that is given afterwards is
