"""Creates tags from names or paths, as part of a larger edit."""

from collections.abc import Sequence

from tagger_app.catalog.changeset import Changeset
from tagger_app.tag_draft import TagTreeDraft

type TagReference = int | str  # a tag's id, name or path


def find_or_create_tags(changeset: Changeset, references: Sequence[TagReference]) -> list[int]:
    """Return the tag id for each of `references`, creating the levels that do not exist.

    Raises `TaggerError` if a name or path matches several tags or exceeds a limit.
    """
    if all(isinstance(reference, int) for reference in references):
        return list(map(int, references))
    draft = TagTreeDraft(changeset.tree)
    tag_ids = [
        reference if isinstance(reference, int) else draft.find_or_add_tag(reference)
        for reference in references
    ]
    changeset.save_tags(draft.changed_tags)
    return tag_ids
