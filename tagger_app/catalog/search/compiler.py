"""Compiles a parsed query to an SQL condition on the `photos` table."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import date
from itertools import batched
from pathlib import Path

from sqlalchemy import Integer, and_, func, or_, select, true

from tagger_app.catalog.database import Change, Database
from tagger_app.catalog.expressions import MISSING_PHOTO_IDS, is_under_directory
from tagger_app.catalog.models.registry import get_serving_model_id
from tagger_app.catalog.path_lookup import is_same_path
from tagger_app.catalog.schema import Status, annotations, files, photos, predictions
from tagger_app.catalog.search import filters
from tagger_app.catalog.search.filters import Condition, PhotoView, materialize_condition
from tagger_app.catalog.sql import fetch_ids, is_in
from tagger_app.paths import expand_path
from tagger_app.query import fields
from tagger_app.query.nodes import And, FieldTerm, Not, QueryError, QueryNode
from tagger_app.tag_tree import TagTree
from tagger_app.text import make_printable, normalize_key

_SECONDS_PER_DAY = 86_400
# SQLite limits the size and depth of an expression. Beyond these, a part is run as a separate statement.
_MAX_DIRECTORIES_PER_STATEMENT = 100
_MAX_CONDITION_DEPTH = 8


class QueryCompiler:
    """Builds the SQL for queries, and looks up the directories, cameras and files that they name."""

    def __init__(self, database: Database, list_directories: Callable[[], list[str]]) -> None:
        """`list_directories` returns the sorted paths of the roots and of all directories with photos."""
        self._database = database
        self._load_directories = list_directories
        self._cached_lists: dict[str, list[str]] = {}  # loading one of these scans the whole library
        database.listeners.append(self._on_database_changed)

    def compile_condition(
        self, query: QueryNode, tree: TagTree, photo_ids_by_ranking_term: Mapping[FieldTerm, Collection[int]]
    ) -> Condition:
        """Return the condition that matches the photos of `query`.

        SQL cannot evaluate `about:` and `like:` terms, so `photo_ids_by_ranking_term` has their matches.
        Raises `QueryError` if a `folder:` term names no directory.
        """
        with self._database.begin_read() as connection:
            model_id = get_serving_model_id(connection)

        def compile_node(node: QueryNode, depth: int) -> Condition:
            if isinstance(node, fields.AboutTerm | fields.LikeTerm):
                return is_in(photos.c.id, photo_ids_by_ranking_term[node])
            if isinstance(node, FieldTerm):
                return self._compile_term(node, tree, model_id)
            if depth == _MAX_CONDITION_DEPTH:
                subquery = select(photos.c.id).where(compile_node(node, depth=0))
                with self._database.begin_read() as connection:
                    return is_in(photos.c.id, fetch_ids(connection, subquery))
            if isinstance(node, Not):
                return ~compile_node(node.operand, depth + 1)
            conditions = [compile_node(operand, depth + 1) for operand in node.operands]
            return and_(true(), *conditions) if isinstance(node, And) else or_(*conditions)

        return compile_node(query, depth=0)

    def list_field_values(self, field_name: str) -> list[str]:
        """Return the sorted values that the query field `field_name` has in the library, for completion."""
        match field_name:
            case "folder":
                names = {make_printable(path.rpartition(os.sep)[2]) for path in self.list_directories()}
                return sorted(names - {""})
            case "camera":
                return self.list_cameras()
        return []

    def list_cameras(self) -> list[str]:
        """Return the sorted, distinct camera names of all photos."""
        return self._get_cached_list("cameras", self._load_cameras)

    def list_directories(self) -> list[str]:
        """Return the sorted paths of the roots and of their subdirectories that have photos at any depth."""
        return self._get_cached_list("directories", self._load_directories)

    def resolve_directories(self, term: fields.FolderTerm) -> list[str]:
        """Return the paths of the directories to which a `folder:` term refers.

        A value that is absolute, or starts with `~`, `.` or `..`, is a path. Any other value matches the
        directories whose path ends in it or, if there are none, those whose name contains it. Raises
        `QueryError` if it matches neither.
        """
        text = term.name_or_path.replace(os.sep, "/")
        if term.is_path:
            return self._find_stored_paths(expand_path(text))
        name_key = normalize_key(text).strip("/")
        keys_by_path = {path: normalize_key(path).replace(os.sep, "/") for path in self.list_directories()}
        matches = [path for path, key in keys_by_path.items() if key.endswith(f"/{name_key}")]
        if not matches:
            matches = [path for path, key in keys_by_path.items() if name_key in key.rpartition("/")[2]]
        if not matches:
            raise QueryError("No folder in the library has this name.", term.span)
        return matches

    def find_photos_by_filename(self, filename: str) -> list[int]:
        """Return the ids of the photos that have a file named `filename`, ignoring case and missing files."""
        statement = select(files.c.photo_id).distinct().filter_by(name=normalize_key(filename))
        with self._database.begin_read() as connection:
            return fetch_ids(connection, statement.where(files.c.presence != Status.MISSING))

    def exclude_missing_photos(self, photo_ids: Iterable[int]) -> list[int]:
        """Return those of `photo_ids` that exist and are not missing, in no particular order."""
        statement = select(photos.c.id).where(
            is_in(photos.c.id, photo_ids), photos.c.status != Status.MISSING
        )
        with self._database.begin_read() as connection:
            return fetch_ids(connection, statement)

    def _compile_term(self, term: FieldTerm, tree: TagTree, model_id: int) -> Condition:
        """Return the condition for one term. It is never NULL, so its negation matches all other photos."""
        match term:
            case fields.TagTerm():
                return _compile_tag_term(term, tree, model_id)
            case fields.FolderTerm():
                return self._compile_directories(self.resolve_directories(term))
            case fields.DateTerm(first_day, last_day):
                start_time = _convert_to_unix_time(first_day)
                end_time = _convert_to_unix_time(last_day) + _SECONDS_PER_DAY
                return (photos.c.date >= start_time) & (photos.c.date < end_time)
            case fields.RatingTerm(min_rating, max_rating):
                rating = func.coalesce(photos.c.rating, 0)
                return materialize_condition(rating.between(min_rating, max_rating))
            case fields.CameraTerm(words):
                return materialize_condition(photos.c.camera.in_(self._find_cameras(words)))
            case fields.StateTerm(state):
                return _compile_state(state, tree, model_id)
        raise TypeError(f"no SQL is defined for term {term!r}")

    def _compile_directories(self, directories: list[str]) -> Condition:
        """Match the photos that have a file in any of `directories` or their subdirectories."""
        # A missing file counts only if its photo has no other file, so that `state:missing` can be narrowed.
        file_photo_ids = select(files.c.photo_id).where(
            (files.c.presence != Status.MISSING) | files.c.photo_id.in_(MISSING_PHOTO_IDS)
        )
        if len(directories) == 1:
            return photos.c.id.in_(file_photo_ids.where(is_under_directory(directories[0])))
        photo_ids: list[int] = []
        with self._database.begin_read() as connection:
            for batch in batched(directories, _MAX_DIRECTORIES_PER_STATEMENT, strict=False):
                photo_ids += fetch_ids(connection, file_photo_ids.where(or_(*map(is_under_directory, batch))))
        return is_in(photos.c.id, photo_ids)

    def _find_stored_paths(self, directory: Path) -> list[str]:
        """Return the paths under which the catalog stores `directory`, or else its absolute path.

        Files are stored under the path that was scanned, which may differ by a symlink or in letter case.
        """
        absolute_path = os.path.abspath(directory)  # noqa: PTH100 (must not resolve symlinks)
        real_path = os.path.realpath(directory)
        # Try index lookups first, because listing all directories is slow.
        with self._database.begin_read() as connection:
            for path in (absolute_path, real_path):
                if connection.scalar(select(files.c.id).where(is_under_directory(path)).limit(1)):
                    return [path]
        name_key = normalize_key(Path(real_path).name)
        equivalent_paths = [
            path
            for path in self.list_directories()
            if normalize_key(Path(path).name) == name_key and is_same_path(path, directory)
        ]
        return equivalent_paths or [absolute_path]

    def _find_cameras(self, words: str) -> list[str]:
        """Return the camera names that contain each of the space-separated `words`, ignoring case."""
        word_keys = normalize_key(words).split()
        return [name for name in self.list_cameras() if all(key in normalize_key(name) for key in word_keys)]

    def _load_cameras(self) -> list[str]:
        """Read the sorted, distinct camera names from the database."""
        statement = select(photos.c.camera).distinct().where(photos.c.camera.is_not(None))
        with self._database.begin_read() as connection:
            return sorted(connection.scalars(statement))

    def _get_cached_list(self, cache_key: str, load_list: Callable[[], list[str]]) -> list[str]:
        """Return the cached result of `load_list`, reloading it after any process has changed the photos."""
        self._database.poll_external_changes()
        cached_lists = self._cached_lists  # an invalidation during the load must discard its result
        if cache_key not in cached_lists:
            cached_lists[cache_key] = load_list()
        return cached_lists[cache_key]

    def _on_database_changed(self, change: Change) -> None:
        """Invalidate the cached lists if `change` concerns photos."""
        if change & Change.PHOTOS:
            self._cached_lists = {}  # not `clear()`: another thread may still be filling the old dictionary


def _convert_to_unix_time(day: date) -> int:
    """Return the Unix time, in seconds, of midnight UTC at the start of `day`."""
    return (day - date(1970, 1, 1)).days * _SECONDS_PER_DAY


def _compile_tag_term(term: fields.TagTerm, tree: TagTree, model_id: int) -> Condition:
    """Return the condition for a `tag:`, `confirmed:`, `suggested:` or `rejected:` term."""
    is_applied = filters.build_tag_condition(tree, model_id, term.tag_id)
    is_confirmed = photos.c.id.in_(filters.select_annotated_photos(tree, term.tag_id, is_positive=True))
    is_rejected = photos.c.id.in_(filters.select_annotated_photos(tree, term.tag_id, is_positive=False))
    conditions_by_field = {
        "tag": is_applied,
        "confirmed": is_confirmed,
        "suggested": is_applied & ~is_confirmed,
        "rejected": is_rejected,
    }
    return conditions_by_field[term.field_name]


def _compile_state(state: str, tree: TagTree, model_id: int) -> Condition:
    """Return the condition for a value of the `state:` field."""
    match state:
        case "confirmed" | "rejected":
            annotated_ids = select(annotations.c.photo_id).where(
                is_in(annotations.c.tag_id, (tag.id for tag in tree))  # excludes deleted tags
            )
            return photos.c.id.in_(annotated_ids.filter_by(is_positive=state == "confirmed"))
        case "suggested":
            return _build_pending_suggestion_condition(tree, model_id)
        case Status.OK:
            # With `status = 'ok'`, SQLite would choose the status index, which matches nearly every photo.
            return photos.c.status.not_in(set(Status) - {Status.OK})
    return filters.build_view_condition(tree, model_id, PhotoView(state))


def _build_pending_suggestion_condition(tree: TagTree, model_id: int) -> Condition:
    """Match the photos that have a suggestion which no annotation confirms or rejects.

    A positive annotation confirms its tag and the ancestors; a negative one rejects its tag and the
    descendants. To test this with one IN, each combination is packed into a single integer:
    `(annotated tag id * radix + suggested tag id) * 2 + is_positive`.
    """
    radix = tree.last_id + 1
    # (ancestor id, descendant id), including each tag paired with itself.
    related_pairs = [(ancestor_id, tag.id) for tag in tree for ancestor_id in tree.get_path_ids(tag.id)]
    confirming_keys = [(descendant * radix + ancestor) * 2 + 1 for ancestor, descendant in related_pairs]
    rejecting_keys = [(ancestor * radix + descendant) * 2 for ancestor, descendant in related_pairs]
    key = (annotations.c.tag_id * radix + predictions.c.tag_id) * 2 + annotations.c.is_positive.cast(Integer)
    deciding_annotations = (
        select(annotations)
        .filter_by(photo_id=predictions.c.photo_id)
        .where(is_in(key, confirming_keys + rejecting_keys))
    )
    # With `+ 0`, SQLite scans a photo's few predictions instead of looking up every tag in the index.
    is_assignable_tag = is_in(predictions.c.tag_id + 0, (tag.id for tag in tree if not tag.is_heading))
    return (
        select(predictions)
        .filter_by(model_id=model_id, photo_id=photos.c.id)
        .where(predictions.c.margin > 0, is_assignable_tag, ~deciding_annotations.exists())
        .exists()
    )
