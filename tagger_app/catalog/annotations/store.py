"""The user's annotations and reviews: editing them, and reading them out for training."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, exists, func, select

from tagger_app.catalog import clock
from tagger_app.catalog.annotations.batch import AnnotationBatch
from tagger_app.catalog.database import Database
from tagger_app.catalog.models.registry import get_serving_model_id, get_training_timestamp
from tagger_app.catalog.schema import (
    Status,
    annotations,
    embeddings,
    impressions,
    models,
    photos,
    predictions,
    reviews,
)
from tagger_app.catalog.sql import fetch_ids, is_in
from tagger_app.catalog.tag_creation import TagReference, find_or_create_tags
from tagger_app.catalog.undo import REVIEW_LABEL_PREFIX, UndoHistory
from tagger_app.feedback import (
    Annotation,
    AnnotationSource,
    FeedbackSnapshot,
    Impression,
    Review,
    RowsByPhoto,
)
from tagger_app.tag_tree import TagTree
from tagger_app.text import format_count

MAX_LABEL_ACTIONS = 3  # an undo label lists at most this many actions
_REVIEW_ACTION = REVIEW_LABEL_PREFIX.lower()  # a label that starts with it is an `EditKind.REVIEW`


class AnnotationStore:
    """Annotates and reviews photos. Each method that writes is one undo step."""

    def __init__(self, database: Database, undo_history: UndoHistory) -> None:
        self._database = database
        self._undo_history = undo_history

    def annotate_photos(
        self,
        photo_ids: Collection[int],
        add: Sequence[TagReference] = (),
        remove: Sequence[TagReference] = (),
        *,
        mark_reviewed: bool = False,
        is_random_sample: bool = False,
    ) -> int:
        """Confirm the tags in `add` and reject those in `remove` on each photo, and optionally review it.

        An unknown name is created if it is in `add`, and raises `TaggerError` if it is in `remove`.
        `is_random_sample` says that the review queue drew the photos at random. Returns the number of photos
        that could not be marked as reviewed, because they are unreadable or not yet scored.
        """
        with self._undo_history.begin_edit() as changeset:
            review_ids = _select_reviewable_ids(changeset.connection, photo_ids) if mark_reviewed else set()
            positive_tag_ids = find_or_create_tags(changeset, add)
            tree = changeset.tree
            negative_tag_ids = [tag if isinstance(tag, int) else tree.resolve_tag(tag).id for tag in remove]

            actions = [f"add {tree[tag_id].name}" for tag_id in positive_tag_ids]
            actions += [f"reject {tree[tag_id].name}" for tag_id in negative_tag_ids]
            affected_count = len(photo_ids) if actions else len(review_ids)
            if review_ids:
                actions.append(_REVIEW_ACTION)
            changeset.label = _format_label(actions, affected_count)

            source = AnnotationSource.CLICK if len(photo_ids) == 1 else AnnotationSource.BATCH
            batch = AnnotationBatch(changeset, photo_ids)
            for photo_id in photo_ids:
                for tag_id in positive_tag_ids:
                    batch.set_annotation(photo_id, tag_id, is_positive=True, source=source)
                for tag_id in negative_tag_ids:
                    batch.set_annotation(photo_id, tag_id, is_positive=False, source=source)
                if photo_id in review_ids:
                    batch.mark_reviewed(photo_id, is_random_sample)
            batch.save()
        return len(photo_ids) - len(review_ids) if mark_reviewed else 0

    def annotate_tag(
        self, tag: TagReference, positive_ids: Collection[int], negative_ids: Collection[int]
    ) -> int:
        """Confirm `tag` on the photos in `positive_ids` and reject it on those in `negative_ids`.

        Returns the id of the tag, which is created if it is an unknown name.
        """
        photo_ids = [*positive_ids, *negative_ids]
        with self._undo_history.begin_edit() as changeset:
            (tag_id,) = find_or_create_tags(changeset, [tag])
            changeset.label = _format_label(
                [f"{_REVIEW_ACTION} {changeset.tree[tag_id].name}"], len(photo_ids)
            )
            batch = AnnotationBatch(changeset, photo_ids)
            for photo_id in positive_ids:
                batch.set_annotation(photo_id, tag_id, is_positive=True, source=AnnotationSource.BATCH)
            for photo_id in negative_ids:
                batch.set_annotation(photo_id, tag_id, is_positive=False, source=AnnotationSource.BATCH)
            batch.save()
        return tag_id

    def clear_annotations(self, photo_ids: Collection[int], tag_id: int) -> None:
        """Delete the photos' annotations of `tag_id`, so that the model's prediction applies again."""
        with self._undo_history.begin_edit() as changeset:
            changeset.label = _format_label([f"clear {changeset.tree[tag_id].name}"], len(photo_ids))
            batch = AnnotationBatch(changeset, photo_ids)
            for photo_id in photo_ids:
                batch.clear_annotation(photo_id, tag_id)
            batch.save()

    def count_since_training(self) -> int:
        """Count the annotations made since the last training run, other than accepted suggestions.

        A review of a photo that has no such annotation counts as one.
        """
        with self._database.begin_read() as connection:
            newest_model_id = connection.execute(select(func.max(models.c.id))).scalar_one()
            trained_at = get_training_timestamp(connection, newest_model_id)
            new_annotations = select(annotations.c.photo_id).where(
                annotations.c.timestamp > trained_at, annotations.c.source != AnnotationSource.ACCEPTED
            )
            uncorrected_reviews = select(reviews.c.photo_id).where(
                reviews.c.timestamp > trained_at, reviews.c.photo_id.not_in(new_annotations)
            )
            new_feedback = new_annotations.union_all(uncorrected_reviews).subquery()
            return connection.execute(select(func.count()).select_from(new_feedback)).scalar_one()


def load_feedback_snapshot(
    database: Database, tree: TagTree, rows_by_photo: RowsByPhoto, trained_at: float | None
) -> FeedbackSnapshot:
    """Load all annotations, reviews and impressions, as the input of a training run.

    Omits deleted tags, and photos that have no embedding row in `rows_by_photo`. `trained_at` is the
    serving model's training timestamp, or None for the zero-shot model.
    """
    with database.begin_read() as connection:
        usable_annotations = [
            annotation
            for annotation in map(Annotation._make, connection.execute(select(annotations)))
            if annotation.photo_id in rows_by_photo and annotation.tag_id in tree
        ]
        usable_reviews = [
            review
            for review in map(Review._make, connection.execute(select(reviews)))
            if review.photo_id in rows_by_photo
        ]
        photo_ids = {annotation.photo_id for annotation in usable_annotations}
        photo_ids |= {review.photo_id for review in usable_reviews}
        usable_impressions = [
            impression
            for impression in map(Impression._make, connection.execute(select(impressions)))
            if impression.photo_id in photo_ids and impression.tag_id in tree
        ]
        capture_time_query = select(photos.c.id, photos.c.taken_at).where(
            photos.c.taken_at.is_not(None), is_in(photos.c.id, photo_ids)
        )
        taken_at_by_photo = dict(connection.execute(capture_time_query).all())
        return FeedbackSnapshot(
            usable_annotations,
            usable_impressions,
            usable_reviews,
            rows_by_photo,
            taken_at_by_photo,
            trained_at,
            timestamp=clock.get_latest_timestamp(connection),
        )


def _select_reviewable_ids(connection: Connection, photo_ids: Collection[int]) -> set[int]:
    """Return those of `photo_ids` that are readable and that a model has scored.

    Training treats every tag that a review did not show as absent, so an unscored photo would mislead it.
    """
    has_prediction = exists().where(
        predictions.c.model_id == get_serving_model_id(connection), predictions.c.photo_id == photos.c.id
    )
    is_scored = photos.c.id.in_(
        select(embeddings.c.photo_id).where(embeddings.c.is_scored, is_in(embeddings.c.photo_id, photo_ids))
    )
    query = select(photos.c.id).where(
        is_in(photos.c.id, photo_ids), photos.c.status != Status.UNREADABLE, has_prediction | is_scored
    )
    return set(fetch_ids(connection, query))


def _format_label(actions: Sequence[str], photo_count: int) -> str:
    """Return an undo label such as "Add dog, reject cat (2 photos)"."""
    summary = ", ".join(actions) if len(actions) <= MAX_LABEL_ACTIONS else "correct tags"
    return f"{summary[:1].upper()}{summary[1:]} ({format_count(photo_count, 'photo')})"
