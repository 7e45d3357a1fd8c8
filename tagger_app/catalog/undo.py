"""The undo history: each edit is one transaction, stored as the rows that it replaced."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Table, Text, func, select, type_coerce

from tagger_app.catalog.changeset import Changeset
from tagger_app.catalog.database import Change, Database
from tagger_app.catalog.schema import annotations, edits, keyword_events, metadata, photos, tags
from tagger_app.catalog.sql import fetch_ids, is_in
from tagger_app.catalog.tag_cache import TagCache
from tagger_app.errors import TaggerError
from tagger_app.tag_tree import Tag, TagTree

MAX_UNDO_STEPS = 1000
REVIEW_LABEL_PREFIX = "Review"  # stored in existing catalogs, so it must not change

type StoredRows = list[list[Any]]  # each row in its table's column order, as decoded from JSON
type TableChange = tuple[Table, StoredRows, StoredRows]  # the rows to replace, and their replacements


class EditKind(Enum):
    """What an undo step did."""

    REVIEW = auto()  # a batch of annotations for one tag, or photos marked as reviewed with no other change
    OTHER = auto()

    @classmethod
    def from_label(cls, label: str) -> EditKind:
        """Classify a stored step. The `edits` table has no column for the kind, only the label."""
        return cls.REVIEW if label.startswith(REVIEW_LABEL_PREFIX) else cls.OTHER


class UndoStep(NamedTuple):
    """An edit that was just undone or redone."""

    label: str  # for display, such as "Add dog (1 photo)"
    kind: EditKind


class UndoHistory:
    """Records edits, and undoes and redoes them.

    Keyword imports are not undo steps, so restoring a step's rows can conflict with keywords that were
    imported after it. Two callbacks resolve such conflicts inside the undo or redo transaction:
    `on_annotations_restored(changeset, photo_ids, edit_id)` after each change to annotations, and
    `on_tags_restored(changeset, tag_ids)` once at the end.
    """

    def __init__(
        self,
        database: Database,
        tag_cache: TagCache,
        on_annotations_restored: Callable[[Changeset, Collection[int], int], None],
        on_tags_restored: Callable[[Changeset, list[int]], None],
    ) -> None:
        self._database = database
        self._tag_cache = tag_cache
        self._on_annotations_restored = on_annotations_restored
        self._on_tags_restored = on_tags_restored

    @contextmanager
    def begin_edit(
        self, label: str = "", *, is_undoable: bool = True, change: Change = Change.ANNOTATIONS
    ) -> Iterator[Changeset]:
        """Open a write transaction and yield its changeset, which becomes one undo step unless it is empty.

        Database listeners receive `change` after the commit. Background jobs pass `is_undoable=False`.
        """
        with self._begin_changeset(label, change) as changeset:
            yield changeset
            if changeset.changes and is_undoable:
                _append_step(changeset)

    def get_labels(self) -> tuple[str | None, str | None]:
        """Return the labels of the next step to undo and the next to redo; None where there is none."""
        with self._database.begin_read() as connection:
            undo_step = _find_next_step(connection, is_undo=True)
            redo_step = _find_next_step(connection, is_undo=False)
        return undo_step.label if undo_step else None, redo_step.label if redo_step else None

    def undo(self) -> UndoStep:
        """Revert the newest edit that is in effect. Raises `TaggerError` if there is none."""
        return self._apply_next_step(is_undo=True)

    def redo(self) -> UndoStep:
        """Reapply the oldest edit that was undone. Raises `TaggerError` if there is none."""
        return self._apply_next_step(is_undo=False)

    @contextmanager
    def _begin_changeset(self, label: str = "", change: Change = Change.ANNOTATIONS) -> Iterator[Changeset]:
        """Open a write transaction, and also report `Change.TAGS` if it modifies the tag tree."""
        with self._database.begin_write(change) as connection:
            changeset = Changeset(connection, self._tag_cache, label)
            initial_tree = changeset.tree
            yield changeset
        if changeset.tree is not initial_tree:
            self._database.notify_listeners(Change.TAGS)

    def _apply_next_step(self, *, is_undo: bool) -> UndoStep:
        """Undo or redo one step in a transaction of its own."""
        with self._begin_changeset() as changeset:
            step = _find_next_step(changeset.connection, is_undo=is_undo)
            if step is None:
                raise TaggerError(f"There is nothing to {'undo' if is_undo else 'redo'}.")
            initial_tree = changeset.tree
            self._restore_rows(changeset, step.id, is_undo=is_undo)
            _validate_keyword_depths(changeset, initial_tree, step.id)
            changeset.connection.execute(edits.update().filter_by(id=step.id).values(is_undone=is_undo))
        return UndoStep(step.label, EditKind.from_label(step.label))

    def _restore_rows(self, changeset: Changeset, edit_id: int, *, is_undo: bool) -> None:
        """Apply the stored row changes of `edit_id`: backward for an undo, forward for a redo."""
        restored_tag_ids: list[int] = []
        removed_tags: list[Tag] = []  # created by the edit that is being undone
        all_changes = _iter_changes(changeset.connection, edit_id, is_undo=is_undo)
        for table, changes in groupby(all_changes, key=lambda change: change[0]):
            if table is tags:
                old_tags, new_tags = _combine_tag_changes(changes)
                changeset.apply_rows(tags, [], new_tags)
                restored_tag_ids += [tag.id for tag in new_tags]
                if is_undo:
                    removed_tags += [tag for tag in old_tags if changeset.tree.tags_by_id[tag.id].is_deleted]
                continue
            for _, stored_old_rows, stored_new_rows in changes:
                old_rows, new_rows = _redirect_rows(changeset, table, stored_old_rows, stored_new_rows)
                changeset.apply_rows(table, old_rows, new_rows)
                if table is annotations:
                    photo_ids = {row[0] for row in (*old_rows, *new_rows)}
                    self._on_annotations_restored(changeset, photo_ids, edit_id)
        _restore_tags_in_use(changeset, removed_tags)
        self._on_tags_restored(changeset, restored_tag_ids)


def _iter_changes(connection: Connection, edit_id: int, *, is_undo: bool) -> Iterator[TableChange]:
    """Yield the changes that undo or redo `edit_id`, in order. They are decoded one at a time, for memory."""
    items = func.json_each(edits.c.changes).table_valued("value", joins_implicitly=True)
    encoded_changes = connection.scalars(select(items.c.value).where(edits.c.id == edit_id)).all()
    for encoded_change in reversed(encoded_changes) if is_undo else encoded_changes:
        table_name, before, after = json.loads(encoded_change)
        table = metadata.tables[table_name]
        yield (table, after, before) if is_undo else (table, before, after)


def _combine_tag_changes(changes: Iterable[TableChange]) -> tuple[list[Tag], list[Tag]]:
    """Return the tags that consecutive `changes` replace, other than deleted ones, and the final tags."""
    old_tags: list[Tag] = []
    new_tags_by_id: dict[int, Tag] = {}
    for _, old_rows, new_rows in changes:
        old_tags += [tag for tag in map(Tag._make, old_rows) if not tag.is_deleted]
        new_tags_by_id |= {tag.id: tag for tag in map(Tag._make, new_rows)}
    return old_tags, list(new_tags_by_id.values())


def _validate_keyword_depths(changeset: Changeset, initial_tree: TagTree, edit_id: int) -> None:
    """Raise `TaggerError` if restoring `edit_id` has put the tag of a later keyword too deep.

    Any other tag only returns to a depth that it has had before.
    """
    if deepened_ids := changeset.tree.list_deepened_ids(initial_tree):
        query = select(keyword_events.c.tag_id).where(
            is_in(keyword_events.c.tag_id, deepened_ids), keyword_events.c.last_edit_id >= edit_id
        )
        changeset.tree.validate_depths(fetch_ids(changeset.connection, query))


def _append_step(changeset: Changeset) -> None:
    """Store `changeset` as the newest step, discarding the redo steps and those beyond `MAX_UNDO_STEPS`."""
    connection = changeset.connection
    connection.execute(edits.delete().where(edits.c.is_undone))
    # A large import has 200 MB of changes, and SQLite makes two more copies, so only one is kept here.
    changes_json = ",".join(changeset.changes)
    changeset.changes.clear()
    changes_json = f"[{changes_json}]"
    insert = edits.insert().values(label=changeset.label, changes=type_coerce(changes_json, Text))
    edit_id = connection.execute(insert.returning(edits.c.id)).scalar_one()
    connection.execute(edits.delete().where(edits.c.id <= edit_id - MAX_UNDO_STEPS))


def _find_next_step(connection: Connection, *, is_undo: bool) -> Row[Any, Any] | None:
    """Return the id and label of the step that an undo or a redo would apply."""
    query = select(edits.c.id, edits.c.label).where(edits.c.is_undone != is_undo)
    order = edits.c.id.desc() if is_undo else edits.c.id
    return connection.execute(query.order_by(order).limit(1)).first()


def _redirect_rows(
    changeset: Changeset, table: Table, old_rows: StoredRows, new_rows: StoredRows
) -> tuple[StoredRows, StoredRows]:
    """Adapt a stored change to the photos that exist now. The first column of `table` is the photo id.

    Rows of a deleted photo are dropped. Rows of a photo that was merged into another are moved to that one,
    unless they would remove or overwrite a row that the surviving photo has in its own right.
    """
    connection = changeset.connection
    photo_ids = {row[0] for row in (*old_rows, *new_rows)}
    existing_ids = set(fetch_ids(connection, select(photos.c.id).where(is_in(photos.c.id, photo_ids))))
    rows_to_remove = [row for row in old_rows if row[0] in existing_ids]
    rows_to_write = [row for row in new_rows if row[0] in existing_ids]
    key_length = len(table.primary_key)
    for former_id in photo_ids - existing_ids:
        target_id = changeset.resolve_photo_redirect(former_id)
        if not connection.scalar(select(photos.c.id).filter_by(id=target_id)):
            continue
        current_rows = list(map(list, connection.execute(select(table).filter_by(photo_id=target_id))))
        redirected_old_rows = [[target_id, *row[1:]] for row in old_rows if row[0] == former_id]
        redirected_new_rows = [[target_id, *row[1:]] for row in new_rows if row[0] == former_id]
        protected_keys = [row[:key_length] for row in current_rows if row not in redirected_old_rows]
        rows_to_remove += [row for row in redirected_old_rows if row in current_rows]
        rows_to_write += [row for row in redirected_new_rows if row[:key_length] not in protected_keys]
    return rows_to_remove, rows_to_write


def _restore_tags_in_use(changeset: Changeset, removed_tags: list[Tag]) -> None:
    """Restore those of `removed_tags` that still have annotations or children, with their ancestors.

    Undoing a tag's creation removes it, but keywords that were imported since then may depend on it.
    """
    removed_by_id: dict[int | None, Tag] = {tag.id: tag for tag in removed_tags}
    if not removed_by_id:
        return
    is_removed = is_in(annotations.c.tag_id, (tag.id for tag in removed_tags))
    annotated_ids = fetch_ids(changeset.connection, select(annotations.c.tag_id).distinct().where(is_removed))
    parent_ids = {tag.parent_id for tag in changeset.tree.tags_by_id.values() if not tag.is_deleted}
    tags_in_use = []
    for tag_id in {*annotated_ids, *parent_ids}:
        while tag_id in removed_by_id:
            tag = removed_by_id.pop(tag_id)
            tags_in_use.append(tag)
            tag_id = tag.parent_id
    if tags_in_use:
        changeset.apply_rows(tags, [], tags_in_use)
