"""A mutable copy of the tag tree, in which many tags can be changed and then saved together."""

from collections.abc import Container, Iterable, Iterator, Sequence

from tagger_app.errors import TaggerError
from tagger_app.tag_tree import (
    MAX_PATH_DEPTH,
    MAX_TAG_COUNT,
    SEPARATOR,
    NameIndex,
    Tag,
    TagTree,
    join_unique_lines,
    split_path,
    validate_path_depth,
    validate_tag_name,
)


class TagTreeDraft(TagTree):
    """A copy of `tree` whose lookups reflect each change, at a cost that is independent of the tree's size.

    Saving tags rebuilds the whole tree, so a bulk edit works on a draft and saves `changed_tags` once.
    """

    def __init__(self, tree: TagTree) -> None:
        super().__init__(tree.tags_by_id.values())
        self._name_index = NameIndex(self)
        self._changed_ids: dict[int, None] = {}

    def __iter__(self) -> Iterator[Tag]:
        return self._iter_descendants(None)

    @property
    def changed_tags(self) -> list[Tag]:
        """The tags that were added or replaced, in their current state."""
        return [self.tags_by_id[tag_id] for tag_id in self._changed_ids]

    def find_or_add_tag(self, name_or_path: str) -> int:
        """Return the id of the tag that `name_or_path` matches, adding the levels that do not exist.

        Raises `TaggerError` if the text matches several tags, or if `add_path` does.
        """
        if existing_tag := self.find_unique_tag(name_or_path):
            return existing_tag.id
        names = split_path(name_or_path) or [""]  # `add_path` raises the error for an empty name
        anchor = SEPARATOR if name_or_path.lstrip().startswith(SEPARATOR) else ""
        for prefix_length in range(min(len(names) - 1, MAX_PATH_DEPTH), 0, -1):
            if parent := self.find_unique_tag(anchor + SEPARATOR.join(names[:prefix_length])):
                return self.add_path(parent.id, names[prefix_length:])
        return self.add_path(None, names)

    def add_path(self, parent_id: int | None, names: Sequence[str]) -> int:
        """Add a tag for each name, each under the previous and the first under `parent_id`.

        Returns the id of the last. Raises `TaggerError`, and adds nothing, if a name is invalid or if the
        result would exceed `MAX_PATH_DEPTH` or `MAX_TAG_COUNT`.
        """
        parent_depth = len(self.get_path_ids(parent_id)) if parent_id else 0
        validate_path_depth(parent_depth + len(names))
        valid_names = list(map(validate_tag_name, names))
        self._validate_tag_count(len(names))
        for name in valid_names:
            parent_id = self.add_child(parent_id, name)
        return self.last_id

    def add_child(self, parent_id: int | None, name: str) -> int:
        """Add one tag and return its id. Unlike `add_path`, this leaves the depth check to the caller."""
        self._validate_tag_count(1)
        self.put_tag(Tag(self.last_id + 1, parent_id, validate_tag_name(name)))
        return self.last_id

    def relocate_tag(self, new_tag: Tag) -> None:
        """Store a tag with a new name or parent, and add its current path to its former paths."""
        former_paths = join_unique_lines(new_tag.former_paths, SEPARATOR.join(self.get_path(new_tag.id)))
        self.put_tag(new_tag._replace(former_paths=former_paths))

    def merge_tags(self, source_ids: Iterable[int], target_id: int) -> None:
        """Give the children, names and paths of `source_ids` to `target_id`, and mark them as merged.

        A child is merged recursively if the target has a child of the same name, and is moved otherwise.
        """
        synonyms: list[str] = []
        former_paths: list[str] = []
        for source_id in source_ids:
            if source_id not in self:
                continue  # it was under an earlier source, and has been merged with its counterpart
            self._transfer_children(source_id, target_id)
            source = self[source_id]
            # The source's names become synonyms, unless that would make another tag's name ambiguous.
            synonyms += filter(self.is_name_unique, (source.name, *source.synonyms.splitlines()))
            former_paths += [source.former_paths, SEPARATOR.join(self.get_path(source_id))]
            self.put_tag(source._replace(is_deleted=True, merged_into_id=target_id))
        self.add_names(target_id, synonyms, former_paths)

    def merge_same_name_siblings(self, tag_id: int, except_ids: Container[int] = ()) -> None:
        """Merge into `tag_id` its siblings that have the same name, other than those in `except_ids`."""
        tag = self[tag_id]
        siblings = self.find_children(tag.parent_id, tag.name)
        duplicate_ids = [other.id for other in siblings if other.id != tag_id and other.id not in except_ids]
        if duplicate_ids:
            self.merge_tags(duplicate_ids, tag_id)

    def add_names(self, tag_id: int, synonyms: Iterable[str], former_paths: Iterable[str]) -> None:
        """Append to the synonyms and the former paths of `tag_id`."""
        tag = self[tag_id]
        self.put_tag(
            tag._replace(
                synonyms=join_unique_lines(tag.synonyms, *synonyms),
                former_paths=join_unique_lines(tag.former_paths, *former_paths),
            )
        )

    def put_tag(self, tag: Tag) -> None:
        """Add `tag`, or replace the tag that has its id. Its descendants move or leave the tree with it."""
        old_tag = self.tags_by_id.get(tag.id)
        is_same_position = bool(
            old_tag and (old_tag.parent_id, old_tag.is_deleted) == (tag.parent_id, tag.is_deleted)
        )
        descendants = [] if is_same_position else list(self._iter_descendants(tag.id))
        if old_tag and old_tag.id in self:
            for indexed_tag in (old_tag, *descendants):
                self._name_index.remove_tag(indexed_tag)
                del self._path_ids_by_tag[indexed_tag.id]
        if old_tag and not old_tag.is_deleted and not is_same_position:
            del self._children_by_parent[old_tag.parent_id][tag.id]

        self.tags_by_id[tag.id] = tag
        self.last_id = max(self.last_id, tag.id)
        self._changed_ids[tag.id] = None
        if not tag.is_deleted:
            self._children_by_parent[tag.parent_id][tag.id] = tag
            if tag.parent_id is None or tag.parent_id in self:
                for indexed_tag in (tag, *descendants):
                    self._name_index.add_tag(indexed_tag)
                    self._store_path_ids(indexed_tag)

    def _transfer_children(self, source_id: int, target_id: int) -> None:
        """Move each child of `source_id` under `target_id`, or merge it with a tag of its name there."""
        # When a tag is merged into an ancestor, merging one child can give the source another.
        while children := self.get_children(source_id):
            for child_id in [child.id for child in children]:
                counterpart = self.find_child(target_id, self[child_id].name)
                if counterpart and counterpart.id != source_id:
                    self.merge_tags([child_id], counterpart.id)
                else:
                    self.relocate_tag(self[child_id]._replace(parent_id=target_id))

    def _validate_tag_count(self, added_count: int) -> None:
        """Raise `TaggerError` if `added_count` more tags would exceed `MAX_TAG_COUNT`."""
        if len(self._path_ids_by_tag) + added_count > MAX_TAG_COUNT:
            raise TaggerError(f"A catalog can have at most {MAX_TAG_COUNT:,} tags.")
