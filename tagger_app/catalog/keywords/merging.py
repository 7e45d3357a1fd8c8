"""Turns the keyword changes that other programs made in files into annotations.

Each file is merged with its own sidecars only. A photo has the union of its files' keywords.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tagger_app.catalog.annotations.batch import AnnotationBatch
from tagger_app.catalog.changeset import Changeset
from tagger_app.catalog.keywords.events import record_keyword_events
from tagger_app.catalog.keywords.resolver import KeywordAlias, KeywordResolver, ResolvedKeywords
from tagger_app.catalog.keywords.state import (
    AliasesByKey,
    KeywordState,
    PhotoKeywords,
    get_successor_ids,
    index_aliases,
    load_photo_keywords,
    remove_from_merge_base,
    save_photo_keywords,
)
from tagger_app.files.metadata.keyword_merge import (
    KeywordMatcher,
    KeywordSource,
    MergeState,
    exclude_keys,
    index_keywords,
    merge_keywords,
)
from tagger_app.files.metadata.keywords import LEVEL_SEPARATOR, parse_entries
from tagger_app.files.types import Keyword
from tagger_app.tag_tree import TagTree

type SourcesByFile = Mapping[int, Sequence[KeywordSource]]  # by file id: the file, then its sidecars


class DroppedKeyword(NamedTuple):
    """A keyword that cannot be a tag. It stays in its file."""

    file_id: int
    keyword: Keyword
    cause: str  # a sentence for the user


class _TagChanges(NamedTuple):
    """How an import changed a photo's keywords. The tags may have been merged or deleted."""

    added_ids: set[int]
    lost_ids: set[int]  # no file has them any more
    retained_ids: set[int]


def apply_keyword_changes(
    changeset: Changeset, sources_by_photo: Mapping[int, SourcesByFile]
) -> list[DroppedKeyword]:
    """Run the three-way merge for each file, and add or remove keyword annotations to match the result.

    Unknown keywords become tags. Returns those that cannot.
    """
    if not sources_by_photo:
        return []
    connection = changeset.connection
    keywords_by_photo = load_photo_keywords(connection, sources_by_photo)
    merges = {
        photo_id: _PhotoMerge(keywords_by_photo[photo_id], sources_by_file)
        for photo_id, sources_by_file in sources_by_photo.items()
    }
    new_keywords = [keyword for merge in merges.values() for keyword in merge.list_unresolved_keywords()]
    resolved = ResolvedKeywords({}, {})
    if new_keywords:
        resolved = KeywordResolver(changeset).resolve_keywords(new_keywords)

    changes_by_photo = {
        photo_id: merge.update_states(changeset.tree, resolved) for photo_id, merge in merges.items()
    }
    _update_annotations(changeset, changes_by_photo)
    save_photo_keywords(connection, keywords_by_photo)
    for merge in merges.values():
        for file_id, keywords in merge.overruled_keywords_by_file.items():
            remove_from_merge_base(connection, file_id, keywords)
    return [dropped for merge in merges.values() for dropped in merge.dropped_keywords]


def _update_annotations(changeset: Changeset, changes_by_photo: Mapping[int, _TagChanges]) -> None:
    """Add and remove keyword annotations, and record the changes for undo and redo to replay."""
    tree = changeset.tree
    batch = AnnotationBatch(changeset, changes_by_photo)
    added_pairs, removed_pairs = [], []
    for photo_id, (added_ids, lost_ids, retained_ids) in changes_by_photo.items():
        # A removal applies to a merged tag and to its successor, because the merge may be undone.
        for tag_id in (lost_ids | get_successor_ids(tree, lost_ids)) - get_successor_ids(tree, retained_ids):
            batch.remove_keyword_annotation(photo_id, tag_id)
            removed_pairs.append((photo_id, tag_id))
        for tag_id in get_successor_ids(tree, added_ids):
            batch.add_keyword_annotation(photo_id, tag_id)
        added_pairs += [(photo_id, tag_id) for tag_id in added_ids]
    batch.save()
    record_keyword_events(changeset.connection, added_pairs, is_present=True)
    record_keyword_events(changeset.connection, removed_pairs, is_present=False)


class _PhotoMerge:
    """The merge of one photo's changed files. `update_states` modifies `photo` in place."""

    def __init__(self, photo: PhotoKeywords, sources_by_file: SourcesByFile) -> None:
        self.dropped_keywords: list[DroppedKeyword] = []
        self.overruled_keywords_by_file: dict[int, list[Keyword]] = {}  # taken from missing files
        self._photo = photo
        self._sources_by_file = sources_by_file
        self._merge_states = {file_id: file.state.merge_state for file_id, file in photo.files_by_id.items()}
        for file_id, sources in sources_by_file.items():
            guarded_sources = [self._guard_source(file_id, source) for source in sources]
            self._merge_states[file_id] = merge_keywords(self._merge_states[file_id], guarded_sources)
        self._paths_by_file = {
            file_id: self._find_paths_of_flat_names(file_id) for file_id in self._merge_states
        }

    def list_unresolved_keywords(self) -> list[Keyword]:
        """Return the keywords whose tags `update_states` needs."""
        keywords: list[Keyword] = []
        for file_id, merge_state in self._merge_states.items():
            paths_by_key = self._paths_by_file[file_id]
            keywords += paths_by_key.values()
            keywords += [
                keyword
                for key, keyword in merge_state.synced.items()
                if key not in paths_by_key and not self._find_known_alias(file_id, key)
            ]
        return keywords

    def update_states(self, tree: TagTree, resolved: ResolvedKeywords) -> _TagChanges:
        """Store the result of the merge in the states of the photo and its files."""
        photo_state = self._photo.state
        known_ids = photo_state.tag_ids
        known_successor_ids = get_successor_ids(tree, known_ids)
        added_ids: set[int] = set()
        lost_ids_by_file = {}
        new_aliases: AliasesByKey = {}
        for file_id, file in self._photo.files_by_id.items():
            overridden = self._find_withdrawn_overridden_aliases(file_id)
            aliases_by_key = self._attach_aliases(file_id, resolved)
            renamed_keys = self._find_withdrawn_new_names(tree, file_id, aliases_by_key, overridden)
            aliases_by_key = exclude_keys(aliases_by_key, renamed_keys)
            old_ids = file.state.tag_ids
            gained = {key: alias for key, alias in aliases_by_key.items() if alias.tag_id not in old_ids}
            gained_ids = {alias.tag_id for alias in gained.values()}
            # A new copy does not restore a keyword that the user has cleared since the photo got it.
            added_ids |= gained_ids if file.merged_fields else gained_ids - known_ids
            new_aliases |= gained
            _update_file_state(tree, file.state, self._merge_states[file_id], aliases_by_key)
            photo_state.tombstones = exclude_keys(photo_state.tombstones, overridden)
            overridden_ids = {alias.tag_id for alias in overridden.values()} - file.state.tag_ids
            file.state.own_tag_ids -= overridden_ids
            lost_ids_by_file[file_id] = (old_ids - file.state.tag_ids) | overridden_ids

        self._forget_former_owners(get_successor_ids(tree, added_ids) - known_successor_ids, tree)
        self._overrule_missing_files(lost_ids_by_file)
        file_states = [file.state for file in self._photo.files_by_id.values()]
        owned_ids = _unite(state.own_tag_ids for state in file_states)
        lost_ids = _unite(lost_ids_by_file.values()) - owned_ids
        photo_state.aliases_by_key = new_aliases | {
            key: alias for key, alias in photo_state.aliases_by_key.items() if alias.tag_id not in lost_ids
        }
        photo_state.tombstones = exclude_keys(photo_state.tombstones, new_aliases)
        return _TagChanges(added_ids, lost_ids, owned_ids)

    def _guard_source(self, file_id: int, source: KeywordSource) -> KeywordSource:
        """Return `source` with the keywords that it must not supply if it is new to the catalog.

        It may be a copy that predates a removal in Tagger or from an identical file, or that has lost the
        mark on exported suggestions.
        """
        if source.previous is not None:
            return source
        ignored_keywords = list(self._photo.state.tombstones.values())
        for other_id, other in self._photo.files_by_id.items():
            if other_id != file_id:
                ignored_keywords += other.state.suggested.values()
                if source.current in other.merged_fields:
                    ignored_keywords += other.state.tombstones.values()
        return source._replace(ignored_keywords=ignored_keywords)

    def _find_paths_of_flat_names(self, file_id: int) -> dict[str, Keyword]:
        """Return, by key, the paths that other files give to this file's flat names, if either is new.

        `Rose` in one copy and `People|Rose` in another are one tag.
        """
        synced, file = self._merge_states[file_id].synced, self._photo.files_by_id[file_id]
        paths_by_key = {}
        for other_id, other in self._photo.files_by_id.items():
            for key, keyword in self._merge_states[other_id].synced.items() if other_id != file_id else ():
                levels, names = key.split(LEVEL_SEPARATOR), keyword.split(LEVEL_SEPARATOR)
                for index, level in enumerate(levels[1:], 1):
                    is_known = key in other.state.aliases_by_key and level in file.state.aliases_by_key
                    if level in synced and not is_known:
                        paths_by_key[level] = LEVEL_SEPARATOR.join(names[: index + 1])
        if not paths_by_key:
            return {}
        all_fields = [
            source.current for source in self._sources_by_file.get(file_id, ())
        ] or file.merged_fields
        entries = [entry for fields in all_fields for entry in parse_entries(fields)]
        return exclude_keys(
            paths_by_key, index_keywords(entry.keyword for entry in entries if not entry.is_flat)
        )

    def _find_known_alias(self, file_id: int, key: str) -> KeywordAlias | None:
        """Return the alias that the file, or else its photo, already has for the keyword `key`."""
        file_aliases = self._photo.files_by_id[file_id].state.aliases_by_key
        return file_aliases.get(key) or self._photo.state.aliases_by_key.get(key)

    def _attach_aliases(self, file_id: int, resolved: ResolvedKeywords) -> AliasesByKey:
        """Return the alias of each of the file's merged keywords, and note those that have none."""
        aliases_by_key = {}
        for key, keyword in self._merge_states[file_id].synced.items():
            path = self._paths_by_file[file_id].get(key)
            path_alias = resolved.aliases_by_keyword.get(path) if path else None
            alias = (
                path_alias or self._find_known_alias(file_id, key) or resolved.aliases_by_keyword.get(keyword)
            )
            if alias:
                aliases_by_key[key] = alias._replace(keyword=keyword)
            else:
                self.dropped_keywords.append(
                    DroppedKeyword(file_id, keyword, resolved.errors_by_keyword[path or keyword])
                )
        return aliases_by_key

    def _find_withdrawn_overridden_aliases(self, file_id: int) -> AliasesByKey:
        """Return the keywords that were removed in Tagger, and then from the file by another program.

        They count as that program's removals: an undo does not bring them back, and a new copy does.
        """
        state = self._photo.files_by_id[file_id].state
        if not state.overridden_aliases or file_id not in self._sources_by_file:
            return {}
        aliases_by_key = index_aliases(state.overridden_aliases)
        matcher = KeywordMatcher(alias.keyword for alias in state.overridden_aliases)
        source = self._sources_by_file[file_id][0]
        previous, current = (
            matcher.find_keywords(parse_entries(fields or {})) for fields in (source.previous, source.current)
        )
        return {key: aliases_by_key[key] for key in previous.keys() - current.keys()}

    def _find_withdrawn_new_names(
        self, tree: TagTree, file_id: int, aliases_by_key: AliasesByKey, withdrawn_aliases: AliasesByKey
    ) -> set[str]:
        """Return the keys in `aliases_by_key` that are new names of the tags of `withdrawn_aliases`.

        After a tag is renamed, the file may embed only its old name. Removing that one removes the new name
        too, unless the file or one of its sidecars has the new name.
        """
        withdrawn_ids = get_successor_ids(tree, (alias.tag_id for alias in withdrawn_aliases.values()))
        if not withdrawn_ids:
            return set()
        keywords_by_key = {
            key: alias.keyword for key, alias in aliases_by_key.items() if alias.tag_id in withdrawn_ids
        }
        entries = [
            entry for source in self._sources_by_file[file_id] for entry in parse_entries(source.current)
        ]
        return keywords_by_key.keys() - KeywordMatcher(keywords_by_key.values()).find_keywords(entries).keys()

    def _forget_former_owners(self, tag_ids: set[int], tree: TagTree) -> None:
        """Assign `tag_ids`, which the photo has just regained, only to the files that have them now."""
        for file in self._photo.files_by_id.values():
            former_ids = file.state.own_tag_ids - file.state.tag_ids
            file.state.own_tag_ids -= {
                tag_id for tag_id in former_ids if tree.get_successor_id(tag_id) in tag_ids
            }

    def _overrule_missing_files(self, lost_ids_by_file: Mapping[int, set[int]]) -> None:
        """Take from missing files the tags that were removed from a file which keeps other keywords.

        No program can edit a deleted copy, so its keywords could otherwise never be removed. A file that
        has lost all of its keywords may only have been stripped for sharing.
        """
        files_by_id = self._photo.files_by_id
        removed_ids = _unite(
            tag_ids
            for file_id, tag_ids in lost_ids_by_file.items()
            if tag_ids and files_by_id[file_id].state.own_tag_ids
        )
        for file_id, (state, is_missing, _) in files_by_id.items():
            if is_missing and state.own_tag_ids & removed_ids:
                state.own_tag_ids -= removed_ids
                self.overruled_keywords_by_file[file_id] = [
                    alias.keyword for alias in state.aliases_by_key.values() if alias.tag_id in removed_ids
                ]
                state.aliases_by_key = {
                    key: alias
                    for key, alias in state.aliases_by_key.items()
                    if alias.tag_id not in removed_ids
                }


def _update_file_state(
    tree: TagTree, state: KeywordState, merge_state: MergeState, aliases_by_key: AliasesByKey
) -> None:
    """Store a file's merged keywords in `state`. It owns the tags that it gained, and not those it lost."""
    old_ids = state.tag_ids
    state.aliases_by_key = aliases_by_key
    state.suggested, state.tombstones = merge_state.suggested, merge_state.tombstones
    new_ids = state.tag_ids
    lost_successor_ids = get_successor_ids(tree, old_ids) - get_successor_ids(tree, new_ids)
    own_ids = (state.own_tag_ids - (old_ids - new_ids)) | (new_ids - old_ids)
    state.own_tag_ids = {
        tag_id for tag_id in own_ids if tree.get_successor_id(tag_id) not in lost_successor_ids
    }


def _unite(id_sets: Iterable[set[int]]) -> set[int]:
    return set().union(*id_sets)
