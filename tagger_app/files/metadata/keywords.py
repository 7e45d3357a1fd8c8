"""Converts between the entries of keyword fields and hierarchical keywords such as "Places|Peru|Lima".

Lightroom's and digiKam's fields hold full paths. The other fields usually hold *flat* entries: single
names, each of which may repeat one level of a path in another field.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tagger_app.files.metadata.legacy_keywords import NameIndex, has_separator, is_undecodable
from tagger_app.files.types import SECONDARY_XMP_FIELDS, XMP_FIELDS, Keyword, KeywordField, KeywordsByField
from tagger_app.text import normalize_filename_key, normalize_key

LEVEL_SEPARATOR = "|"

_DIGIKAM_SEPARATOR = "/"
# Written for a "/" inside a name, because digiKam's field has no escape syntax. It looks the same.
_DIVISION_SLASH = "\u2215"
_MAX_SLASHES_PER_NAME = 32
_REPLACEMENT_CHARACTER = "\ufffd"
_NON_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LEGACY_FIELDS = (KeywordField.IPTC, KeywordField.WINDOWS)
_FLAT_FIELDS = (KeywordField.SUBJECT, *_LEGACY_FIELDS)
_INTERNAL_KEYWORD_PREFIXES = ("darktable|", "_digikam_internal_tags_|")


class KeywordEntry(NamedTuple):
    """One entry of a keyword field. All comparisons ignore case."""

    field: str  # a `KeywordField` value
    text: str  # verbatim
    keyword: Keyword  # `text`, parsed and normalized

    @property
    def is_flat(self) -> bool:
        """Whether this is a single name in a field that does not record the hierarchy."""
        return self.field in _FLAT_FIELDS and LEVEL_SEPARATOR not in self.keyword

    def matches_keyword(self, keyword: Keyword) -> bool:
        """Return whether this entry is `keyword` or, if it is flat, the last level of `keyword`."""
        expected = get_leaf_name(keyword) if self.is_flat else keyword
        return normalize_filename_key(self.keyword) == normalize_filename_key(expected)


def get_leaf_name(keyword: Keyword) -> str:
    """Return the last level of `keyword`."""
    return keyword.rpartition(LEVEL_SEPARATOR)[2]


def is_internal_keyword(keyword: Keyword) -> bool:
    """Return whether `keyword` is one in which darktable or digiKam records its own state."""
    return normalize_filename_key(keyword).startswith(_INTERNAL_KEYWORD_PREFIXES)


def parse_entries(fields: KeywordsByField, known_keywords: Iterable[Keyword] = ()) -> list[KeywordEntry]:
    """Return the entries of the `fields` from which keywords are imported.

    Omits blank entries, and those of legacy fields that are undecodable or are lossy copies of a name in
    another field or in `known_keywords`.
    """
    parser = _FieldParser(fields, known_keywords)
    return [
        entry
        for entry in parser.entries
        if not (entry.field in _LEGACY_FIELDS and (is_undecodable(entry.text) or parser.is_copy(entry)))
    ]


def list_xmp_keywords(fields: KeywordsByField) -> list[Keyword]:
    """Return the keyword of each entry in the XMP `fields`, which have no lossy copies."""
    return [entry.keyword for entry in _FieldParser(fields, ()).entries if entry.field not in _LEGACY_FIELDS]


def count_undecodable_entries(fields: KeywordsByField) -> int:
    """Return the number of entries in legacy `fields` that neither decode nor repeat a readable name."""
    if not any(is_undecodable(text) for field in _LEGACY_FIELDS for text in fields.get(field, ())):
        return 0
    parser = _FieldParser(fields, ())
    return sum(
        entry.field in _LEGACY_FIELDS and is_undecodable(entry.text) and not parser.is_copy(entry)
        for entry in parser.entries
    )


def get_suggested_keywords(fields: KeywordsByField) -> set[Keyword]:
    """Return the keywords that `fields` marks as unconfirmed suggestions."""
    return set(map(_normalize_keyword, fields.get(KeywordField.SUGGESTED, ())))


def restore_unreadable_fields(fields: KeywordsByField, previous_fields: KeywordsByField) -> KeywordsByField:
    """Return `fields` with the entries that its damaged fields had in `previous_fields`.

    A damaged field then counts as unchanged, except for new entries in the part of it that could be read.
    """
    restored_fields = dict(fields)
    for field in restored_fields.pop(KeywordField.UNREADABLE, ()):
        if entries := [*previous_fields.get(field, ()), *fields.get(field, ())]:
            restored_fields[field] = list(dict.fromkeys(entries))
    return restored_fields


def rewrite_fields(
    fields: KeywordsByField,
    confirmed: Collection[Keyword],
    suggested: Collection[Keyword],
    removed: Collection[Keyword],
) -> KeywordsByField:
    """Return a copy of `fields` with the `confirmed` and `suggested` keywords in all three XMP fields.

    Keywords that are only in `removed` are deleted from every field, and so are their lossy copies. All other
    entries, such as darktable's internal keywords, are preserved in their order.
    """
    requested = sorted({*confirmed, *suggested})
    parser = _FieldParser(fields, [*requested, *removed])
    editor = _FieldEditor(parser, requested, removed)
    # Each field's entries are the keys of a dict, which keeps their order and drops duplicates.
    new_fields: dict[str, dict[str, None]] = {field: {} for field in (*fields, *XMP_FIELDS)}
    existing_pairs = set()
    for entry in parser.entries:
        if text := editor.rewrite_entry(entry):
            new_fields[entry.field][text] = None
            existing_pairs.add((entry.field, entry.keyword))
    for field in SECONDARY_XMP_FIELDS:
        for old_text in fields.get(field, ()):
            if text := editor.rewrite_secondary_text(field, old_text):
                new_fields[field][text] = None
    for keyword in requested:
        for entry in _build_xmp_entries(keyword):
            if (entry.field, entry.keyword) not in existing_pairs:
                new_fields[entry.field][entry.text] = None
    new_fields[KeywordField.SUGGESTED] = dict.fromkeys(map(make_xml_safe, sorted(suggested)))
    return {str(field): list(texts) for field, texts in new_fields.items() if texts}


def make_xml_safe(text: str) -> str:
    """Return `text` with U+FFFD in place of each character that XML cannot hold."""
    return _NON_XML_CHARACTER.sub(_REPLACEMENT_CHARACTER, text)


class _FieldParser:
    """Parses the non-blank `entries` of the imported `fields`.

    A text can be ambiguous, as "AC/DC" is in digiKam's field. The other fields and `known_keywords` show
    which keyword it stands for.
    """

    def __init__(self, fields: KeywordsByField, known_keywords: Iterable[Keyword]) -> None:
        known_keywords = list(known_keywords)
        known_names = _collect_names(known_keywords)
        self._names_by_spelling = {normalize_key(_format_digikam_path(name)): name for name in known_names}
        self.entries = [
            KeywordEntry(field, text, keyword)
            for field in (KeywordField.LIGHTROOM, *_FLAT_FIELDS)
            for text in fields.get(field, ())
            if (keyword := self.parse_path(text))
        ]
        # Later items win: the file's keywords over known ones, and "A|B" over "A/B".
        self._keywords_by_slash_path = {
            _get_slash_path_key(keyword): keyword
            for keywords in (known_keywords, [entry.keyword for entry in self.entries])
            for keyword in sorted(keywords, key=lambda keyword: _DIGIKAM_SEPARATOR not in keyword)
        }
        self.entries += [
            KeywordEntry(KeywordField.DIGIKAM, text, keyword)
            for text in fields.get(KeywordField.DIGIKAM, ())
            if (keyword := self._parse_digikam_path(text))
        ]
        self._intact_names = known_names | _collect_names(
            entry.keyword for entry in self.entries if entry.field not in _LEGACY_FIELDS
        )
        self._intact_keys = set(map(normalize_key, self._intact_names))
        self._indexes_by_field: dict[str, NameIndex] = {}

    def is_copy(self, entry: KeywordEntry) -> bool:
        """Return whether `entry` is in a legacy field, and only a lossy copy of one or more other names."""
        if entry.field not in _LEGACY_FIELDS or normalize_key(entry.keyword) in self._intact_keys:
            return False
        return self.get_name_index(entry.field).is_lossy_copy(entry.text)

    def get_name_index(self, field: str) -> NameIndex:
        """Return an index of the names that an entry of `field` may be a copy of."""
        if field not in self._indexes_by_field:
            legacy_names = {
                entry.keyword
                for entry in self.entries
                if entry.field in _LEGACY_FIELDS and entry.field != field and not has_separator(entry.text)
            }
            self._indexes_by_field[field] = NameIndex(self._intact_names | legacy_names)
        return self._indexes_by_field[field]

    def parse_path(self, text: str) -> Keyword:
        """Return the keyword that `text` spells, with the characters restored that a write replaces."""
        keyword = _normalize_keyword(text)
        if _DIVISION_SLASH not in keyword and _REPLACEMENT_CHARACTER not in keyword:
            return keyword
        return LEVEL_SEPARATOR.join(map(self._restore_name, keyword.split(LEVEL_SEPARATOR)))

    def _restore_name(self, name: str) -> str:
        """Return the known name that is written as `name`, or else `name` with ordinary slashes."""
        if _DIVISION_SLASH not in name and _REPLACEMENT_CHARACTER not in name:
            return name
        known_name = self._names_by_spelling.get(normalize_key(_format_digikam_path(name)))
        return known_name or name.replace(_DIVISION_SLASH, _DIGIKAM_SEPARATOR)

    def _parse_digikam_path(self, text: str) -> Keyword:
        """Split `text` at its slashes, except where it equals or ends in a keyword that has slashes."""
        levels = _normalize_keyword(text).split(_DIGIKAM_SEPARATOR)
        for start in range(max(0, len(levels) - _MAX_SLASHES_PER_NAME), len(levels)):
            suffix_key = _get_slash_path_key(_DIGIKAM_SEPARATOR.join(levels[start:]))
            if keyword := self._keywords_by_slash_path.get(suffix_key):
                if _DIGIKAM_SEPARATOR in keyword:
                    levels[start:] = [keyword]
                break
        return self.parse_path(LEVEL_SEPARATOR.join(levels))


class _FieldEditor:
    """Decides what remains of each entry when `requested` keywords are written and `removed` ones deleted."""

    def __init__(self, parser: _FieldParser, requested: list[Keyword], removed: Collection[Keyword]) -> None:
        self._parser = parser
        self._requested = set(requested)
        self._requested_leaves = set(map(get_leaf_name, requested))
        self._requested_leaf_keys = set(map(normalize_key, self._requested_leaves))
        managed_keys = set(map(normalize_filename_key, (*requested, *removed)))
        self._retained = self._requested | {
            entry.keyword
            for entry in parser.entries
            if not entry.is_flat and normalize_filename_key(entry.keyword) not in managed_keys
        }
        retained_name_keys = set(map(normalize_key, _collect_names(self._retained)))
        self._removed_name_keys = set(map(normalize_key, _collect_names(removed))) - retained_name_keys
        self._removed_path_keys = set(map(_get_slash_path_key, removed))
        self._removed_path_keys -= set(map(_get_slash_path_key, requested))

    def rewrite_entry(self, entry: KeywordEntry) -> str:
        """Return the new text of `entry`, or "" if it is a removed keyword or an outdated spelling."""
        key = normalize_key(entry.keyword)
        if key in self._removed_name_keys and entry.is_flat:
            return ""
        if self._parser.is_copy(entry):
            return self._remove_names(entry.field, entry.text)
        if not entry.is_flat:
            has_false_level = entry.field == KeywordField.DIGIKAM and _DIGIKAM_SEPARATOR in entry.keyword
            if has_false_level and entry.keyword in self._requested:
                return _format_digikam_path(entry.keyword)
            return entry.text if entry.keyword in self._retained else ""
        is_managed_leaf = entry.field == KeywordField.SUBJECT and key in self._requested_leaf_keys
        has_outdated_case = is_managed_leaf and entry.keyword not in self._requested_leaves
        return "" if has_outdated_case else entry.text

    def rewrite_secondary_text(self, field: KeywordField, text: str) -> str:
        """Return an entry's `text` in the secondary `field` without the removed keywords, or ""."""
        if field == KeywordField.ACDSEE_CATEGORIES:
            from tagger_app.files.metadata import acdsee  # imports lxml, which most commands do not need

            return acdsee.remove_categories(text, self._is_removed_path)
        if self._is_removed_path(text):
            return ""
        if field == KeywordField.PDF or self._parser.get_name_index(field).is_lossy_copy(text):
            return self._remove_names(field, text)
        return text

    def _remove_names(self, field: str, text: str) -> str:
        """Return the garbled or joined `text` of `field` without the copies of removed names."""
        return self._parser.get_name_index(field).remove_names(text, self._removed_name_keys.__contains__)

    def _is_removed_path(self, text: str) -> bool:
        """Return whether `text`, with "/" or "|" between its levels, stands for a removed keyword."""
        path_key = _get_slash_path_key(self._parser.parse_path(text))
        if path_key in self._removed_path_keys or normalize_key(text) in self._removed_name_keys:
            return True
        # The imported fields may have only the last level of the path.
        leaf_key = path_key.rpartition(_DIGIKAM_SEPARATOR)[2]
        return leaf_key in self._removed_path_keys and leaf_key in self._removed_name_keys


def _collect_names(keywords: Iterable[Keyword]) -> set[str]:
    """Return the texts that a flat field may hold for `keywords`: each level, and each whole path."""
    return {name for keyword in keywords for name in (keyword, *keyword.split(LEVEL_SEPARATOR))}


def _build_xmp_entries(keyword: Keyword) -> list[KeywordEntry]:
    """Return the entry that represents `keyword` in each of the three XMP fields."""
    leaf_name = get_leaf_name(keyword)
    return [
        KeywordEntry(KeywordField.SUBJECT, make_xml_safe(leaf_name), leaf_name),
        KeywordEntry(KeywordField.LIGHTROOM, make_xml_safe(keyword), keyword),
        KeywordEntry(KeywordField.DIGIKAM, _format_digikam_path(keyword), keyword),
    ]


def _normalize_keyword(text: str) -> Keyword:
    """Return `text` in Unicode NFC, with whitespace collapsed in each level and empty levels removed."""
    levels = (" ".join(level.split()) for level in unicodedata.normalize("NFC", text).split(LEVEL_SEPARATOR))
    return LEVEL_SEPARATOR.join(filter(None, levels))


def _format_digikam_path(keyword: Keyword) -> str:
    """Return `keyword` with slashes between its levels, and nowhere else."""
    path = make_xml_safe(keyword).replace(_DIGIKAM_SEPARATOR, _DIVISION_SLASH)
    return path.replace(LEVEL_SEPARATOR, _DIGIKAM_SEPARATOR)


def _get_slash_path_key(keyword: Keyword) -> str:
    """Return a case-insensitive key that does not tell levels from slashes or backslashes in names."""
    return normalize_filename_key(re.sub(r"[|\\]", _DIGIKAM_SEPARATOR, keyword))
