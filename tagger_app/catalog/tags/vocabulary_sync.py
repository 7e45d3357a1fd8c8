"""Keeps the catalog's built-in tags up to date with the vocabulary file that ships with the program."""

from collections.abc import Sequence

from sqlalchemy import Connection

from tagger_app import vocabulary
from tagger_app.catalog.changeset import Changeset
from tagger_app.catalog.sql import get_state, set_state
from tagger_app.tag_tree import Tag, TagTree, join_unique_lines

_FINGERPRINT_KEY = "vocabulary"


def is_vocabulary_current(connection: Connection) -> bool:
    """Return whether the current vocabulary file is the one that was last applied to the catalog."""
    return get_state(connection, _FINGERPRINT_KEY) == vocabulary.compute_fingerprint()


def apply_vocabulary(changeset: Changeset) -> None:
    """Add the vocabulary's new tags and make its removed ones custom. The user's changes are preserved."""
    changeset.save_tags(_compute_tag_updates(changeset.tree, vocabulary.load_entries()))
    set_state(changeset.connection, _FINGERPRINT_KEY, vocabulary.compute_fingerprint())


def _compute_tag_updates(tree: TagTree, entries: Sequence[vocabulary.VocabularyEntry]) -> list[Tag]:
    """Return the tags to insert or update so that `tree` has all `entries`, which list parents first.

    A custom tag that is already at a new entry's position becomes the built-in tag. A new tag under a
    deleted parent is inserted as deleted.
    """
    tags_by_builtin_name = {tag.builtin_name: tag for tag in tree.tags_by_id.values() if tag.builtin_name}
    removed_names = tags_by_builtin_name.keys() - {entry.name for entry in entries}
    updated_tags = [
        tags_by_builtin_name[name]._replace(builtin_name=None, is_heading=False) for name in removed_names
    ]
    last_id = tree.last_id
    for entry in entries:
        if entry.name in tags_by_builtin_name:
            continue
        parent = tags_by_builtin_name[entry.parent] if entry.parent else None
        parent_id = parent.id if parent else None
        tag = tree.find_child(parent_id, entry.name)
        if tag is None or tag.builtin_name:
            last_id += 1
            tag = Tag(last_id, parent_id, entry.name, is_deleted=bool(parent and parent.is_deleted))
        synonyms = join_unique_lines(tag.synonyms, *entry.synonyms)
        tag = tag._replace(builtin_name=entry.name, is_heading=entry.is_heading, synonyms=synonyms)
        tags_by_builtin_name[entry.name] = tag
        updated_tags.append(tag)
    return updated_tags
