"""The user's edits to the tag tree."""

from collections.abc import Iterable, Sequence
from typing import Any

from tagger_app.catalog.database import NO_CHANGE, Database
from tagger_app.catalog.tag_cache import TagCache
from tagger_app.catalog.tag_creation import find_or_create_tags
from tagger_app.catalog.tags import restructuring, vocabulary_sync
from tagger_app.catalog.undo import UndoHistory
from tagger_app.errors import TaggerError
from tagger_app.tag_tree import Tag, TagTree, join_unique_lines, validate_tag_name
from tagger_app.text import make_printable, normalize_whitespace

MAX_DESCRIPTION_LENGTH = 1000
MAX_ADJUSTMENT = 1.0
MAX_ADD_LABEL_LENGTH = 80


class TagStore:
    """Reads and edits the tag tree. Each edit is one undo step, and raises `TaggerError` if it is invalid."""

    def __init__(self, database: Database, tag_cache: TagCache, undo_history: UndoHistory) -> None:
        self._database = database
        self._tag_cache = tag_cache
        self._undo_history = undo_history

    def get_tree(self) -> TagTree:
        with self._database.begin_read() as connection:
            return self._tag_cache.load_tree(connection)

    def add_tags(self, names: Sequence[str], description: str = "") -> list[int]:
        """Create a tag with `description` for each name or path, and return the ids.

        A tag that already exists is left unchanged.
        """
        label = f"Add tag {', '.join(map(normalize_whitespace, names))}"[:MAX_ADD_LABEL_LENGTH]
        with self._undo_history.begin_edit(label) as changeset:
            last_existing_id = changeset.tree.last_id
            tag_ids = find_or_create_tags(changeset, names)
            description = _validate_description(description)
            new_tags = [changeset.tree[tag_id] for tag_id in tag_ids if tag_id > last_existing_id]
            changeset.save_tags(tag._replace(description=description) for tag in new_tags)
        return tag_ids

    def rename_tag(self, tag_id: int, name: str) -> None:
        with self._undo_history.begin_edit() as changeset:
            tag = changeset.tree[tag_id]
            changeset.label = f"Rename {tag.name}"
            restructuring.relocate_tag(changeset, tag._replace(name=validate_tag_name(name)))

    def move_tag(self, tag_id: int, parent_id: int | None) -> None:
        """Move a tag with its descendants under `parent_id`, or to the top level for None."""
        with self._undo_history.begin_edit() as changeset:
            tag = changeset.tree[tag_id]
            changeset.label = f"Move {tag.name}"
            _validate_target(changeset.tree, tag, parent_id)
            restructuring.relocate_tag(changeset, tag._replace(parent_id=parent_id))

    def merge_tag(self, tag_id: int, target_id: int) -> None:
        """Give a tag's annotations, synonyms and children to `target_id`, and delete it.

        Where two annotations conflict, the later one wins.
        """
        with self._undo_history.begin_edit() as changeset:
            tag = changeset.tree[tag_id]
            changeset.label = f"Merge {tag.name} into {changeset.tree[target_id].name}"
            _validate_target(changeset.tree, tag, target_id)
            restructuring.merge_tags(changeset, tag_id, target_id)

    def delete_tag(self, tag_id: int) -> None:
        """Mark a tag and its descendants as deleted. Their annotations stay stored but hidden, for undo."""
        with self._undo_history.begin_edit() as changeset:
            tree = changeset.tree
            changeset.label = f"Delete {tree[tag_id].name}"
            subtree = [tree[subtree_id] for subtree_id in tree.get_subtree_ids(tag_id)]
            changeset.save_tags(tag._replace(is_deleted=True) for tag in subtree)

    def set_synonyms(self, tag_id: int, synonyms: Iterable[str]) -> None:
        """Replace a tag's synonyms. Blank ones are ignored, and one that names another tag is refused."""
        tree = self.get_tree()
        names = [validate_tag_name(name) for name in synonyms if name.strip()]
        for name in names:
            matching_ids = [tag.id for tag in tree.find_tags(name)]
            if matching_ids and tag_id not in matching_ids:
                other_path = tree.format_path(matching_ids[0])
                raise TaggerError(f"'{name}' already stands for {other_path}. Merge the tags instead.")
        self._update_tag(tag_id, "Change the synonyms of", synonyms=join_unique_lines(*names))

    def set_description(self, tag_id: int, description: str) -> None:
        """Set the text that the model uses instead of the tag's name."""
        self._update_tag(tag_id, "Describe", description=_validate_description(description))

    def set_muted(self, tag_id: int, is_muted: bool) -> None:
        """Stop or resume suggesting the tag and its descendants."""
        self._update_tag(tag_id, "Stop suggesting" if is_muted else "Suggest", is_muted=is_muted)

    def set_adjustment(self, tag_id: int, adjustment: float) -> None:
        """Lower the tag's threshold by `adjustment`: a positive value suggests more photos."""
        if not abs(adjustment) <= MAX_ADJUSTMENT:  # also rejects NaN
            raise TaggerError(f"An adjustment lies between -{MAX_ADJUSTMENT} and {MAX_ADJUSTMENT}.")
        self._update_tag(tag_id, "Adjust", adjustment=round(adjustment, 4))

    def sync_vocabulary(self) -> None:
        """Update the built-in tags if the vocabulary file has changed. This is not an undo step."""
        with self._database.begin_read() as connection:
            if vocabulary_sync.is_vocabulary_current(connection):
                return
        with self._undo_history.begin_edit(is_undoable=False, change=NO_CHANGE) as changeset:
            vocabulary_sync.apply_vocabulary(changeset)

    def _update_tag(self, tag_id: int, label_prefix: str, **values_by_field: Any) -> None:
        """Set fields of a tag, in an undo step labeled with `label_prefix` and the tag's name."""
        with self._undo_history.begin_edit() as changeset:
            tag = changeset.tree[tag_id]
            changeset.label = f"{label_prefix} {tag.name}"
            changeset.save_tags([tag._replace(**values_by_field)])


def _validate_description(description: str) -> str:
    """Return `description` as printable text on one line. Raises `TaggerError` if it is too long."""
    if len(description) > MAX_DESCRIPTION_LENGTH:
        raise TaggerError(f"A description can have at most {MAX_DESCRIPTION_LENGTH} characters.")
    return normalize_whitespace(make_printable(description))


def _validate_target(tree: TagTree, tag: Tag, target_id: int | None) -> None:
    """Raise `TaggerError` if `target_id` is `tag` itself or one of its descendants."""
    if target_id is not None and tag.id in tree.get_path_ids(target_id):
        raise TaggerError(f"'{tag.name}' cannot go into itself or into a tag under it.")
