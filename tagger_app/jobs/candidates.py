"""Selects photos to review for one tag, and samples the library's scores around the tag's threshold.

A *margin* is a score minus the threshold. A tag is suggested where its margin is above 0.
"""

import random
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.catalog.tags.statistics import TagStatus
from tagger_app.jobs import predictions
from tagger_app.jobs.context import JobContext

MAX_CANDIDATES = 2000  # each of suggestions and near misses: more than a user reviews in one session
MIN_NEAR_MISSES = 100  # if fewer are stored, more photos are scored to find some
SAMPLE_SIZE = 2000  # photos scored per request, so that a huge library responds as quickly as a small one
# Every third suggestion is a confident one, which reveals the errors that the model does not suspect.
CONFIDENT_INTERLEAVE_PERIOD = 3
MAX_EXAMPLES = 20  # a similarity search uses only the most recently confirmed photos
HOLDOUT_TRIAL_COUNT = 3  # examples that are held out in turn, to calibrate the similarity cutoff
MAX_ANNOTATED_MARGINS = 100  # each of confirmed and rejected photos in a `MarginDistribution`

# Takes example photo ids and a count, and returns the most similar other photos, best first.
type SimilarPhotoFinder = Callable[[Sequence[int], int], list[int]]


class ReviewCandidates(NamedTuple):
    """Photos that have no annotation for a tag, the most informative first."""

    suggested_ids: list[int]
    near_miss_ids: list[int]
    is_by_similarity: bool = False  # the tag is untrained, so these only resemble its confirmed photos
    is_complete: bool = True  # False when a search without `stored_only` may find more


class ScoredPhoto(NamedTuple):
    """One photo of a sample, with its margin for a tag."""

    margin: float  # relative to the model's own threshold, without the tag's adjustment
    photo_id: int
    sample_weight: float  # the number of library photos that it represents


@dataclass(frozen=True)
class MarginDistribution:
    """A tag's margins on the photos with no annotation for it: all of them, or a sample of a large library.

    An `adjustment` is added to every margin, so a positive one suggests more photos.
    """

    photos: list[ScoredPhoto]  # in ascending order of margin
    confirmed_margins: Sequence[float] = ()  # of the most recently annotated photos, for comparison
    rejected_margins: Sequence[float] = ()

    @property
    def is_exact(self) -> bool:
        """Whether `photos` is the whole population, not a sample."""
        return all(photo.sample_weight == 1 for photo in self.photos)

    def count_suggested(self, adjustment: float) -> int:
        """Estimate how many photos of the library would be suggested with `adjustment`."""
        suggested_photos = self.photos[self._find_first_suggested_index(adjustment) :]
        return round(sum(photo.sample_weight for photo in suggested_photos))

    def get_photos_near_threshold(self, adjustment: float, count: int) -> tuple[list[int], list[int]]:
        """Return up to `count` photo ids just below and just above the threshold, in ascending order."""
        index = self._find_first_suggested_index(adjustment)
        photos_below = self.photos[max(0, index - count) : index]
        photos_above = self.photos[index : index + count]
        return [photo.photo_id for photo in photos_below], [photo.photo_id for photo in photos_above]

    def compute_histogram(self, min_margin: float, max_margin: float, bin_count: int) -> list[float]:
        """Return weighted photo counts in equal bins. Margins outside the range fall into the end bins."""
        counts = [0.0] * bin_count
        for photo in self.photos:
            bin_index = int((photo.margin - min_margin) / (max_margin - min_margin) * bin_count)
            counts[min(bin_count - 1, max(0, bin_index))] += photo.sample_weight
        return counts

    def _find_first_suggested_index(self, adjustment: float) -> int:
        return bisect_left(self.photos, True, key=lambda photo: photo.margin + adjustment > 0)


def find_review_candidates(
    context: JobContext, tag_id: int, find_similar_photos: SimilarPhotoFinder, *, stored_only: bool = False
) -> ReviewCandidates:
    """Return the photos to review for `tag_id`, mostly those whose margins are closest to 0.

    For a custom tag that has confirmed photos but no training yet, returns similar photos instead. With
    `stored_only`, no additional photos are scored, which avoids waiting for the worker to start.
    """
    tag_status = context.catalog.statistics.get_tag_status(tag_id)
    tag = context.catalog.tags.get_tree()[tag_id]
    if tag_status.confirmed_ids and not tag.builtin_name and not tag_status.is_trained:
        return _find_candidates_by_similarity(tag_status, find_similar_photos)

    margins_by_photo = dict(tag_status.margins_by_photo)
    stored_near_miss_count = sum(margin <= 0 for margin in margins_by_photo.values())
    should_score_more = stored_near_miss_count < MIN_NEAR_MISSES and context.has_base_model()
    if should_score_more and not stored_only:
        sampled_ids = _sample_photo_ids(_list_unscored_photo_ids(context, tag_status))
        sampled_margins = _compute_margins(context, sampled_ids, tag_id)
        highest_scoring_ids = sorted(sampled_margins, key=sampled_margins.__getitem__)[-MIN_NEAR_MISSES:]
        margins_by_photo |= {photo_id: sampled_margins[photo_id] for photo_id in highest_scoring_ids}

    ids_by_confidence = sorted(margins_by_photo, key=lambda photo_id: abs(margins_by_photo[photo_id]))
    suggested_ids = [photo_id for photo_id in ids_by_confidence if margins_by_photo[photo_id] > 0]
    near_miss_ids = [photo_id for photo_id in ids_by_confidence if margins_by_photo[photo_id] <= 0]
    return ReviewCandidates(
        suggested_ids=_interleave_confident_suggestions(suggested_ids),
        near_miss_ids=near_miss_ids[:MAX_CANDIDATES],
        is_complete=not (should_score_more and stored_only),
    )


def get_margin_distribution(context: JobContext, tag_id: int) -> MarginDistribution:
    """Score a stratified sample of the photos that have no annotation for `tag_id`.

    Stored predictions cannot serve: they include few low scores, and lag behind a change to the tag.
    The two strata are the photos with and without a stored prediction.
    """
    tag_status = context.catalog.statistics.get_tag_status(tag_id)
    weights_by_photo: dict[int, float] = {}
    for stratum_ids in (list(tag_status.margins_by_photo), _list_unscored_photo_ids(context, tag_status)):
        sampled_ids = _sample_photo_ids(stratum_ids)
        weights_by_photo |= {photo_id: len(stratum_ids) / len(sampled_ids) for photo_id in sampled_ids}
    confirmed_ids = tag_status.confirmed_ids[:MAX_ANNOTATED_MARGINS]
    rejected_ids = tag_status.rejected_ids[:MAX_ANNOTATED_MARGINS]

    margins = _compute_unadjusted_margins(context, [*weights_by_photo, *confirmed_ids, *rejected_ids], tag_id)
    return MarginDistribution(
        photos=sorted(
            ScoredPhoto(margins[photo_id], photo_id, weight)
            for photo_id, weight in weights_by_photo.items()
            if photo_id in margins
        ),
        confirmed_margins=[margins[photo_id] for photo_id in confirmed_ids if photo_id in margins],
        rejected_margins=[margins[photo_id] for photo_id in rejected_ids if photo_id in margins],
    )


def _find_candidates_by_similarity(
    tag_status: TagStatus, find_similar_photos: SimilarPhotoFinder
) -> ReviewCandidates:
    """Return the unannotated photos most similar to a tag's confirmed photos.

    The suggested ones are those more similar to the examples than the examples are to each other. Their
    number is the median rank, among unannotated photos, of an example that is held out of the search.
    """
    example_ids = tag_status.confirmed_ids[:MAX_EXAMPLES]
    annotated_ids = {*tag_status.confirmed_ids, *tag_status.rejected_ids}
    result_count = MAX_CANDIDATES + len(annotated_ids)

    def compute_held_out_rank(held_out_id: int) -> int:
        """Count the unannotated photos that outrank `held_out_id`; 0 if it is not found at all."""
        other_example_ids = [photo_id for photo_id in example_ids if photo_id != held_out_id]
        ranked_ids = find_similar_photos(other_example_ids, result_count)
        if held_out_id not in ranked_ids:
            return 0
        return len(set(ranked_ids[: ranked_ids.index(held_out_id)]) - annotated_ids)

    similar_ids = [
        photo_id
        for photo_id in find_similar_photos(example_ids, result_count)
        if photo_id not in annotated_ids
    ]
    suggested_count = 0
    if len(example_ids) >= HOLDOUT_TRIAL_COUNT:
        suggested_count = median_low(map(compute_held_out_rank, example_ids[:HOLDOUT_TRIAL_COUNT]))
    return ReviewCandidates(
        similar_ids[:suggested_count], similar_ids[suggested_count:], is_by_similarity=True
    )


def _compute_margins(context: JobContext, photo_ids: list[int], tag_id: int) -> dict[int, float]:
    """Score `photo_ids` for `tag_id`, and return the margins by photo id of those that have embeddings."""
    predictions_by_photo = predictions.score_photos(context, photo_ids, [tag_id])
    return {
        photo_id: predictions_by_tag[tag_id].margin
        for photo_id, predictions_by_tag in predictions_by_photo.items()
    }


def _compute_unadjusted_margins(context: JobContext, photo_ids: list[int], tag_id: int) -> dict[int, float]:
    """Return margins without the tag's adjustment, scoring again if the user changes it meanwhile."""
    while True:
        adjustment = context.catalog.tags.get_tree()[tag_id].adjustment
        margins_by_photo = _compute_margins(context, photo_ids, tag_id)
        if context.catalog.tags.get_tree()[tag_id].adjustment == adjustment:
            return {photo_id: margin - adjustment for photo_id, margin in margins_by_photo.items()}


def _list_unscored_photo_ids(context: JobContext, tag_status: TagStatus) -> list[int]:
    """Return the photos that have neither an annotation nor a stored prediction for a tag."""
    known_ids = {*tag_status.confirmed_ids, *tag_status.rejected_ids, *tag_status.margins_by_photo}
    all_ids = context.catalog.photos.list_ids(PhotoFilter())
    return [photo_id for photo_id in all_ids if photo_id not in known_ids]


def _sample_photo_ids(photo_ids: list[int]) -> list[int]:
    """Return up to `SAMPLE_SIZE` of `photo_ids` in a random but repeatable order."""
    return random.Random(0).sample(photo_ids, min(SAMPLE_SIZE, len(photo_ids)))


def _interleave_confident_suggestions(suggested_ids: list[int]) -> list[int]:
    """Return up to `MAX_CANDIDATES` of `suggested_ids`, which lists the least confident first.

    Every `CONFIDENT_INTERLEAVE_PERIOD`-th position holds a random photo from the confident end.
    """
    uncertain_count = len(suggested_ids) - len(suggested_ids) // CONFIDENT_INTERLEAVE_PERIOD
    uncertain_ids = iter(suggested_ids[:uncertain_count])
    confident_ids = iter(_sample_photo_ids(suggested_ids[uncertain_count:]))
    interleaved_ids = []
    for position in range(1, min(MAX_CANDIDATES, len(suggested_ids)) + 1):
        is_confident_position = position % CONFIDENT_INTERLEAVE_PERIOD == 0
        interleaved_ids.append(next(confident_ids if is_confident_position else uncertain_ids))
    return interleaved_ids
