"""Transfers user data between photos, when two turn out to be one or one is split in two."""

from sqlalchemy import Connection, Table, literal, select

from tagger_app.catalog.annotations.batch import AnnotationBatch
from tagger_app.catalog.changeset import Changeset
from tagger_app.catalog.keywords.events import record_keyword_events
from tagger_app.catalog.photos.removal import delete_photos
from tagger_app.catalog.schema import annotations, impressions, keyword_events, photo_keywords, reviews

_USER_DATA_TABLES = (annotations, reviews, impressions, photo_keywords)


def copy_user_data(connection: Connection, source_id: int, target_id: int) -> None:
    """Copy a photo's annotations, review, impressions and keyword state to the new photo `target_id`."""
    for table in _USER_DATA_TABLES:
        _copy_rows(connection, table, source_id, target_id)


def merge_photos(changeset: Changeset, source_id: int, target_id: int) -> None:
    """Merge the user data of photo `source_id` into that of `target_id`, and delete the source."""
    connection = changeset.connection
    if _has_user_data(connection, source_id):
        batch = AnnotationBatch(changeset, [source_id, target_id])
        keyword_tag_ids = batch.get_keyword_tag_ids(source_id, target_id)
        batch.copy_annotations(source_id, target_id)
        batch.save()
        for table in (reviews, impressions, photo_keywords, keyword_events):
            _copy_rows(connection, table, source_id, target_id)
        # A keyword that the other photo's annotations override must apply again if those are undone.
        overridden_tag_ids = keyword_tag_ids - batch.get_keyword_tag_ids(target_id)
        record_keyword_events(connection, [(target_id, tag_id) for tag_id in overridden_tag_ids])
        changeset.add_photo_redirect(source_id, target_id)
    delete_photos(connection, [source_id])


def _has_user_data(connection: Connection, photo_id: int) -> bool:
    return any(
        connection.scalar(select(table.c.photo_id).filter_by(photo_id=photo_id))
        for table in _USER_DATA_TABLES
    )


def _copy_rows(connection: Connection, table: Table, source_id: int, target_id: int) -> None:
    """Copy a photo's rows in `table`, whose first column is the photo id. The target's own rows win."""
    columns = list(table.c)
    rows = select(literal(target_id), *columns[1:]).where(table.c.photo_id == source_id)
    connection.execute(table.insert().prefix_with("OR IGNORE").from_select(columns, rows))
