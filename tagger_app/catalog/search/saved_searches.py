"""Stores queries under a name, and keeps their tag references valid across renames, moves and merges."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tagger_app.catalog.database import Change, Database
from tagger_app.catalog.sql import get_state, set_state
from tagger_app.catalog.tag_cache import TagCache
from tagger_app.errors import TaggerError
from tagger_app.query.fields import TagTerm
from tagger_app.query.nodes import QueryNode, iter_terms
from tagger_app.query.quoting import quote_value
from tagger_app.tag_tree import TagTree
from tagger_app.text import make_printable, normalize_key, normalize_whitespace

STATE_KEY = "saved_searches"  # in the `state` table
MAX_NAME_LENGTH = 200

# The stored JSON object of one search, with the keys "name", "query" and "tags" (a list of `_TagReference`).
type _Record = dict[str, Any]
type _RecordsByKey = dict[str, _Record]  # by normalized name


class SavedSearch(NamedTuple):
    """A named query."""

    name: str
    query: str


class _TagReference(NamedTuple):
    """A tag term in a saved query. It is stored as a JSON array, so the order of the fields is fixed."""

    start: int  # the term's character indices in the query
    end: int
    field_name: str
    typed_name: str
    tag_id: int


class SavedSearchStore:
    """The saved searches of a catalog. Names ignore case; an unknown or taken name raises `TaggerError`."""

    def __init__(self, database: Database, tag_cache: TagCache) -> None:
        self._database = database
        self._tag_cache = tag_cache

    def list_searches(self) -> list[SavedSearch]:
        """Return all saved searches in order of name, with the current tag names in their queries."""
        with self._database.begin_read() as connection:
            tree = self._tag_cache.load_tree(connection)
            records: _RecordsByKey = get_state(connection, STATE_KEY, {})
        return [
            SavedSearch(record["name"], _build_current_query(record, tree))
            for _, record in sorted(records.items())
        ]

    def get_query(self, name: str) -> str:
        """Return the query that is saved as `name`, with the current tag names."""
        for search in self.list_searches():
            if _normalize_name(search.name) == _normalize_name(name):
                return search.query
        raise _create_unknown_name_error(name)

    def save_search(self, name: str, query: str, parsed_query: QueryNode, *, replace: bool = False) -> None:
        """Save `query` as `name`, with the tag ids in `parsed_query`. `replace` allows overwriting."""
        tag_references = [
            _TagReference(term.span.start, term.span.end, term.field_name, term.typed_name, term.tag_id)
            for term, _ in iter_terms(parsed_query)
            if isinstance(term, TagTerm)
        ]
        with self._edit_records() as records:
            if replace:
                records.pop(_normalize_name(name), None)
            _insert_record(records, name, {"query": query, "tags": tag_references})

    def rename_search(self, name: str, new_name: str) -> None:
        with self._edit_records() as records:
            _insert_record(records, new_name, _pop_record(records, name))

    def delete_search(self, name: str) -> None:
        with self._edit_records() as records:
            _pop_record(records, name)

    @contextmanager
    def _edit_records(self) -> Iterator[_RecordsByKey]:
        """Yield the stored records in a write transaction, and store them again when the block ends."""
        with self._database.begin_write(Change.SEARCHES) as connection:
            records = get_state(connection, STATE_KEY, {})
            yield records
            set_state(connection, STATE_KEY, records)


def _normalize_name(name: str) -> str:
    """Return the case-insensitive key under which the search `name` is stored."""
    return normalize_key(make_printable(name))


def _create_unknown_name_error(name: str) -> TaggerError:
    return TaggerError(f"There is no saved search “{normalize_whitespace(make_printable(name))}”.")


def _pop_record(records: _RecordsByKey, name: str) -> _Record:
    """Remove and return the record of the search `name`. Raises `TaggerError` if there is none."""
    key = _normalize_name(name)
    if key not in records:
        raise _create_unknown_name_error(name)
    return records.pop(key)


def _insert_record(records: _RecordsByKey, name: str, record: _Record) -> None:
    """Add `record` under `name`. Raises `TaggerError` if the name is blank, too long or in use."""
    name = normalize_whitespace(make_printable(name))
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise TaggerError(f"A saved search needs a name of at most {MAX_NAME_LENGTH} characters.")
    key = _normalize_name(name)
    if key in records:
        raise TaggerError(
            f"There already is a saved search “{name}”. Choose another name, or delete that one."
        )
    records[key] = record | {"name": name}


def _build_current_query(record: _Record, tree: TagTree) -> str:
    """Return the record's query, rewriting each tag term whose name no longer resolves to its tag in `tree`.

    A deleted tag keeps its name but gets an explicit field, so that the query fails with an error. As a bare
    word, the name would silently become a semantic search.
    """
    query: str = record["query"]
    # Go from right to left, so that a replacement does not shift the remaining indices.
    for reference in map(_TagReference._make, reversed(record["tags"])):
        current_tag_id = tree.get_successor_id(reference.tag_id)
        if [tag.id for tag in tree.find_tags(reference.typed_name)] == [current_tag_id]:
            continue
        name = tree.format_shortest_name(current_tag_id) if current_tag_id else reference.typed_name
        query = (
            f"{query[: reference.start]}{reference.field_name}:{quote_value(name)}{query[reference.end :]}"
        )
    return query
