"""Loads and saves the keyword state of photos and their files, the base of the three-way merge."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from sqlalchemy import Connection, bindparam, select

from tagger_app.catalog.keywords.resolver import KeywordAlias
from tagger_app.catalog.schema import Status, files, photo_keywords, photos
from tagger_app.catalog.sql import AnyRow, fetch_ids, is_in
from tagger_app.files.metadata.keyword_merge import KeywordMatcher, KeywordsByKey, MergeState, index_keywords
from tagger_app.files.metadata.keywords import parse_entries, rewrite_fields
from tagger_app.files.types import Keyword, KeywordsByField
from tagger_app.tag_tree import TagTree
from tagger_app.text import normalize_filename_key

type AliasesByKey = dict[str, KeywordAlias]  # by the case-insensitive key of the alias's keyword


@dataclass
class KeywordState:
    """The keywords of a file with its sidecars, or of a whole photo, at the last import or export.

    A file's tombstones were removed from that file. A photo's were removed in Tagger, and so from all files.
    """

    aliases_by_key: AliasesByKey = field(default_factory=dict)  # imported, or exported as confirmed
    suggested: KeywordsByKey = field(default_factory=dict)
    tombstones: KeywordsByKey = field(default_factory=dict)
    # The tags that the file supplied itself, as opposed to those that an export gave it. They outlast a
    # removal in Tagger, which can be undone. Empty for a photo.
    own_tag_ids: set[int] = field(default_factory=set)
    # The keywords that an export removed from the file's sidecars only, and that may still be embedded in it.
    overridden_aliases: list[KeywordAlias] = field(default_factory=list)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Create a state from the result of `to_json`. An absent key counts as an empty list."""
        return cls(
            index_aliases(map(KeywordAlias._make, values.get("synced", ()))),
            index_keywords(values.get("suggested", ())),
            index_keywords(values.get("tombstones", ())),
            set(values.get("own_tag_ids", ())),
            list(map(KeywordAlias._make, values.get("overridden", ()))),
        )

    def to_json(self) -> dict[str, list[Any]]:
        """Return the value of `files.keyword_state`. Its first three keys are `photo_keywords` columns."""
        return {
            "synced": list(self.aliases_by_key.values()),
            "suggested": list(self.suggested.values()),
            "tombstones": list(self.tombstones.values()),
            "own_tag_ids": sorted(self.own_tag_ids),
            "overridden": self.overridden_aliases,
        }

    @property
    def merge_state(self) -> MergeState:
        """The keywords without their tags."""
        synced = {key: alias.keyword for key, alias in self.aliases_by_key.items()}
        return MergeState(synced, self.suggested, self.tombstones)

    @property
    def tag_ids(self) -> set[int]:
        """The tags of the aliases, which may since have been merged or deleted."""
        return {alias.tag_id for alias in self.aliases_by_key.values()}


class FileKeywords(NamedTuple):
    """The keyword state of one file, present or not."""

    state: KeywordState
    is_missing: bool
    merged_fields: list[KeywordsByField]  # of the file and of each sidecar, at the last merge


class PhotoKeywords(NamedTuple):
    """The keyword state of a photo, and of each of its files that has been decoded."""

    state: KeywordState
    files_by_id: dict[int, FileKeywords]


def index_aliases(aliases: Iterable[KeywordAlias]) -> AliasesByKey:
    """Return `aliases` by the case-insensitive keys of their keywords."""
    return {normalize_filename_key(alias.keyword): alias for alias in aliases}


def get_successor_ids(tree: TagTree, tag_ids: Iterable[int]) -> set[int]:
    """Replace each merged tag by the tag that it was merged into, and omit deleted tags."""
    return set(filter(None, map(tree.get_successor_id, tag_ids)))


def load_photo_keywords(connection: Connection, photo_ids: Collection[int]) -> dict[int, PhotoKeywords]:
    """Return the state of each of `photo_ids`. It is empty for a photo that has had no keywords."""
    keywords_by_photo = {photo_id: PhotoKeywords(KeywordState(), {}) for photo_id in photo_ids}
    query = select(photo_keywords).where(is_in(photo_keywords.c.photo_id, photo_ids))
    for row in connection.execute(query):
        values = {"synced": row.synced, "suggested": row.suggested, "tombstones": row.tombstones}
        keywords_by_photo[row.photo_id] = PhotoKeywords(KeywordState.from_json(values), {})

    file_query = select(
        *files.c["id", "photo_id", "presence", "keyword_state", "merged_keywords", "merged_sidecars"]
    ).where(is_in(files.c.photo_id, photo_ids), files.c.image_hash.is_not(None))
    released_rows_by_photo = defaultdict(list)
    for row in connection.execute(file_query):
        state = KeywordState.from_json(row.keyword_state or {})
        file = FileKeywords(state, row.presence == Status.MISSING, _list_merged_fields(row))
        keywords_by_photo[row.photo_id].files_by_id[row.id] = file
        if row.keyword_state is None and file.merged_fields:
            released_rows_by_photo[row.photo_id].append(row)
    for photo_id, released_rows in released_rows_by_photo.items():
        _distribute_photo_state(keywords_by_photo[photo_id], released_rows)
    return keywords_by_photo


def save_photo_keywords(connection: Connection, keywords_by_photo: Mapping[int, PhotoKeywords]) -> None:
    """Store the states of these photos and their files. A photo that has been deleted is skipped."""
    connection.execute(photo_keywords.delete().where(is_in(photo_keywords.c.photo_id, keywords_by_photo)))
    photo_rows, file_updates = [], []
    for photo_id in fetch_ids(connection, select(photos.c.id).where(is_in(photos.c.id, keywords_by_photo))):
        state, files_by_id = keywords_by_photo[photo_id]
        if any(_has_keywords(other) for other in (state, *(file.state for file in files_by_id.values()))):
            photo_rows.append(state.to_json() | {"photo_id": photo_id})
        file_updates += [
            {"file_id": file_id, "keyword_state": file.state.to_json()}
            for file_id, file in files_by_id.items()
        ]
    if photo_rows:
        connection.execute(photo_keywords.insert(), photo_rows)
    update_file_rows(connection, file_updates)


def remove_from_merge_base(connection: Connection, file_id: int, keywords: Collection[Keyword]) -> None:
    """Remove `keywords` from a file's merged fields, so that they count as new if it still has them."""

    def remove_keywords(fields: KeywordsByField) -> KeywordsByField:
        return rewrite_fields(fields, confirmed=(), suggested=(), removed=keywords)

    query = select(files.c.merged_keywords, files.c.merged_sidecars).where(files.c.id == file_id)
    embedded_fields, fields_by_sidecar = connection.execute(query).one()
    values = {
        "merged_keywords": embedded_fields and remove_keywords(embedded_fields),
        "merged_sidecars": {
            kind: remove_keywords(fields) for kind, fields in (fields_by_sidecar or {}).items()
        },
    }
    update_file_rows(connection, [values | {"file_id": file_id}])


def update_file_rows(connection: Connection, updates: list[dict[str, Any]]) -> None:
    """Update `files` rows. Each dict has a `file_id` and the column values to set."""
    if updates:
        connection.execute(files.update().where(files.c.id == bindparam("file_id")), updates)


def _has_keywords(state: KeywordState) -> bool:
    return bool(state.aliases_by_key or state.suggested or state.tombstones)


def _list_merged_fields(file: AnyRow) -> list[KeywordsByField]:
    """Return the fields of a `files` row and of its sidecars at the last merge; none before the first."""
    all_fields = (file.merged_keywords, *(file.merged_sidecars or {}).values())
    return [fields for fields in all_fields if fields is not None]


def _distribute_photo_state(photo: PhotoKeywords, released_rows: list[AnyRow]) -> None:
    """Fill in the states of files from release 0.1.0, which stored keywords only for the whole photo.

    Each file gets the keywords that its fields had. A photo's only file gets all, since it may have lost
    the sidecar that supplied them.
    """
    keywords = photo.state.merge_state.synced
    matcher = KeywordMatcher(keywords.values())

    def find_keys(all_fields: Iterable[KeywordsByField]) -> set[str]:
        entries = (entry for fields in all_fields for entry in parse_entries(fields, keywords.values()))
        return set(matcher.find_keywords(entries))

    embedded_keys = {row.id: find_keys([row.merged_keywords or {}]) for row in released_rows}
    sidecar_keys = {row.id: find_keys((row.merged_sidecars or {}).values()) for row in released_rows}
    # That release exported a keyword that one copy had embedded to the sidecars of all copies.
    exported_keys = {key for row in released_rows for key in embedded_keys[row.id] & sidecar_keys[row.id]}
    for row in released_rows:
        keys = embedded_keys[row.id] | (sidecar_keys[row.id] - exported_keys)
        state = photo.files_by_id[row.id].state
        state.aliases_by_key = {
            key: alias
            for key, alias in photo.state.aliases_by_key.items()
            if key in keys or len(released_rows) == 1
        }
        state.suggested = dict(photo.state.suggested)
        state.tombstones = dict(photo.state.tombstones)
        state.own_tag_ids = state.tag_ids
