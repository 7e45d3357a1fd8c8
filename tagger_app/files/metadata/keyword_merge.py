"""Three-way merge of the keywords of one file and its sidecars: applies other programs' changes to them.

Only the difference between a source's previous and current fields counts. A keyword that remains in one
field therefore does not undo its removal from another.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from tagger_app.files.metadata.keywords import (
    LEVEL_SEPARATOR,
    KeywordEntry,
    get_leaf_name,
    get_suggested_keywords,
    is_internal_keyword,
    list_xmp_keywords,
    parse_entries,
)
from tagger_app.files.types import Keyword, KeywordField, KeywordsByField
from tagger_app.text import normalize_filename_key

# A keyword's case-insensitive key -> the keyword as it is spelled.
type KeywordsByKey = dict[str, Keyword]


class KeywordSource(NamedTuple):
    """The keyword fields of a file, or of one of its sidecars."""

    previous: KeywordsByField | None  # as last read or written; None for a source that is new
    current: KeywordsByField
    # A sidecar that another program has written. Its keywords stay if the file is stripped of all of its own.
    is_independent: bool = False
    ignored_keywords: Collection[Keyword] = ()  # not imported from a new source


@dataclass
class MergeState:
    """The combined keywords of a file and its sidecars, as of the last merge or export."""

    synced: KeywordsByKey = field(default_factory=dict)  # imported, or exported as confirmed
    suggested: KeywordsByKey = field(default_factory=dict)  # exported as suggestions
    tombstones: KeywordsByKey = field(default_factory=dict)  # removed, but possibly still in some source

    def list_keywords(self) -> list[Keyword]:
        """Return the synced, suggested and removed keywords."""
        return [*self.synced.values(), *self.suggested.values(), *self.tombstones.values()]

    def compute_state_after_export(
        self, confirmed: Iterable[Keyword], suggested: Iterable[Keyword]
    ) -> MergeState:
        """Return the state after writing these keywords. Other synced keywords become tombstones."""
        synced = index_keywords(confirmed)
        tombstones = exclude_keys(self.tombstones | self.synced, synced)
        return MergeState(synced, index_keywords(suggested), tombstones)


class KeywordMatcher:
    """Finds the `keywords` that entries represent, in constant time for each entry."""

    def __init__(self, keywords: Iterable[Keyword]) -> None:
        self._keywords_by_key = index_keywords(keywords)
        self._keywords_by_leaf_key: dict[str, list[Keyword]] = defaultdict(list)
        for key, keyword in self._keywords_by_key.items():
            self._keywords_by_leaf_key[get_leaf_name(key)].append(keyword)

    def find_keywords(self, entries: Iterable[KeywordEntry]) -> KeywordsByKey:
        """Return the keywords that equal one of `entries`, or whose last level equals a flat one."""
        matches: list[Keyword] = []
        for entry in entries:
            key = normalize_filename_key(entry.keyword)
            if entry.is_flat:
                matches += self._keywords_by_leaf_key.get(key, ())
            elif key in self._keywords_by_key:
                matches.append(self._keywords_by_key[key])
        return index_keywords(matches)


class _ParsedSource(NamedTuple):
    """A source with the entries of its previous and current fields."""

    source: KeywordSource
    previous_entries: list[KeywordEntry]
    current_entries: list[KeywordEntry]


def merge_keywords(state: MergeState, sources: Sequence[KeywordSource]) -> MergeState:
    """Return a new state: `state` with the changes in `sources` applied. The first source is the file.

    In a conflict, an addition to a known source wins over a removal, and a removal wins over the content of a
    new source.
    """
    suggested = state.suggested | _find_new_suggestions(state, sources)
    parsed_sources = _parse_sources(state, sources)
    # The keywords whose position in the hierarchy some source states, which a flat entry does not.
    explicit = index_keywords(
        entry.keyword for parsed in parsed_sources for entry in parsed.current_entries if not entry.is_flat
    )
    explicit = exclude_keys(explicit, suggested)
    known_levels = _collect_levels([*explicit, *state.synced])

    added: KeywordsByKey = {}
    found_in_new_sources: KeywordsByKey = {}
    for parsed in reversed(parsed_sources):  # so that the first source's spelling wins
        additions = found_in_new_sources if parsed.source.previous is None else added
        additions |= _find_additions(parsed, state.tombstones, known_levels)
    removed = exclude_keys(_find_removals(parsed_sources, state.synced | suggested), added)
    added = exclude_keys(found_in_new_sources, removed) | added

    synced = exclude_keys(state.synced, removed)
    suggested_prefixes = {prefix for key in suggested for prefix in list_path_prefixes(key)}
    for key, keyword in added.items():
        if not is_internal_keyword(keyword) and key not in suggested_prefixes:
            synced.setdefault(key, keyword)
    # A flat name that was imported as a top-level keyword may now prove to be a level of a new path.
    new_levels = _collect_levels(added.keys() - state.synced.keys() - suggested.keys())
    synced = exclude_keys(synced, new_levels - explicit.keys())

    return MergeState(
        synced=synced,
        suggested=exclude_keys(suggested, removed),
        tombstones=exclude_keys(state.tombstones | removed, synced),
    )


def index_keywords(keywords: Iterable[Keyword]) -> KeywordsByKey:
    """Return `keywords` by their case-insensitive keys. Of two with the same key, the last one is kept."""
    return {normalize_filename_key(keyword): keyword for keyword in keywords}


def exclude_keys[T](values_by_key: dict[str, T], excluded_keys: Collection[str]) -> dict[str, T]:
    """Return a copy of `values_by_key` without `excluded_keys`."""
    return {key: value for key, value in values_by_key.items() if key not in excluded_keys}


def list_path_prefixes(keyword: Keyword) -> list[Keyword]:
    """Return the ancestors of `keyword` from the top down, followed by `keyword` itself."""
    return list(accumulate(keyword.split(LEVEL_SEPARATOR), lambda path, name: path + LEVEL_SEPARATOR + name))


def _find_new_suggestions(state: MergeState, sources: Sequence[KeywordSource]) -> KeywordsByKey:
    """Return the keywords that `sources` newly mark as suggestions, except those that are already synced."""
    newly_marked = index_keywords(
        keyword
        for source in sources
        for keyword in get_suggested_keywords(source.current) - get_suggested_keywords(source.previous or {})
    )
    return exclude_keys(newly_marked, state.synced)


def _parse_sources(state: MergeState, sources: Sequence[KeywordSource]) -> list[_ParsedSource]:
    """Parse all fields with the same known keywords, so that an unchanged entry yields the same result."""
    known_keywords = state.list_keywords()
    for source in sources:
        known_keywords += list_xmp_keywords(source.current)
    return [
        _ParsedSource(
            source,
            parse_entries(source.previous, known_keywords) if source.previous else [],
            parse_entries(source.current, known_keywords),
        )
        for source in sources
    ]


def _find_additions(
    parsed: _ParsedSource, tombstones: KeywordsByKey, known_levels: set[str]
) -> KeywordsByKey:
    """Return the keywords that a source has gained. Of two spellings, the first one is kept.

    A flat entry represents the source's paths that end in it. It represents nothing if it only repeats
    another level of those paths, or one of `known_levels`.
    """
    source, previous_entries, current_entries = parsed
    source_paths = index_keywords(entry.keyword for entry in current_entries if not entry.is_flat)
    path_matcher = KeywordMatcher(source_paths.values())
    source_levels = _collect_levels(source_paths)
    # A new source, such as a restored sidecar, may predate a removal.
    is_new = source.previous is None
    ignored_matcher = KeywordMatcher([*tombstones.values(), *source.ignored_keywords] if is_new else ())

    additions = []
    for entry in _subtract_entries(current_entries, previous_entries):
        key = normalize_filename_key(entry.keyword)
        if ignored_matcher.find_keywords([entry]):
            continue
        if not entry.is_flat:
            additions.append(entry.keyword)
        elif matching_paths := path_matcher.find_keywords([entry]):
            additions += matching_paths.values()
        elif key not in source_levels and key not in known_levels:
            additions.append(entry.keyword)
    return index_keywords(reversed(additions))


def _find_removals(parsed_sources: Sequence[_ParsedSource], tracked: KeywordsByKey) -> KeywordsByKey:
    """Return those `tracked` keywords that a field of some source has lost."""
    matcher = KeywordMatcher(tracked.values())
    removed: KeywordsByKey = {}
    for index, (_, previous_entries, current_entries) in enumerate(parsed_sources):
        lost_entries = _subtract_entries(previous_entries, current_entries)
        if index == 0 and not current_entries:  # the file was stripped
            independent_entries = [
                entry
                for other in parsed_sources
                if other.source.is_independent
                for entry in other.current_entries
            ]
            removed |= exclude_keys(
                matcher.find_keywords(lost_entries), matcher.find_keywords(independent_entries)
            )
            continue
        # A program that does not support a field drops all of it, and keeps the keywords in the others. That
        # is assumed if the field had several keywords, or several fields went and the most common one stayed.
        changed_fields = {entry.field for entry in lost_entries}
        emptied_fields = changed_fields - {entry.field for entry in current_entries}
        has_lost_support = len(emptied_fields) > 1 and KeywordField.SUBJECT not in emptied_fields
        for field_name in changed_fields:
            lost = matcher.find_keywords(entry for entry in lost_entries if entry.field == field_name)
            if field_name in emptied_fields and (len(lost) > 1 or has_lost_support):
                lost = exclude_keys(lost, matcher.find_keywords(current_entries))
            removed |= lost
    return removed


def _collect_levels(keys: Iterable[str]) -> set[str]:
    """Return every level of those `keys` that are hierarchical."""
    return {level for key in keys if LEVEL_SEPARATOR in key for level in key.split(LEVEL_SEPARATOR)}


def _subtract_entries(entries: list[KeywordEntry], other_entries: list[KeywordEntry]) -> list[KeywordEntry]:
    """Return those `entries` whose keyword is not in the same field of `other_entries`, ignoring case."""
    other_pairs = {(entry.field, normalize_filename_key(entry.keyword)) for entry in other_entries}
    return [
        entry for entry in entries if (entry.field, normalize_filename_key(entry.keyword)) not in other_pairs
    ]
