"""Caches the tag tree, so that it is loaded from the database once per change."""

from uuid import uuid4

from sqlalchemy import Connection, select

from tagger_app.catalog.schema import tags
from tagger_app.catalog.sql import get_state, set_state
from tagger_app.tag_tree import Tag, TagTree

_VERSION_KEY = "tags_version"


class TagCache:
    """The most recently loaded tag tree, with the stored version that it was loaded at."""

    def __init__(self) -> None:
        # One attribute, so that another thread never sees a version with the wrong tree.
        self._version_and_tree: tuple[str | None, TagTree] = (None, TagTree([]))

    def load_tree(self, connection: Connection) -> TagTree:
        """Return the tag tree as the transaction on `connection` sees it."""
        cached_version, tree = self._version_and_tree
        stored_version = get_state(connection, _VERSION_KEY)
        if stored_version != cached_version:
            tree = TagTree(map(Tag._make, connection.execute(select(tags).order_by(tags.c.id))))
            self._version_and_tree = (stored_version, tree)
        return tree

    def invalidate(self, connection: Connection) -> None:
        """Store a new version, which makes every process reload the tree."""
        # Random rather than a counter, which would repeat a value after a rollback.
        set_state(connection, _VERSION_KEY, uuid4().hex)
