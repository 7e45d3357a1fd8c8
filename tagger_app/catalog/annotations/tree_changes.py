"""Saves changes to the tag tree's structure, and keeps the annotations consistent with them."""

from collections.abc import Iterable
from itertools import batched

from sqlalchemy import select

from tagger_app.catalog.annotations.batch import AnnotationBatch
from tagger_app.catalog.changeset import Changeset
from tagger_app.catalog.schema import annotations
from tagger_app.catalog.sql import fetch_ids, is_in
from tagger_app.tag_draft import TagTreeDraft

_PHOTOS_PER_BATCH = 2000  # bounds the annotations that are in memory at once


def save_draft(changeset: Changeset, draft: TagTreeDraft, detached_ids: Iterable[int] = ()) -> None:
    """Save the changes in `draft`, and reapply the annotations of the tags that it moved or merged.

    `detached_ids` are further such tags, which are not in `changeset.tree` and so cannot be found there.
    """
    old_tree = changeset.tree
    moved_ids = [
        tag.id
        for tag in old_tree
        if tag.id not in draft or draft.get_path_ids(tag.id) != old_tree.get_path_ids(tag.id)
    ]
    moved_ids += detached_ids
    changeset.save_tags(draft.changed_tags)

    target_ids_by_merged_tag = draft.map_merged_tags(moved_ids)
    query = select(annotations.c.photo_id).distinct().where(is_in(annotations.c.tag_id, moved_ids))
    for photo_ids in batched(fetch_ids(changeset.connection, query), _PHOTOS_PER_BATCH, strict=False):
        batch = AnnotationBatch(changeset, photo_ids)
        batch.reapply_annotations(target_ids_by_merged_tag)
        batch.save()
