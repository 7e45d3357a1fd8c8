"""The tag hierarchy in memory, its limits, and the matching of typed names and paths against it."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from tagger_app.errors import TaggerError
from tagger_app.text import normalize_key, normalize_whitespace
from tagger_app.worker_api import TagSpec

SEPARATOR = "|"  # between the levels of a path
MAX_NAME_LENGTH = 500
MAX_PATH_DEPTH = 32
MAX_TAG_COUNT = 100_000  # without deleted tags; a tree of this size takes about 100 MB


class Tag(NamedTuple):
    """A row of the `tags` table. The fields are in column order."""

    id: int
    parent_id: int | None
    name: str
    builtin_name: str | None = None  # its name in the vocabulary file; None for a custom tag
    is_heading: bool = False  # only groups other tags
    description: str = ""  # given to the text model instead of the name
    synonyms: str = ""  # one per line
    former_paths: str = ""  # one per line: its paths before each rename, move or merge
    is_muted: bool = False  # neither it nor any descendant is suggested
    adjustment: float = 0.0  # subtracted from its threshold
    is_deleted: bool = False
    merged_into_id: int | None = None

    @property
    def is_name_only(self) -> bool:
        """Whether the model knows the tag only by its name, which may mean nothing to it."""
        return not (self.builtin_name or self.description)


def validate_tag_name(name: str) -> str:
    """Return `name` with normalized whitespace. Raises `TaggerError` if it cannot be a tag's name."""
    name = normalize_whitespace(name)
    if not name:
        raise TaggerError("A tag needs a name.")
    if len(name) > MAX_NAME_LENGTH:
        raise TaggerError(f"A tag's name can have at most {MAX_NAME_LENGTH} characters.")
    if SEPARATOR in name:
        raise TaggerError(f"A name cannot contain '{SEPARATOR}', which separates the levels of a path.")
    # XML or SQLite cannot store control characters, surrogates or these two noncharacters.
    if any(unicodedata.category(char) in ("Cc", "Cs") or char in "\ufffe\uffff" for char in name):
        raise TaggerError(f"The name {name!r} contains a character that is not text.")
    return name


def validate_path_depth(depth: int) -> None:
    """Raise `TaggerError` if a path of `depth` levels is too deep."""
    if depth > MAX_PATH_DEPTH:
        raise TaggerError(f"A tag's path can have at most {MAX_PATH_DEPTH} levels.")


def split_path(path: str) -> list[str]:
    """Return the non-empty levels of `path`, with normalized whitespace."""
    return [name for name in map(normalize_whitespace, path.split(SEPARATOR)) if name]


def split_path_keys(path: str) -> tuple[str, ...]:
    """Return the comparison key of each non-empty level of `path`."""
    return tuple(map(normalize_key, split_path(path)))


def join_unique_lines(*texts: str) -> str:
    """Join the lines of `texts` in the format of `Tag.synonyms` and `Tag.former_paths`.

    Lines that differ only in case or whitespace count as one, and the last spelling is used.
    """
    lines_by_key = {normalize_key(line): line for text in texts for line in text.splitlines()}
    return "\n".join(lines_by_key.values())


class NameIndex:
    """The ids of tags by normalized name. Each value is a dict without values, used as an ordered set."""

    def __init__(self, tags: Iterable[Tag]) -> None:
        self.ids_by_key: dict[str, dict[int, None]] = {}  # names and synonyms
        self.ids_by_position: dict[tuple[int | None, str], tuple[int, ...]] = {}  # by parent id and name
        for tag in tags:
            self.add_tag(tag)

    def add_tag(self, tag: Tag) -> None:
        keys = _list_name_keys(tag)
        for key in keys:
            self.ids_by_key.setdefault(key, {})[tag.id] = None
        position = (tag.parent_id, keys[0])
        self.ids_by_position[position] = (*self.ids_by_position.get(position, ()), tag.id)

    def remove_tag(self, tag: Tag) -> None:
        keys = _list_name_keys(tag)
        for key in keys:
            self.ids_by_key[key].pop(tag.id, None)
        position = (tag.parent_id, keys[0])
        self.ids_by_position[position] = tuple(
            tag_id for tag_id in self.ids_by_position[position] if tag_id != tag.id
        )


def _list_name_keys(tag: Tag) -> list[str]:
    """Return the normalized name of `tag`, followed by its normalized synonyms."""
    return [normalize_key(name) for name in (tag.name, *tag.synonyms.splitlines())]


class TagTree:
    """An immutable tree of the tags that are not deleted. Threads may share it.

    `tags_by_id` also has the deleted tags, and `last_id` is the highest id ever assigned.
    """

    def __init__(self, tags: Iterable[Tag]) -> None:
        self.tags_by_id = {tag.id: tag for tag in tags}
        self.last_id = max(self.tags_by_id, default=0)
        self._children_by_parent: dict[int | None, dict[int, Tag]] = defaultdict(dict)
        for tag in self.tags_by_id.values():
            if not tag.is_deleted:
                self._children_by_parent[tag.parent_id][tag.id] = tag
        self._path_ids_by_tag: dict[int, tuple[int, ...]] = {}
        for tag in self._iter_descendants(None):
            self._store_path_ids(tag)

    def __contains__(self, tag_id: object) -> bool:
        return tag_id in self._path_ids_by_tag

    def __getitem__(self, tag_id: int) -> Tag:
        """Return the tag with this id. Raises `TaggerError` if it is deleted or unknown."""
        if tag_id not in self:
            raise TaggerError("That tag no longer exists.")
        return self.tags_by_id[tag_id]

    def __iter__(self) -> Iterator[Tag]:
        """Iterate over the tags depth first, each parent before its children."""
        return (self.tags_by_id[tag_id] for tag_id in self._path_ids_by_tag)

    @cached_property
    def specs(self) -> tuple[TagSpec, ...]:
        """The tags as the worker process receives them, each parent before its children."""
        return tuple(
            TagSpec(
                tag.id,
                tag.parent_id,
                tag.name,
                tag.builtin_name,
                tag.description,
                tag.is_muted,
                tag.adjustment,
            )
            for tag in self
        )

    def get_successor_id(self, tag_id: int) -> int | None:
        """Return `tag_id`, or the id of the tag into which it was merged; None if that tag is deleted."""
        tag = self.tags_by_id[tag_id]
        while tag.is_deleted and tag.merged_into_id:
            tag = self.tags_by_id[tag.merged_into_id]
        return tag.id if tag.id in self else None

    def map_merged_tags(self, tag_ids: Iterable[int]) -> dict[int, int]:
        """Return the successor's id for each of `tag_ids` that was merged into a tag that still exists."""
        return {
            tag_id: successor_id
            for tag_id in tag_ids
            if tag_id not in self and (successor_id := self.get_successor_id(tag_id))
        }

    def get_children(self, tag_id: int | None) -> list[Tag]:
        """Return the direct children of `tag_id`, or the top-level tags for None."""
        return list(self._children_by_parent.get(tag_id, {}).values())

    def has_children(self, tag_id: int) -> bool:
        return bool(self._children_by_parent.get(tag_id))

    def get_path_ids(self, tag_id: int) -> tuple[int, ...]:
        """Return the ids from the top-level ancestor down to and including `tag_id`."""
        return self._path_ids_by_tag[self[tag_id].id]

    def list_deepened_ids(self, old_tree: TagTree) -> list[int]:
        """Return the tags of `old_tree` that have since moved down to a depth beyond `MAX_PATH_DEPTH`.

        A catalog from release 0.1.0 may have deeper tags, which can stay at their depth or move up.
        """
        return [
            tag_id
            for tag_id, path_ids in self._path_ids_by_tag.items()
            if len(path_ids) > MAX_PATH_DEPTH
            and tag_id in old_tree
            and len(path_ids) > len(old_tree.get_path_ids(tag_id))
        ]

    def validate_depths(self, tag_ids: Iterable[int]) -> None:
        """Raise `TaggerError`, which names the deepest of `tag_ids`, if it is beyond `MAX_PATH_DEPTH`."""
        path_ids = max(map(self.get_path_ids, tag_ids), key=len, default=())
        if len(path_ids) > MAX_PATH_DEPTH:
            raise TaggerError(
                f"'{self[path_ids[-1]].name}' would be {len(path_ids)} levels deep, "
                f"and a tag's path can have at most {MAX_PATH_DEPTH} levels."
            )

    def get_subtree_ids(self, tag_id: int) -> list[int]:
        """Return `tag_id` followed by the ids of all its descendants."""
        return [tag_id, *(tag.id for tag in self._iter_descendants(tag_id))]

    def get_path(self, tag_id: int) -> tuple[str, ...]:
        """Return the names from the top-level ancestor down to and including the tag."""
        return tuple(self.tags_by_id[path_id].name for path_id in self.get_path_ids(tag_id))

    def get_stored_path(self, tag_id: int) -> tuple[str, ...]:
        """Return what `get_path` does, but also for a deleted tag, whose ancestors may be deleted too."""
        tag = self.tags_by_id[tag_id]
        return (*self.get_stored_path(tag.parent_id), tag.name) if tag.parent_id else (tag.name,)

    def format_path(self, tag_id: int) -> str:
        """Return the tag's full path as text, with a leading separator if it would otherwise be ambiguous."""
        path = SEPARATOR.join(self.get_path(tag_id))
        return path if len(self.find_tags(path)) == 1 else SEPARATOR + path

    def format_shortest_name(self, tag_id: int) -> str:
        """Return the tag's name if that is unambiguous, and otherwise its full path."""
        name = self[tag_id].name
        return name if self.is_name_unique(name) else self.format_path(tag_id)

    def find_children(self, parent_id: int | None, name: str) -> list[Tag]:
        """Return the children of `parent_id` that have this name, in any case. Synonyms do not match.

        There are several only during an edit that goes on to merge them.
        """
        tag_ids = self._name_index.ids_by_position.get((parent_id, normalize_key(name)), ())
        return [self.tags_by_id[tag_id] for tag_id in tag_ids]

    def find_child(self, parent_id: int | None, name: str) -> Tag | None:
        """Return the child of `parent_id` that has this name, in any case. Synonyms do not match."""
        return next(iter(self.find_children(parent_id, name)), None)

    def find_tags(self, text: str) -> list[Tag]:
        """Return the tags that match a name, synonym or path, in any case.

        A path may skip levels, but a complete path takes precedence. With a leading separator only a
        complete path matches, so `|rose` is a top-level tag.
        """
        keys = split_path_keys(text)
        if not keys:
            return []
        is_anchored = text.lstrip().startswith(SEPARATOR)
        if is_anchored or len(keys) > 1:
            exact_matches = self._find_exact_matches(keys)
            if exact_matches or is_anchored:
                return exact_matches
        return [tag for tag in self._list_candidates(keys) if self._has_ancestors(tag, keys[:-1])]

    def find_at_path(self, path: str) -> Tag | None:
        """Return the tag whose complete path is `path`, in any case."""
        return next(iter(self.find_tags(SEPARATOR + path)), None)

    def has_name(self, name: str) -> bool:
        """Return whether any tag has `name` as its name or as a synonym."""
        return bool(self._get_ids_by_key(normalize_key(name)))

    def is_name_unique(self, name: str) -> bool:
        """Return whether exactly one tag has `name` as its name or as a synonym."""
        return len(self._get_ids_by_key(normalize_key(name))) == 1

    def find_unique_tag(self, text: str) -> Tag | None:
        """Return the tag that `text` matches, or None. Raises `TaggerError` if it matches several."""
        matches = self.find_tags(text)
        if len(matches) > 1:
            paths = ", ".join(f"'{self.format_path(tag.id)}'" for tag in matches)
            raise TaggerError(f"'{text}' fits several tags: {paths}. Give the path of one.")
        return matches[0] if matches else None

    def resolve_tag(self, text: str) -> Tag:
        """Return the tag that `text` matches. Raises `TaggerError` if it matches none or several."""
        if tag := self.find_unique_tag(text):
            return tag
        raise TaggerError(f"There is no tag '{normalize_whitespace(text)}'.")

    def rank_completions(self, text: str, photo_counts_by_tag: Mapping[int, int] | None = None) -> list[int]:
        """Return the ids of the tags whose name or synonym has a word that starts with `text`, best first.

        Tags that `text` matches in full come first.
        """
        prefix = normalize_key(text)
        if not prefix:
            return []
        photo_counts = Counter(photo_counts_by_tag)

        def compute_sort_key(match: tuple[str, Tag]) -> tuple[bool, bool, bool, int, int, str, int]:
            """Prefer tags with photos, then names to synonyms, first words to later ones, and more photos."""
            key, tag = match
            photo_count = photo_counts[tag.id]
            is_synonym = key != normalize_key(tag.name)
            is_later_word = not key.startswith(prefix)
            return photo_count == 0, is_synonym, is_later_word, -photo_count, len(key), key, tag.id

        prefix_matches = [
            (key, self.tags_by_id[tag_id])
            for key, tag_ids in self._name_index.ids_by_key.items()
            if f" {prefix}" in f" {key}"
            for tag_id in tag_ids
        ]
        prefix_matches.sort(key=compute_sort_key)
        ranked_tags = [*self.find_tags(text), *(tag for _, tag in prefix_matches)]
        return list(dict.fromkeys(tag.id for tag in ranked_tags))

    @cached_property
    def _name_index(self) -> NameIndex:
        return NameIndex(self)

    def _get_ids_by_key(self, key: str) -> Collection[int]:
        """Return the ids of the tags whose normalized name or synonym is `key`."""
        return self._name_index.ids_by_key.get(key, ())

    def _find_exact_matches(self, keys: Sequence[str]) -> list[Tag]:
        """Return the tags whose complete path has the normalized names in `keys`."""
        ids_by_position = self._name_index.ids_by_position
        tag_ids: Sequence[int] = ids_by_position.get((None, keys[0]), ())
        for key in keys[1:]:
            tag_ids = [child_id for tag_id in tag_ids for child_id in ids_by_position.get((tag_id, key), ())]
        return [self.tags_by_id[tag_id] for tag_id in tag_ids]

    def _list_candidates(self, keys: Sequence[str]) -> list[Tag]:
        """Return tags named by the last of `keys`, including all that the whole path may match.

        Thousands of tags can share a name, so the subtrees of the previous key are searched if smaller.
        """
        named_ids = self._get_ids_by_key(keys[-1])
        if len(keys) > 1:
            ancestor_ids = self._get_ids_by_key(keys[-2])
            descendants = (tag for tag_id in ancestor_ids for tag in self._iter_descendants(tag_id))
            first_descendants = list(islice(descendants, len(named_ids)))
            if len(first_descendants) < len(named_ids):
                return [tag for tag in dict.fromkeys(first_descendants) if tag.id in named_ids]
        return [self.tags_by_id[tag_id] for tag_id in named_ids]

    def _has_ancestors(self, tag: Tag, keys: Sequence[str]) -> bool:
        """Return whether the normalized names in `keys` match ancestors of `tag` in order, allowing gaps."""
        # One iterator serves all keys, so each search resumes below the previous match.
        ancestor_ids = iter(self.get_path_ids(tag.id)[:-1])
        for key in keys:
            named_ids = self._get_ids_by_key(key)
            if not any(ancestor_id in named_ids for ancestor_id in ancestor_ids):
                return False
        return True

    def _store_path_ids(self, tag: Tag) -> None:
        """Derive the path of `tag` from that of its parent."""
        ancestor_ids = self._path_ids_by_tag[tag.parent_id] if tag.parent_id else ()
        self._path_ids_by_tag[tag.id] = (*ancestor_ids, tag.id)

    def _iter_descendants(self, tag_id: int | None) -> Iterator[Tag]:
        """Yield the descendants of `tag_id` depth first; for None, every tag."""
        if children := self._children_by_parent.get(tag_id):
            for child in children.values():
                yield child
                yield from self._iter_descendants(child.id)
