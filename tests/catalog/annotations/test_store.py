"""Annotating and reviewing photos, and how annotations combine with predictions and the tag tree."""

from tagger_app.catalog import schema
from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.catalog.search.filters import PhotoView
from tests.support.catalog_helpers import read_table_rows, store_predictions
from tests.support.library_helpers import (
    add_unread_photos,
    append_embedding_records,
    get_tag_states,
    resolve_tag_id,
)


def list_photos_with_tag(library, tag_name):
    """Return the ids of the photos on which the tag is confirmed or suggested."""
    return library.photos.list_ids(PhotoFilter(tag_ids=(resolve_tag_id(library, tag_name),)))


def test_positive_propagates_to_ancestors_and_negative_to_descendants(library):
    confirmed_id, rejected_id = add_unread_photos(library, 2)
    store_predictions(library, rejected_id, animal=0.3, dog=0.2, poodle=0.1)
    library.annotations.annotate_photos([confirmed_id], add=["poodle"])
    library.annotations.annotate_photos([rejected_id], remove=["dog"])
    assert list_photos_with_tag(library, "dog") == list_photos_with_tag(library, "poodle") == [confirmed_id]
    assert sorted(list_photos_with_tag(library, "animal")) == [confirmed_id, rejected_id]
    counts_by_tag = library.photos.count_by_tag()
    assert [counts_by_tag[resolve_tag_id(library, name)] for name in ("animal", "dog", "poodle")] == [2, 1, 1]


def test_latest_annotation_replaces_conflicting_ancestor_or_descendant(library):
    (photo_id,) = add_unread_photos(library, 1)
    library.annotations.annotate_photos([photo_id], add=["poodle"])
    library.annotations.annotate_photos([photo_id], remove=["dog"])
    assert get_tag_states(library, photo_id) == {"dog": "rejected"}
    library.annotations.annotate_photos([photo_id], add=["poodle"])
    assert get_tag_states(library, photo_id) == {"poodle": "confirmed"}


def test_review_accepts_suggestions_and_records_near_misses(library):
    (photo_id,) = add_unread_photos(library, 1)
    store_predictions(library, photo_id, animal=0.3, dog=0.2, poodle=0.1, beach=0.1, cat=-0.1)
    library.annotations.annotate_photos([photo_id], remove=["dog"], mark_reviewed=True)
    tags_by_id = {tag.tag_id: tag for tag in library.photos.get_photo_tags([photo_id])[photo_id]}
    assert tags_by_id[resolve_tag_id(library, "beach")].source == "accepted"
    assert resolve_tag_id(library, "poodle") not in tags_by_id
    assert read_table_rows(library, schema.impressions) == [(photo_id, resolve_tag_id(library, "cat"), False)]
    assert library.photos.list_ids(PhotoFilter(PhotoView.REVIEWED)) == [photo_id]


def test_review_skips_unscored_and_unreadable_photos(library):
    photo_ids = add_unread_photos(library, 4)
    predicted_id, scored_without_predictions_id, unscored_id, unreadable_id = photo_ids
    for photo_id in (predicted_id, unreadable_id):
        store_predictions(library, photo_id, beach=0.1)
    append_embedding_records(library, {scored_without_predictions_id: b"0", unscored_id: b"0"})
    library._catalog.predictions.mark_scored(schema.BASE_MODEL_ID, [scored_without_predictions_id])
    with library._catalog.database.begin_write() as connection:
        connection.execute(schema.photos.update().filter_by(id=unreadable_id).values(status="unreadable"))

    skipped_count = library.annotations.annotate_photos(photo_ids, mark_reviewed=True)
    assert skipped_count == 2
    reviewed_ids = [review.photo_id for review in read_table_rows(library, schema.reviews)]
    assert reviewed_ids == [predicted_id, scored_without_predictions_id]
    undo_label, _ = library.undo_history.get_labels()
    assert undo_label == "Review (2 photos)"


def test_only_single_photo_annotation_records_impressions(library):
    first_id, second_id = add_unread_photos(library, 2)
    store_predictions(library, first_id, beach=0.1)
    library.annotations.annotate_photos([first_id, second_id], add=["dog"])
    assert read_table_rows(library, schema.impressions) == []
    library.annotations.annotate_photos([first_id], add=["cat"])
    beach_id = resolve_tag_id(library, "beach")
    assert read_table_rows(library, schema.impressions) == [(first_id, beach_id, True)]


def test_new_predictions_do_not_override_annotations(library):
    (photo_id,) = add_unread_photos(library, 1)
    library.annotations.annotate_photos([photo_id], add=["dog"], remove=["cat"])
    store_predictions(library, photo_id, dog=-0.4, cat=0.4)
    assert get_tag_states(library, photo_id) == {"dog": "confirmed", "cat": "rejected"}
