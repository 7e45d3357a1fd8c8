"""Computes the keywords to write to each file of a photo."""

from typing import NamedTuple

from tagger_app.catalog.annotations.tag_states import (
    AnnotationsByTag,
    PredictionsByTag,
    TagState,
    filter_most_specific,
    list_visible_tags,
)
from tagger_app.catalog.keywords.resolver import KeywordAlias, KeywordFormatter
from tagger_app.catalog.keywords.state import (
    AliasesByKey,
    KeywordState,
    PhotoKeywords,
    get_successor_ids,
    index_aliases,
)
from tagger_app.feedback import AnnotationSource
from tagger_app.files.metadata.keyword_merge import exclude_keys, index_keywords
from tagger_app.files.metadata.keywords import get_leaf_name
from tagger_app.files.types import Keyword
from tagger_app.tag_tree import TagTree
from tagger_app.text import normalize_filename_key


class KeywordExport(NamedTuple):
    """The keywords to write to one file and its sidecars."""

    confirmed: list[Keyword]
    suggested: list[Keyword]
    removable: list[Keyword]  # all that were imported or exported before; removed unless listed above


class PhotoExporter:
    """Plans the export of one photo, and updates the states in `photo` to what its files will then hold.

    A tag that the user confirmed goes to every file. A tag from a keyword goes only to the files that
    supplied it.
    """

    def __init__(
        self,
        tree: TagTree,
        formatter: KeywordFormatter,
        photo: PhotoKeywords,
        annotations_by_tag: AnnotationsByTag,
        predictions_by_tag: PredictionsByTag,
    ) -> None:
        self._tree = tree
        self._formatter = formatter
        self._photo = photo
        self._file_states = [file.state for file in photo.files_by_id.values()]
        sources_by_tag = {
            tag_id: annotation.source
            for tag_id, annotation in annotations_by_tag.items()
            if annotation.is_positive and tag_id in tree
        }
        self._keyword_tag_ids = {
            tag_id for tag_id, source in sources_by_tag.items() if source == AnnotationSource.KEYWORD
        }
        self._user_tag_ids = sources_by_tag.keys() - self._keyword_tag_ids
        owned_ids = get_successor_ids(tree, (i for state in self._file_states for i in state.own_tag_ids))
        self._unowned_tag_ids = self._keyword_tag_ids - owned_ids
        # No file of this catalog has ever had these, so they were restored from a CSV file.
        self._restored_tag_ids = {
            tag_id
            for tag_id in self._unowned_tag_ids - get_successor_ids(tree, photo.state.tag_ids)
            if normalize_filename_key(formatter.format_keyword(tag_id)) not in photo.state.tombstones
        }
        self._suggested = self._list_suggested_keywords(annotations_by_tag, predictions_by_tag)
        self._update_photo_state(set(sources_by_tag))

    def export_file(
        self, file_id: int, include_suggestions: bool | None, is_embedding: bool
    ) -> KeywordExport:
        """Return the keywords for one file, and update its state.

        With `include_suggestions=None`, no suggestion is added, but those already written stay while they
        are still suggested. `is_embedding` is whether the file itself will be written too.
        """
        state = self._photo.files_by_id[file_id].state
        # A file keeps a keyword that it has from an export, unless another file is known to be its source.
        state.own_tag_ids |= self._restored_tag_ids | (self._unowned_tag_ids & state.tag_ids)
        own_ids = get_successor_ids(self._tree, state.own_tag_ids) & self._keyword_tag_ids
        exported_ids = own_ids | self._user_tag_ids
        aliases_by_key = self._build_aliases(exported_ids, state, self._photo.state)
        confirmed = [alias.keyword for alias in aliases_by_key.values()]
        suggested = [
            keyword
            for keyword in self._suggested
            if include_suggestions or normalize_filename_key(keyword) in state.suggested
        ]
        removable = [*state.merge_state.list_keywords(), *self._photo.state.tombstones.values()]

        merge_state = state.merge_state.compute_state_after_export(confirmed, suggested)
        former_aliases = () if is_embedding else (*state.overridden_aliases, *state.aliases_by_key.values())
        state.overridden_aliases = [
            alias
            for alias in former_aliases
            if self._tree.get_successor_id(alias.tag_id) not in exported_ids
            or normalize_filename_key(alias.keyword) not in aliases_by_key  # its tag has a new name
        ]
        state.aliases_by_key = aliases_by_key
        state.suggested, state.tombstones = merge_state.suggested, merge_state.tombstones
        return KeywordExport(confirmed, suggested, removable)

    def _update_photo_state(self, confirmed_ids: set[int]) -> None:
        """Make the photo's keywords those of `confirmed_ids`. Those of its other tags become tombstones."""
        state = self._photo.state
        removed = index_keywords(
            alias.keyword
            for alias in state.aliases_by_key.values()
            if self._tree.get_successor_id(alias.tag_id) not in confirmed_ids
        )
        state.aliases_by_key = self._build_aliases(confirmed_ids, state)
        state.tombstones = exclude_keys(state.tombstones | removed, state.aliases_by_key)
        state.suggested = {}

    def _build_aliases(self, tag_ids: set[int], *states: KeywordState) -> AliasesByKey:
        """Return the aliases of `tag_ids`: from the first of `states` that has any, or else the library's."""
        aliases: list[KeywordAlias] = []
        for state in states:
            remaining_ids = tag_ids - {alias.tag_id for alias in aliases}
            aliases += [
                alias
                for alias in state.aliases_by_key.values()
                if alias.tag_id in remaining_ids and alias.is_current(self._tree)
            ]
        for tag_id in sorted(tag_ids - {alias.tag_id for alias in aliases}):
            aliases.append(KeywordAlias.from_tag(self._tree, tag_id, self._formatter.format_keyword(tag_id)))
        return index_aliases(aliases)

    def _list_suggested_keywords(
        self, annotations_by_tag: AnnotationsByTag, predictions_by_tag: PredictionsByTag
    ) -> list[Keyword]:
        """Return the keywords of the most specific suggestions, except names that were removed before."""
        visible_tags = list_visible_tags(self._tree, annotations_by_tag, predictions_by_tag)
        keywords = [
            self._formatter.format_keyword(tag.tag_id)
            for tag in filter_most_specific(self._tree, visible_tags)
            if tag.state is TagState.SUGGESTED
        ]
        states = (self._photo.state, *self._file_states)
        removed_names = {get_leaf_name(key) for state in states for key in state.tombstones}
        return [
            keyword
            for keyword in keywords
            if normalize_filename_key(get_leaf_name(keyword)) not in removed_names
        ]
