"""The row changes of one edit, recorded so that they can be undone."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Select, Table, bindparam, select

from tagger_app.catalog.schema import annotations, pending_exports, photos, tags
from tagger_app.catalog.sql import get_state, is_in, set_state, upsert_rows
from tagger_app.catalog.tag_cache import TagCache
from tagger_app.tag_tree import Tag, TagTree

_REDIRECT_KEY_PREFIX = "joined "  # followed by a photo id, in the `state` table

type RowValues = Sequence[Any]  # in the table's column order, which starts with the primary key


class Changeset:
    """Changes rows inside one transaction and records the changes for undo.

    `tree` is the tag tree with this changeset's modifications applied. Each item of `changes` is the JSON
    array `[table name, old rows, new rows]`, which takes a fraction of the memory of the rows themselves.
    """

    def __init__(self, connection: Connection, tag_cache: TagCache, label: str = "") -> None:
        self.connection = connection
        self.label = label
        self.changes: list[str] = []
        self.tree: TagTree = tag_cache.load_tree(connection)
        self._tag_cache = tag_cache

    def replace_rows(
        self, table: Table, old_rows: Iterable[RowValues], new_rows: Iterable[RowValues]
    ) -> None:
        """Replace `old_rows`, which must be what `table` holds now, and record the difference."""
        old_set, new_set = set(map(tuple, old_rows)), set(map(tuple, new_rows))
        if old_set != new_set:
            removed_rows, added_rows = list(old_set - new_set), list(new_set - old_set)
            self.changes.append(json.dumps([table.name, removed_rows, added_rows], separators=(",", ":")))
            self.apply_rows(table, removed_rows, added_rows)

    def save_tags(self, new_tags: Iterable[Tag]) -> None:
        """Insert or update `new_tags`, and record the difference.

        Each call rebuilds the tree, so collect the changes of a bulk edit in a `TagTreeDraft`.
        """
        new_tags = list(new_tags)
        # A created tag is recorded as previously deleted, so undo keeps its row and its id is never reused.
        old_tags = [self.tree.tags_by_id.get(tag.id, _mark_as_absent(tag)) for tag in new_tags]
        self.replace_rows(tags, old_tags, new_tags)
        # A tag that is created as deleted differs in nothing from its previous state.
        if unsaved_tags := [tag for tag in new_tags if tag.id not in self.tree.tags_by_id]:
            self.apply_rows(tags, [], unsaved_tags)

    def apply_rows(self, table: Table, old_rows: Sequence[RowValues], new_rows: Sequence[RowValues]) -> None:
        """Replace rows without recording the change, and queue the affected photos for sidecar export."""
        self._delete_obsolete_rows(table, old_rows, new_rows)
        if table is tags:
            # New tags go first, in order of creation: while any row lacks its parent, each insert makes
            # SQLite scan the whole table to check the foreign key.
            new_rows = sorted(new_rows, key=lambda row: (row[0] <= self.tree.last_id, row[0]))
        upsert_rows(self.connection, table, [tuple(row) for row in new_rows])
        if table is annotations:
            photo_ids = {row[0] for row in (*old_rows, *new_rows)}
            self._queue_for_export(select(photos.c.id).where(is_in(photos.c.id, photo_ids)))
        elif table is tags:
            self._update_tree([Tag(*row) for row in new_rows])

    def add_photo_redirect(self, photo_id: int, target_id: int) -> None:
        """Record that `photo_id` was merged into `target_id`, to which its undo steps now apply."""
        set_state(self.connection, f"{_REDIRECT_KEY_PREFIX}{photo_id}", target_id)

    def resolve_photo_redirect(self, photo_id: int) -> int:
        """Return the photo into which `photo_id` was ultimately merged, or `photo_id` itself."""
        while target_id := get_state(self.connection, f"{_REDIRECT_KEY_PREFIX}{photo_id}"):
            photo_id = target_id
        return photo_id

    def _delete_obsolete_rows(
        self, table: Table, old_rows: Sequence[RowValues], new_rows: Sequence[RowValues]
    ) -> None:
        """Delete the `old_rows` whose primary key does not occur in `new_rows`."""
        key_length = len(table.primary_key)
        old_keys = {tuple(row[:key_length]) for row in old_rows}
        obsolete_keys = old_keys - {tuple(row[:key_length]) for row in new_rows}
        if obsolete_keys:
            delete = table.delete().where(*(column == bindparam(column.key) for column in table.primary_key))
            self.connection.exec_driver_sql(str(delete.compile(self.connection)), list(obsolete_keys))

    def _update_tree(self, saved_tags: Sequence[Tag]) -> None:
        """Rebuild `tree` with `saved_tags`, and queue the photos whose tag paths changed for export."""
        old_tree = self.tree
        self._tag_cache.invalidate(self.connection)
        self.tree = TagTree((old_tree.tags_by_id | {tag.id: tag for tag in saved_tags}).values())
        affected_ids: set[int] = set()
        for tag in saved_tags:
            if _find_path(old_tree, tag.id) != _find_path(self.tree, tag.id):
                for tree in (old_tree, self.tree):
                    if tag.id in tree:
                        affected_ids.update(tree.get_subtree_ids(tag.id))
        annotated_photos = select(annotations.c.photo_id).where(is_in(annotations.c.tag_id, affected_ids))
        self._queue_for_export(annotated_photos)

    def _queue_for_export(self, photo_id_query: Select[Any]) -> None:
        """Mark the sidecars of the selected photos as out of date."""
        insert = pending_exports.insert().prefix_with("OR REPLACE")
        self.connection.execute(insert.from_select(["photo_id"], photo_id_query))


def _mark_as_absent(tag: Tag) -> Tag:
    """Return the row that stands for `tag` before its creation."""
    return tag._replace(is_deleted=True, merged_into_id=None)


def _find_path(tree: TagTree, tag_id: int) -> tuple[str, ...] | None:
    """Return the path of `tag_id`, or None if the tag is deleted or does not exist in `tree`."""
    return tree.get_path(tag_id) if tag_id in tree else None
