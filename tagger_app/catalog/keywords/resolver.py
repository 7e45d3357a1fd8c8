"""Maps the keywords in files to tags, and tags back to keywords in the user's own spelling."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from sqlalchemy import Connection, select

from tagger_app.catalog.changeset import Changeset
from tagger_app.catalog.schema import keyword_aliases
from tagger_app.catalog.sql import upsert_rows
from tagger_app.errors import TaggerError
from tagger_app.files.types import Keyword
from tagger_app.tag_draft import TagTreeDraft
from tagger_app.tag_tree import SEPARATOR, Tag, TagTree, validate_path_depth, validate_tag_name
from tagger_app.text import normalize_key


class KeywordAlias(NamedTuple):
    """A keyword as a file spells it, and the tag that it means."""

    keyword: Keyword
    tag_id: int
    tag_path: str  # the tag's path when the alias was created; empty if the keyword was already outdated

    @classmethod
    def from_tag(cls, tree: TagTree, tag_id: int, keyword: Keyword) -> Self:
        """Create an alias for the tag at its current path."""
        return cls(keyword, tag_id, SEPARATOR.join(tree.get_path(tag_id)))

    def is_current(self, tree: TagTree) -> bool:
        """Return whether the tag is still at `tag_path`. If not, exports use its new path instead."""
        return self.tag_id in tree and self.tag_path == SEPARATOR.join(tree.get_path(self.tag_id))


class ResolvedKeywords(NamedTuple):
    """The tags of some keywords. Each keyword is in exactly one of the two dicts."""

    aliases_by_keyword: dict[Keyword, KeywordAlias]
    errors_by_keyword: dict[Keyword, str]  # why it cannot be a tag


class KeywordFormatter:
    """Formats tags as keywords for export."""

    def __init__(self, connection: Connection, tree: TagTree) -> None:
        self._tree = tree
        newest_first = reversed(_load_aliases(connection).values())  # so that a tag's oldest alias wins
        self._keywords_by_tag = {
            alias.tag_id: alias.keyword for alias in newest_first if alias.is_current(tree)
        }

    def format_keyword(self, tag_id: int) -> Keyword:
        """Return the tag's alias, or else its name appended to its parent's keyword."""
        if tag_id in self._keywords_by_tag:
            return self._keywords_by_tag[tag_id]
        tag = self._tree[tag_id]
        return f"{self.format_keyword(tag.parent_id)}{SEPARATOR}{tag.name}" if tag.parent_id else tag.name


class KeywordResolver:
    """Resolves one set of keywords to tags, creating the tags that do not exist.

    New tags are collected and saved together, because each save rebuilds the tag tree.
    """

    def __init__(self, changeset: Changeset) -> None:
        self._changeset = changeset
        self._tree = TagTreeDraft(changeset.tree)
        self._aliases_by_key = _load_aliases(changeset.connection)
        self._new_aliases_by_key: dict[str, tuple[Keyword, int]] = {}  # each with its tag id
        self._outdated_keys: set[str] = set()  # keywords that use a former name or path; never exported
        self._tags_by_former_path: dict[str, Tag] = {}
        self._tags_by_former_name: dict[str, list[Tag]] = defaultdict(list)
        for tag in self._tree:
            for path in tag.former_paths.splitlines():
                self._tags_by_former_path[normalize_key(path)] = tag
                self._tags_by_former_name[normalize_key(path.rpartition(SEPARATOR)[2])].append(tag)

    def resolve_keywords(self, keywords: Iterable[Keyword]) -> ResolvedKeywords:
        """Resolve each keyword, and save the new tags and aliases. The limits of `tag_tree` apply."""
        tag_ids_by_keyword, errors_by_keyword = {}, {}
        # Hierarchical keywords come first, because a flat keyword may be the last level of one.
        for keyword in sorted(set(keywords), key=lambda keyword: (SEPARATOR not in keyword, keyword)):
            try:
                validate_path_depth(keyword.count(SEPARATOR) + 1)
                names = list(map(validate_tag_name, keyword.split(SEPARATOR)))
                tag_ids_by_keyword[keyword] = self._resolve_path(names)
            except TaggerError as error:
                errors_by_keyword[keyword] = str(error)
        self._changeset.save_tags(self._tree.changed_tags)
        self._save_new_aliases()
        aliases_by_keyword = {
            keyword: self._create_alias(keyword, tag_id) for keyword, tag_id in tag_ids_by_keyword.items()
        }
        return ResolvedKeywords(aliases_by_keyword, errors_by_keyword)

    def _resolve_path(self, names: Sequence[str]) -> int:
        """Return the tag id for a keyword's levels, resolving from the top and noting an alias for each.

        Raises `TaggerError` if a new tag would exceed a limit.
        """
        tag_id = 0
        is_outdated = False  # once one level is outdated, so are all below it
        for depth, name in enumerate(names, 1):
            keyword = SEPARATOR.join(names[:depth])
            key = normalize_key(keyword)
            alias = self._aliases_by_key.get(key)
            alias_tag_id = self._tree.get_successor_id(alias.tag_id) if alias else None
            tag_id, is_former_name = self._resolve_level(
                tag_id or None, name, key, alias_tag_id, deeper_level_count=len(names) - depth
            )
            is_outdated |= is_former_name
            if alias and tag_id == alias_tag_id:
                is_outdated |= not alias.is_current(self._tree)
            else:
                self._new_aliases_by_key.setdefault(key, (keyword, tag_id))
            if is_outdated:
                self._outdated_keys.add(key)
        return tag_id

    def _resolve_level(
        self,
        parent_id: int | None,
        name: str,
        path_key: str,
        alias_tag_id: int | None,
        *,
        deeper_level_count: int,
    ) -> tuple[int, bool]:
        """Return the tag id for one level of a keyword, and whether `name` is a former name of that tag.

        `path_key` is the normalized keyword up to this level, and `alias_tag_id` the tag of its stored alias.
        The candidates, in order, are a child of that name, the alias's tag, a tag formerly at that path, a
        compatible tag elsewhere in the tree, and a new tag.
        """
        is_leaf = not deeper_level_count
        if child := self._tree.find_child(parent_id, name):
            return child.id, False
        if alias_tag_id and (is_leaf or parent_id or self._can_start_path(self._tree[alias_tag_id])):
            return alias_tag_id, False
        if tag := self._tags_by_former_path.get(path_key) or self._find_compatible_tag(
            parent_id, name, is_leaf
        ):
            return tag.id, tag in self._tags_by_former_name.get(normalize_key(name), [])
        # The parent may be deeper than its keyword, which can skip built-in levels.
        parent_depth = len(self._tree.get_path_ids(parent_id)) if parent_id else 0
        validate_path_depth(parent_depth + 1 + deeper_level_count)
        return self._tree.add_child(parent_id, name), False

    def _find_compatible_tag(self, parent_id: int | None, name: str, is_leaf: bool) -> Tag | None:
        """Return the only tag that has `name` as its name, synonym or former name and fits this level.

        Under a parent, the tag must be its child or a built-in descendant. A flat keyword matches at any
        depth, and prefers built-in tags.
        """
        key = normalize_key(name)
        for candidates in (self._tree.find_tags(name), self._tags_by_former_name.get(key, [])):
            if parent_id:
                matches = [tag for tag in candidates if self._can_follow_parent(tag, parent_id)]
            elif is_leaf:
                builtin_tags = [tag for tag in candidates if tag.builtin_name]
                matches = builtin_tags or list(set(candidates))
            else:
                matches = [tag for tag in candidates if self._can_start_path(tag)]
            if len(matches) == 1:
                return matches[0]
        return None

    def _can_follow_parent(self, tag: Tag, parent_id: int) -> bool:
        """Return whether `tag` is a child of `parent_id`, or a built-in tag at any depth below it."""
        if tag.parent_id == parent_id:
            return True
        return bool(tag.builtin_name) and parent_id in self._tree.get_path_ids(tag.id)[:-1]

    def _can_start_path(self, tag: Tag) -> bool:
        """Return whether a hierarchical keyword's first level may mean `tag`: a top-level tag or a category.

        `Dogs|Rex` belongs under the built-in category "dog", but `Turkey|Istanbul` is not about the bird.
        """
        if not tag.parent_id:
            return True
        return bool(tag.builtin_name) and any(child.builtin_name for child in self._tree.get_children(tag.id))

    def _create_alias(self, keyword: Keyword, tag_id: int) -> KeywordAlias:
        """Create the alias for a resolved keyword. The new tags must have been saved."""
        if normalize_key(keyword) in self._outdated_keys:
            return KeywordAlias(keyword, tag_id, tag_path="")
        return KeywordAlias.from_tag(self._changeset.tree, tag_id, keyword)

    def _save_new_aliases(self) -> None:
        """Store the aliases that `_resolve_path` noted, positioned after the existing ones."""
        first_position = len(self._aliases_by_key)
        rows = [
            (key, *self._create_alias(keyword, tag_id), position)
            for position, (key, (keyword, tag_id)) in enumerate(
                self._new_aliases_by_key.items(), first_position
            )
        ]
        upsert_rows(self._changeset.connection, keyword_aliases, rows)


def _load_aliases(connection: Connection) -> dict[str, KeywordAlias]:
    """Return the library's aliases by normalized keyword, oldest first."""
    rows = connection.execute(select(keyword_aliases).order_by(keyword_aliases.c.position))
    return {row.key: KeywordAlias(row.keyword, row.tag_id, row.tag_path) for row in rows}
