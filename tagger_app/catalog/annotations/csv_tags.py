"""Converts the user's changes to the tag tree to CSV rows, and repeats them in another catalog."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from math import inf
from pathlib import Path

from tagger_app.files.annotation_csv import AnnotationRow, RowKind, report_errors_at
from tagger_app.tag_draft import TagTreeDraft
from tagger_app.tag_tree import (
    SEPARATOR,
    Tag,
    TagTree,
    split_path,
    split_path_keys,
    validate_path_depth,
    validate_tag_name,
)

type _NumberedRow = tuple[int, AnnotationRow]  # a line number and its row


def iter_tag_rows(tree: TagTree) -> Iterator[AnnotationRow]:
    """Yield a declaration of each custom or changed tag, then a row for each path that is no longer used."""
    # Tags are declared in order of creation, so that an imported review can tell which tags came after it.
    for tag in sorted(tree, key=lambda tag: tag.id):
        if not tag.builtin_name or tag.former_paths:
            yield AnnotationRow("", tree.format_path(tag.id), RowKind.TAG, source=tag.builtin_name or "")
    seen_paths: set[tuple[str, ...]] = set()
    for row in _iter_former_path_rows(tree):
        path_keys = split_path_keys(row.tag)
        # A built-in tag is identified by its built-in name, even if another tag has taken its path.
        if row.source or not (path_keys in seen_paths or tree.find_at_path(row.tag)):
            seen_paths.add(path_keys)
            yield row


def _iter_former_path_rows(tree: TagTree) -> Iterator[AnnotationRow]:
    """Yield the rows of merged, moved and deleted tags. Of those with the same path, the first counts."""
    removed_tags = [tag for tag in tree.tags_by_id.values() if tag.id not in tree]
    deleted_rows = []
    for tag in removed_tags:
        path = SEPARATOR.join(tree.get_stored_path(tag.id))
        row = AnnotationRow("", path, RowKind.TAG_DELETED, source=tag.builtin_name or "")
        if successor_id := tree.get_successor_id(tag.id):
            yield row._replace(kind=RowKind.TAG_MERGED, newest_tag=tree.format_path(successor_id))
        else:
            deleted_rows.append(row)
    for tag in tree:
        for path in tag.former_paths.splitlines():
            yield AnnotationRow("", path, RowKind.TAG_MOVED, newest_tag=tree.format_path(tag.id))
    yield from deleted_rows
    for tag in removed_tags:
        if not tree.get_successor_id(tag.id):
            yield from (
                AnnotationRow("", path, RowKind.TAG_DELETED) for path in tag.former_paths.splitlines()
            )


class TagRowImporter:
    """Applies the tag rows of the file `csv_path` to `draft`, a copy of `tree`.

    No tag in `protected_ids` is deleted or merged. `removed_count` counts the tags that were, and
    `kept_paths` has those that stay although the file removes them.
    """

    def __init__(self, tree: TagTree, csv_path: Path, protected_ids: Collection[int]) -> None:
        self.draft = TagTreeDraft(tree)
        self.removed_count = 0
        self.kept_paths: list[str] = []
        self._initial_tree = tree
        self._csv_path = csv_path
        self._protected_ids = protected_ids
        self._builtin_ids_by_name = {tag.builtin_name: tag.id for tag in tree if tag.builtin_name}
        self._declared_ids: set[int] = set()
        self._leaving_ids: set[int] = set()  # built-in tags whose current position the file vacates

    def apply_rows(self, rows_by_line: Mapping[int, AnnotationRow]) -> None:
        """Declare tags, then remove those at former paths. Raises `TaggerError` for an invalid row."""
        declarations = [item for item in rows_by_line.items() if item[1].kind is RowKind.TAG]
        removals = [item for item in rows_by_line.items() if item[1].kind is not RowKind.TAG]
        for row in rows_by_line.values():
            if tag_id := self._builtin_ids_by_name.get(row.source):
                # A built-in tag that this catalog's user has renamed or moved stays where it is.
                is_declaration = row.kind is RowKind.TAG
                if not (self.draft[tag_id].former_paths if is_declaration else tag_id in self._protected_ids):
                    self._leaving_ids.add(tag_id)

        declared_paths = {split_path_keys(row.tag) for _, row in declarations}
        for line_number, row in sorted(declarations, key=_get_declaration_order):
            with report_errors_at(self._csv_path, line_number):
                self._declare_tag(row, declared_paths)
        absent_removals = self._remove_tags(removals)
        self._record_removals(absent_removals)
        for tag_id in self._leaving_ids:  # those that could not leave may now share their position
            if tag_id in self.draft:
                self.draft.merge_same_name_siblings(tag_id)
        self.draft.validate_depths(
            tag_id
            for tag_id in self.draft.list_deepened_ids(self._initial_tree)
            if tag_id not in self._declared_ids and not self.draft[tag_id].builtin_name
        )

    def _declare_tag(self, row: AnnotationRow, declared_paths: Collection[tuple[str, ...]]) -> None:
        """Make a tag exist at exactly the row's path: the row's built-in tag, if it has one."""
        *parent_names, name = [validate_tag_name(name) for name in split_path(row.tag) or [""]]
        # Release 0.1.0 could move tags beyond the depth limit. Its exports declare each level of those.
        parent_path = SEPARATOR.join(parent_names)
        if not (split_path_keys(parent_path) in declared_paths or self.draft.find_at_path(parent_path)):
            validate_path_depth(len(parent_names) + 1)
        parent_id = None
        for parent_name in parent_names:
            parent_id = self._find_occupant_id(parent_id, parent_name) or self.draft.add_child(
                parent_id, parent_name
            )
        tag_id = self._find_occupant_id(parent_id, name)
        builtin_id = self._builtin_ids_by_name.get(row.source)
        if builtin_id in self._leaving_ids and not (tag_id and self.draft[tag_id].builtin_name):
            former_path = SEPARATOR.join(self._initial_tree.get_path(builtin_id))
            self.draft.put_tag(
                self.draft[builtin_id]._replace(parent_id=parent_id, name=name, former_paths=former_path)
            )
            self._leaving_ids.remove(builtin_id)
            self.draft.merge_same_name_siblings(
                builtin_id, except_ids=self._leaving_ids
            )  # as keywords create them
            tag_id = builtin_id
        self._declared_ids.add(tag_id or self.draft.add_child(parent_id, name))

    def _find_occupant_id(self, parent_id: int | None, name: str) -> int | None:
        """Return the child of `parent_id` called `name`, unless it is about to leave that position."""
        child_ids = (child.id for child in self.draft.find_children(parent_id, name))
        return next((tag_id for tag_id in child_ids if tag_id not in self._leaving_ids), None)

    def _remove_tags(self, removals: list[_NumberedRow]) -> list[_NumberedRow]:
        """Delete or merge the tags that `removals` name. Return the rows that name no tag, top down."""
        pending_rows = sorted(removals, key=lambda item: -len(split_path(item[1].tag)))
        # Merging a tag brings its children to the paths under which other rows may name them.
        while True:
            remaining_rows = [item for item in pending_rows if not self._remove_tag(*item)]
            if len(remaining_rows) == len(pending_rows):
                break
            pending_rows = remaining_rows
        absent_rows = []
        for line_number, row in reversed(remaining_rows):
            if tag_id := self._find_removable_id(row):
                self.kept_paths.append(self.draft.format_path(tag_id))
            elif not row.source:
                absent_rows.append((line_number, row))
        return absent_rows

    def _remove_tag(self, line_number: int, row: AnnotationRow) -> bool:
        """Delete or merge the tag that `row` names, and return whether that was possible."""
        tag_id = self._find_removable_id(row)
        if not tag_id or tag_id in self._protected_ids:
            return False
        if row.kind is RowKind.TAG_DELETED:
            if self.draft.has_children(tag_id):
                return False
            self.draft.put_tag(self.draft[tag_id]._replace(is_deleted=True))
        else:
            target_id = self._resolve_target_id(line_number, row)
            if tag_id in self.draft.get_path_ids(target_id):
                return False
            self.draft.merge_tags([tag_id], target_id)
        self.removed_count += 1
        return True

    def _find_removable_id(self, row: AnnotationRow) -> int | None:
        """Return the row's built-in tag, or else the undeclared custom tag that is or was at its path."""
        if row.source:
            tag_id = self._builtin_ids_by_name.get(row.source)
            return tag_id if tag_id in self.draft else None
        for tree in (self.draft, self._initial_tree):
            tag = tree.find_at_path(row.tag)
            if tag and tag.id in self.draft and not tag.builtin_name and tag.id not in self._declared_ids:
                return tag.id
        return None

    def _resolve_target_id(self, line_number: int, row: AnnotationRow) -> int:
        """Return the tag that the row's tag has become, creating it if this catalog lacks it."""
        with report_errors_at(self._csv_path, line_number):
            # A built-in tag that is being merged may still have the path that its target has taken.
            matches = self.draft.find_tags(SEPARATOR + row.newest_tag)
            target_ids = (tag.id for tag in matches if tag.id not in self._leaving_ids)
            return next(target_ids, None) or self.draft.find_or_add_tag(row.newest_tag)

    def _record_removals(self, removals: list[_NumberedRow]) -> None:
        """Store the removal of tags that this catalog lacks, so that later keywords and exports follow it."""
        draft = self.draft
        removed_ids_by_path = {
            split_path_keys(SEPARATOR.join(draft.get_stored_path(tag_id))): tag_id
            for tag_id in draft.tags_by_id
            if tag_id not in draft
        }
        synonyms_by_target, former_paths_by_target = defaultdict(list), defaultdict(list)
        for line_number, row in removals:
            with report_errors_at(self._csv_path, line_number):
                *parent_names, name = [validate_tag_name(name) for name in split_path(row.tag) or [""]]
            path_keys = split_path_keys(row.tag)
            if path_keys in removed_ids_by_path and row.kind is not RowKind.TAG_MOVED:
                continue
            target_id = None if row.kind is RowKind.TAG_DELETED else self._resolve_target_id(line_number, row)
            if target_id:
                former_paths_by_target[target_id].append(SEPARATOR.join([*parent_names, name]))
                if row.kind is RowKind.TAG_MOVED:
                    continue
                if not draft.has_name(name):
                    synonyms_by_target[target_id].append(name)
            parent = draft.find_at_path(SEPARATOR.join(parent_names))
            parent_id = parent.id if parent else removed_ids_by_path.get(path_keys[:-1])
            if parent_id or not parent_names:
                draft.put_tag(
                    Tag(draft.last_id + 1, parent_id, name, is_deleted=True, merged_into_id=target_id)
                )
                removed_ids_by_path[path_keys] = draft.last_id
        for target_id, former_paths in former_paths_by_target.items():
            draft.add_names(target_id, synonyms_by_target[target_id], former_paths)


def _get_declaration_order(item: _NumberedRow) -> float:
    """Return a sort key that puts built-in tags first, from the top down, and custom tags last.

    Otherwise a path through a built-in tag that has not been moved yet would create a duplicate of it.
    """
    _, row = item
    return len(split_path(row.tag)) if row.source else inf
