"""Records when keywords are added or removed, so that undo and redo can preserve those changes.

A keyword import is not an undo step. Restoring an edit's rows would therefore also revert the keyword
changes that came after the edit, unless they are replayed.
"""

from collections.abc import Collection, Iterable

from sqlalchemy import Connection, func, select

from tagger_app.catalog.annotations.batch import AnnotationBatch
from tagger_app.catalog.changeset import Changeset
from tagger_app.catalog.schema import edits, keyword_events
from tagger_app.catalog.sql import is_in, upsert_rows


def record_keyword_events(
    connection: Connection, photo_tag_pairs: Iterable[tuple[int, int]], *, is_present: bool = True
) -> None:
    """Record that each (photo id, tag id) keyword was added (`is_present`) or removed after the newest edit.

    With an empty undo history there is nothing to undo, so nothing is recorded.
    """
    last_edit_id = connection.scalar(select(func.max(edits.c.id)))
    if last_edit_id:
        rows = [(photo_id, tag_id, last_edit_id, is_present) for photo_id, tag_id in photo_tag_pairs]
        upsert_rows(connection, keyword_events, rows)


def replay_keyword_events(changeset: Changeset, photo_ids: Collection[int], edit_id: int) -> None:
    """After `edit_id` was undone or redone on `photo_ids`, reapply their later keyword changes."""
    query = (
        select(keyword_events)
        .where(is_in(keyword_events.c.photo_id, photo_ids), keyword_events.c.last_edit_id >= edit_id)
        .order_by(keyword_events.c.is_present)  # removals first
    )
    later_events = changeset.connection.execute(query).all()
    batch = AnnotationBatch(changeset, (event.photo_id for event in later_events))
    for event in later_events:
        if not event.is_present:
            batch.remove_keyword_annotation(event.photo_id, event.tag_id)
        elif current_tag_id := changeset.tree.get_successor_id(event.tag_id):
            batch.add_keyword_annotation(event.photo_id, current_tag_id)
    batch.save()
