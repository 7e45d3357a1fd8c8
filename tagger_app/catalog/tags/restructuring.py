"""Renames, moves and merges tags within a changeset, keeping the annotations consistent with the tree."""

from collections.abc import Sequence

from tagger_app.catalog.annotations.tree_changes import save_draft
from tagger_app.catalog.changeset import Changeset
from tagger_app.errors import TaggerError
from tagger_app.tag_draft import TagTreeDraft
from tagger_app.tag_tree import Tag


def relocate_tag(changeset: Changeset, new_tag: Tag) -> None:
    """Save a tag with a new name or parent, and add its current path to its former paths.

    Raises `TaggerError` if a sibling already has that name, or if a tag would be too deep.
    """
    tree = changeset.tree
    sibling = tree.find_child(new_tag.parent_id, new_tag.name)
    if sibling and sibling.id != new_tag.id:
        raise TaggerError(f"There is already a tag '{tree.format_path(sibling.id)}'. Merge the two instead.")
    if new_tag != tree[new_tag.id]:
        draft = TagTreeDraft(tree)
        draft.relocate_tag(new_tag)
        draft.validate_depths(draft.list_deepened_ids(tree))
        save_draft(changeset, draft)


def merge_tags(changeset: Changeset, source_id: int, target_id: int) -> None:
    """Merge the subtree of `source_id`, with its annotations, into `target_id`.

    Raises `TaggerError` if a tag would be too deep.
    """
    draft = TagTreeDraft(changeset.tree)
    draft.merge_tags([source_id], target_id)
    draft.validate_depths(draft.list_deepened_ids(changeset.tree))
    save_draft(changeset, draft)


def reconcile_restored_tags(changeset: Changeset, tag_ids: Sequence[int]) -> None:
    """Repair the tree after an undo or redo restored the rows of `tag_ids`.

    Keywords imported from files since the original edit may have created a duplicate of a restored tag, or
    added children and annotations to a tag that is now merged. Both are merged into the surviving tag.
    """
    if not tag_ids:
        return
    draft = TagTreeDraft(changeset.tree)
    # A keyword may have created a tag at the path to which one is now restored.
    for tag_id in tag_ids:
        if tag_id in draft:
            draft.merge_same_name_siblings(tag_id)
    # Keywords may have given a tag children and annotations before its merge was redone.
    target_ids_by_merged_tag = draft.map_merged_tags(tag_ids)
    detached_ids = list(target_ids_by_merged_tag)
    for tag_id, target_id in target_ids_by_merged_tag.items():
        for child in draft.get_children(tag_id):
            detached_ids += draft.get_subtree_ids(child.id)
            counterpart = draft.find_child(target_id, child.name)
            draft.put_tag(child._replace(parent_id=target_id))
            if counterpart:
                draft.merge_tags([child.id], counterpart.id)
    save_draft(changeset, draft, detached_ids)
