"""Per-tag statistics over the whole library: photo counts, margins and measured accuracy."""

import json
from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection, Select, func, select, text

from tagger_app.catalog.database import Database
from tagger_app.catalog.expressions import MISSING_PHOTO_IDS
from tagger_app.catalog.models import diff
from tagger_app.catalog.models.registry import get_serving_model_id, get_training_timestamp
from tagger_app.catalog.schema import annotations, embeddings, predictions, reviews
from tagger_app.catalog.search import filters
from tagger_app.catalog.sql import fetch_ids, fetch_mapping, is_in
from tagger_app.catalog.tag_cache import TagCache
from tagger_app.feedback import AnnotationSource
from tagger_app.tag_tree import TagTree

MIN_SAMPLE_SIZE = 20  # in a smaller sample, a proportion reflects chance more than the model
Z_SCORE_95 = 1.96

# For each tag, how much annotations change its count of suggested photos: +1 for a confirmed photo that is
# not suggested, and -1 for a rejected photo that is. `:ancestry` is a JSON array of [tag id, ancestor id]
# pairs, in which each tag is also its own ancestor. Raw SQL uses the stored names: `verdicts` is the
# annotations table, `yes` its `is_positive` column, and `suggestions` the predictions table.
_SELECT_COUNT_CORRECTIONS = text("""
    WITH ancestry(tag_id, ancestor_id) AS MATERIALIZED (
        SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(:ancestry)
    ),
    confirmed AS (
        SELECT DISTINCT photo_id, ancestor_id AS tag_id FROM ancestry JOIN verdicts USING (tag_id) WHERE yes
    ),
    rejected AS (
        SELECT DISTINCT photo_id, ancestry.tag_id
        FROM ancestry JOIN verdicts ON verdicts.tag_id = ancestor_id WHERE NOT yes
    ),
    annotated AS (SELECT *, 1 AS is_confirmed FROM confirmed UNION ALL SELECT *, 0 FROM rejected)
    SELECT tag_id, sum(is_confirmed - EXISTS (
        SELECT 1 FROM suggestions
        WHERE model_id = :model_id AND photo_id = annotated.photo_id AND tag_id = annotated.tag_id
            AND margin > 0
    ))
    FROM annotated
    WHERE photo_id NOT IN (SELECT id FROM photos WHERE status = 'missing')
    GROUP BY tag_id
""")


class TagStatus(NamedTuple):
    """One tag's annotations and predictions across the library, without missing photos."""

    confirmed_ids: list[int]  # photo ids, the most recently annotated first
    rejected_ids: list[int]  # likewise
    margins_by_photo: dict[int, float]  # the stored predictions of the photos that are neither
    is_trained: bool  # the serving model was trained on a positive example of this tag


class Proportion(NamedTuple):
    """A binomial proportion, such as a precision or a recall."""

    success_count: int
    sample_size: int

    @property
    def has_enough_samples(self) -> bool:
        return self.sample_size >= MIN_SAMPLE_SIZE

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """The lower and upper bound of the 95% Wilson score interval."""
        failure_count = self.sample_size - self.success_count
        z_squared = Z_SCORE_95**2
        center = self.success_count + z_squared / 2
        half_width = (
            Z_SCORE_95 * (self.success_count * failure_count / self.sample_size + z_squared / 4) ** 0.5
        )
        denominator = self.sample_size + z_squared
        return (center - half_width) / denominator, (center + half_width) / denominator


class TagAccuracy(NamedTuple):
    """The serving model's precision and recall for one tag."""

    precision: Proportion
    recall: Proportion
    photo_count: int  # the number of reviewed photos on which they were measured
    is_random_sample: bool  # all of those photos were drawn at random


class TagStatistics:
    """Computes per-tag statistics for the serving model."""

    def __init__(self, database: Database, tag_cache: TagCache) -> None:
        self._database = database
        self._tag_cache = tag_cache

    def get_tag_status(self, tag_id: int) -> TagStatus:
        """Return the photos on which `tag_id` is confirmed or rejected, and the margins of the others."""
        with self._database.begin_read() as connection:
            tree, model_id = self._tag_cache.load_tree(connection), get_serving_model_id(connection)
            positives = _select_annotated_photos(tree, tag_id, is_positive=True)
            negatives = _select_annotated_photos(tree, tag_id, is_positive=False)
            confirmed_ids = _fetch_latest_first(connection, positives)
            rejected_ids = _fetch_latest_first(connection, negatives)
            margins_by_photo = _load_margins(connection, model_id, tag_id)
            trained_at = get_training_timestamp(connection, model_id)
            training_examples = positives.where(annotations.c.timestamp <= trained_at)
            is_trained = bool(connection.scalar(select(training_examples.exists())))
        for photo_id in confirmed_ids + rejected_ids:
            margins_by_photo.pop(photo_id, None)
        return TagStatus(confirmed_ids, rejected_ids, margins_by_photo, is_trained)

    def count_annotations_by_tag(self) -> dict[int, int]:
        """Count each tag's own annotations, without those of its ancestors or descendants."""
        query = select(annotations.c.tag_id, func.count()).group_by(annotations.c.tag_id)
        with self._database.begin_read() as connection:
            return dict(connection.execute(query).all())

    def measure_accuracy(self, tag_id: int) -> TagAccuracy:
        """Measure the serving model on the whole-photo reviews that it was not trained on.

        Uses only the randomly drawn reviews if there are enough. Clicks and batch annotations are never used:
        those photos are chosen because the model is wrong or uncertain about them, which biases the result.
        """
        with self._database.begin_read() as connection:
            tree, model_id = self._tag_cache.load_tree(connection), get_serving_model_id(connection)
            trained_at = get_training_timestamp(connection, model_id)
            review_query = _select_held_out_reviews(tree, tag_id, trained_at)
            is_random_by_photo = dict(connection.execute(review_query).all())
            confirmed_ids = set(
                fetch_ids(connection, _select_annotated_photos(tree, tag_id, is_positive=True))
            )
            suggested_query = (
                select(predictions.c.photo_id)
                .filter_by(model_id=model_id, tag_id=tag_id)
                .where(predictions.c.margin > 0, is_in(predictions.c.photo_id, is_random_by_photo))
            )
            suggested_ids = set(fetch_ids(connection, suggested_query))

        def measure_sample(photo_ids: set[int], is_random_sample: bool) -> TagAccuracy:
            """Compute precision and recall on the reviewed photos in `photo_ids`."""
            true_positive_count = len(photo_ids & confirmed_ids & suggested_ids)
            precision = Proportion(true_positive_count, len(photo_ids & suggested_ids))
            recall = Proportion(true_positive_count, len(photo_ids & confirmed_ids))
            return TagAccuracy(precision, recall, len(photo_ids), is_random_sample)

        random_ids = {photo_id for photo_id, is_random in is_random_by_photo.items() if is_random}
        accuracy = measure_sample(random_ids, is_random_sample=True)
        if accuracy.precision.has_enough_samples and accuracy.recall.has_enough_samples:
            return accuracy
        return measure_sample(set(is_random_by_photo), is_random_sample=False)

    def compute_model_diff(self) -> diff.ModelDiff | None:
        """Compare the serving model's suggestions with the previous model's. None if there was no switch."""
        with self._database.begin_read() as connection:
            return diff.compute_model_diff(connection, self._tag_cache.load_tree(connection))


def count_photos_by_tag(connection: Connection, tree: TagTree, model_id: int) -> dict[int, int]:
    """Count the photos on which each tag is confirmed or suggested, without missing photos or zeros."""
    suggestion_counts = (
        select(predictions.c.tag_id, func.count())
        .filter_by(model_id=model_id)
        .where(predictions.c.margin > 0)
    )
    all_counts = suggestion_counts.group_by(predictions.c.tag_id)
    # Subtracting the few missing photos is faster than testing every row. "+ 0" keeps SQLite from
    # scanning the tag index for them.
    missing_counts = suggestion_counts.where(predictions.c.photo_id.in_(MISSING_PHOTO_IDS))
    missing_counts = missing_counts.group_by(predictions.c.tag_id + 0)
    ancestry = [(tag.id, ancestor_id) for tag in tree for ancestor_id in tree.get_path_ids(tag.id)]
    parameters = {"ancestry": json.dumps(ancestry), "model_id": model_id}

    counts_by_tag = Counter(dict(connection.execute(all_counts).all()))
    counts_by_tag.subtract(dict(connection.execute(missing_counts).all()))
    for tag_id, correction in connection.execute(_SELECT_COUNT_CORRECTIONS, parameters):
        counts_by_tag[tag_id] += correction
    return {tag_id: count for tag_id, count in counts_by_tag.items() if count > 0 and tag_id in tree}


def _select_annotated_photos(tree: TagTree, tag_id: int, *, is_positive: bool) -> Select[int]:
    """Select the photos, except missing ones, on which `tag_id` is confirmed (`is_positive`) or rejected."""
    query = filters.select_annotated_photos(tree, tag_id, is_positive=is_positive)
    return query.where(annotations.c.photo_id.not_in(MISSING_PHOTO_IDS))


def _fetch_latest_first(connection: Connection, annotated_photos: Select[int]) -> list[int]:
    """Return the distinct photo ids of a query on `annotations`, the most recently annotated first."""
    photo_ids = fetch_ids(connection, annotated_photos.order_by(annotations.c.timestamp.desc()))
    return list(dict.fromkeys(photo_ids))


def _load_margins(connection: Connection, model_id: int, tag_id: int) -> dict[int, float]:
    """Return the stored margins of `tag_id` by photo id, omitting missing photos."""
    query = select(func.json_group_array(predictions.c.photo_id), func.json_group_array(predictions.c.margin))
    query = query.where(
        predictions.c.model_id == model_id,
        predictions.c.tag_id == tag_id,
        predictions.c.photo_id.not_in(MISSING_PHOTO_IDS),
    )
    return fetch_mapping(connection, query)


def _select_held_out_reviews(tree: TagTree, tag_id: int, trained_at: float) -> Select[int, bool]:
    """Select (photo id, is_random_sample) of the reviews that can test a model on `tag_id`.

    Such a review was made individually, after `trained_at` and after the tag's creation, on an encoded photo
    that the model was not trained on.
    """
    # Photos that share a review timestamp were marked in bulk, so the user did not check each one.
    reviewed_individually = (
        select(func.min(reviews.c.photo_id)).group_by(reviews.c.timestamp).having(func.count() == 1)
    )
    # A keyword of an unrelated tag told the model nothing about this one.
    is_related_tag = is_in(annotations.c.tag_id, [*tree.get_path_ids(tag_id), *tree.get_subtree_ids(tag_id)])
    training_annotations = select(annotations).where(
        annotations.c.photo_id == reviews.c.photo_id,
        annotations.c.timestamp <= trained_at,
        is_related_tag | (annotations.c.source != AnnotationSource.KEYWORD),
    )
    return select(reviews.c.photo_id, reviews.c.is_random_sample).where(
        reviews.c.timestamp > trained_at,
        reviews.c.last_tag_id >= tag_id,
        reviews.c.photo_id.in_(reviewed_individually),
        select(embeddings).filter_by(photo_id=reviews.c.photo_id).exists(),
        ~training_annotations.exists(),
        reviews.c.photo_id.not_in(MISSING_PHOTO_IDS),
    )
