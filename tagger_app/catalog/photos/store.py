"""Queries on photos: filtered listings, details, tags and counts."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, case, func, select

from tagger_app.catalog.annotations import tag_states
from tagger_app.catalog.annotations.tag_states import PhotoTag, PredictionsByTag, TagState
from tagger_app.catalog.database import Database
from tagger_app.catalog.expressions import BEST_FILE_FIRST
from tagger_app.catalog.models.registry import get_serving_model_id
from tagger_app.catalog.path_lookup import PathLookup
from tagger_app.catalog.photos.thumbnails import ThumbnailStore
from tagger_app.catalog.schema import Status, annotations, files, photos, predictions, reviews
from tagger_app.catalog.search import filters
from tagger_app.catalog.search.filters import Condition, PhotoView
from tagger_app.catalog.sql import AnyRow, fetch_ids, is_in
from tagger_app.catalog.tag_cache import TagCache
from tagger_app.catalog.tags.statistics import count_photos_by_tag
from tagger_app.errors import TaggerError
from tagger_app.text import make_printable


class Sort(StrEnum):
    """The order of a photo listing."""

    NEWEST = "newest"
    OLDEST = "oldest"
    NAME = "name"
    CONFIDENCE = "confidence"  # by the margin of the filter's first tag, or else each photo's highest margin


@dataclass(frozen=True)
class PhotoFilter:
    """Which photos to list, and in which order."""

    view: PhotoView = PhotoView.ALL
    tag_ids: tuple[int, ...] = ()  # each must be confirmed or suggested
    directory: str | None = None  # including its subdirectories
    sort: Sort = Sort.NEWEST


class Photo(NamedTuple):
    """A photo's files and metadata, for display."""

    id: int
    status: Status
    file_paths: list[str]  # best first; offline or missing files only if the photo has no better one
    error_message: str | None  # why it is unreadable
    thumbnail_path: Path | None  # None until the file has been read
    is_reviewed: bool
    date: float  # the capture time, or else the modification time: wall-clock time as if it were UTC
    width: int | None
    height: int | None
    camera: str | None
    rating: int | None
    exif: dict[str, str] | None

    @property
    def path(self) -> str:
        """The best file's path. Empty for a missing photo whose path now holds a different image."""
        return self.file_paths[0] if self.file_paths else ""


class PhotoStore:
    """Reads photos and their tags.

    `cached_counts_by_tag` holds the last result of `count_by_tag`, for completions, which cannot wait for it.
    """

    def __init__(self, database: Database, tag_cache: TagCache, thumbnails: ThumbnailStore) -> None:
        self._database = database
        self._tag_cache = tag_cache
        self._thumbnails = thumbnails
        self.cached_counts_by_tag: dict[int, int] = {}

    def list_ids(
        self,
        photo_filter: PhotoFilter = PhotoFilter(),
        *extra_conditions: Condition,
        include_missing: bool = False,
    ) -> list[int]:
        """Return the ids of the photos that satisfy `photo_filter` and `extra_conditions`, in sort order.

        Missing photos are excluded, except with `include_missing` or `PhotoView.MISSING`.
        """
        with self._database.begin_read() as connection:
            tree, model_id = self._tag_cache.load_tree(connection), get_serving_model_id(connection)
            conditions = [filters.build_view_condition(tree, model_id, photo_filter.view), *extra_conditions]
            for tag_id in photo_filter.tag_ids:
                conditions.append(filters.build_tag_condition(tree, model_id, tag_id))
            if photo_filter.directory:
                conditions.append(filters.build_directory_condition(photo_filter.directory))
            query = select(photos.c.id).where(filters.combine_conditions(*conditions))
            if photo_filter.view is not PhotoView.MISSING and not include_missing:
                query = query.where(photos.c.status != Status.MISSING)
            return fetch_ids(connection, query.order_by(*_build_sort_order(photo_filter, model_id)))

    def get_photos(self, photo_ids: Collection[int]) -> dict[int, Photo]:
        """Return photos by id, omitting those that are no longer in the library."""
        file_query = (
            select(*files.c["photo_id", "path", "presence", "error_message"])
            .where(is_in(files.c.photo_id, photo_ids), files.c.path.is_not(None))
            .order_by(*BEST_FILE_FIRST)
        )
        photo_query = select(
            *photos.c["id", "status", "image_hash"],
            select(reviews).filter_by(photo_id=photos.c.id).exists(),
            *photos.c["date", "width", "height", "camera", "rating", "exif"],
        ).where(is_in(photos.c.id, photo_ids))
        files_by_photo = defaultdict(list)
        with self._database.begin_read() as connection:
            for file in connection.execute(file_query):
                files_by_photo[file[0]].append(file)
            rows = connection.execute(photo_query).all()
        return {row[0]: self._build_photo(row, files_by_photo[row[0]]) for row in rows}

    def get_paths(self, photo_ids: Collection[int]) -> dict[int, str]:
        """Return the path of each photo's best file, or "" if it has none. Much faster than `get_photos`."""
        best_path = (
            select(files.c.path)
            .where(files.c.photo_id == photos.c.id, files.c.path.is_not(None))
            .order_by(*BEST_FILE_FIRST)
            .limit(1)
            .scalar_subquery()
        )
        query = select(photos.c.id, best_path).where(is_in(photos.c.id, photo_ids))
        with self._database.begin_read() as connection:
            return {photo_id: path or "" for photo_id, path in connection.execute(query)}

    def find_files(self, paths: Sequence[str | Path], *base_directories: Path) -> list[AnyRow | None]:
        """Return the result of `PathLookup.find_file` for each of `paths`."""
        with self._database.begin_read() as connection:
            path_lookup = PathLookup(connection)
            return [path_lookup.find_file(path, *base_directories) for path in paths]

    def get_id_by_path(self, path: Path) -> int:
        """Return the id of the photo at `path`. Raises `TaggerError` if it is not in the library."""
        return self.get_ids_by_paths([path])[0]

    def get_ids_by_paths(self, paths: Sequence[Path]) -> list[int]:
        """Return the photo id for each path. Raises `TaggerError` if one is not in the library."""
        photo_ids = []
        with self._database.begin_read() as connection:
            path_lookup = PathLookup(connection)
            for path in paths:
                photo_id = path_lookup.find_photo_id(path)
                if photo_id is None:
                    printable_path = make_printable(str(path))
                    raise TaggerError(f"{printable_path} is not in the library. Scan its folder first.")
                photo_ids.append(photo_id)
        return photo_ids

    def get_photo_tags(self, photo_ids: Collection[int]) -> dict[int, list[PhotoTag]]:
        """Return each photo's annotated tags, suggestions and near misses, best first."""
        with self._database.begin_read() as connection:
            tree = self._tag_cache.load_tree(connection)
            annotations_by_photo = tag_states.load_annotations(connection, photo_ids)
            predictions_by_photo = tag_states.load_predictions(connection, photo_ids)
        return {
            photo_id: tag_states.list_visible_tags(
                tree, annotations_by_photo[photo_id], predictions_by_photo[photo_id]
            )
            for photo_id in photo_ids
        }

    def get_tag_summaries(self, photo_ids: Collection[int]) -> dict[int, list[tuple[int, TagState]]]:
        """Return the (tag id, state) of each photo's most specific confirmed or suggested tags."""
        with self._database.begin_read() as connection:
            return tag_states.load_tag_summaries(connection, self._tag_cache.load_tree(connection), photo_ids)

    def get_requested_tags(
        self,
        photo_ids: Collection[int],
        tag_ids: Sequence[int],
        extra_predictions_by_photo: Mapping[int, PredictionsByTag],
    ) -> dict[int, list[PhotoTag]]:
        """Return the state and score of exactly `tag_ids` on each photo.

        `extra_predictions_by_photo` supplies the predictions that score too low to be stored.
        """
        with self._database.begin_read() as connection:
            tree = self._tag_cache.load_tree(connection)
            annotations_by_photo = tag_states.load_annotations(connection, photo_ids)
            predictions_by_photo = tag_states.load_predictions(connection, photo_ids)
        tags_by_photo = {}
        for photo_id in photo_ids:
            all_predictions = {
                **extra_predictions_by_photo.get(photo_id, {}),
                **predictions_by_photo[photo_id],
            }
            tags_by_photo[photo_id] = tag_states.build_photo_tags(
                tree, annotations_by_photo[photo_id], all_predictions, tag_ids
            )
        return tags_by_photo

    def count_by_tag(self) -> dict[int, int]:
        """Count the photos on which each tag is confirmed or suggested, omitting tags that have none."""
        with self._database.begin_read() as connection:
            tree, model_id = self._tag_cache.load_tree(connection), get_serving_model_id(connection)
            counts_by_tag = count_photos_by_tag(connection, tree, model_id)
        self.cached_counts_by_tag = counts_by_tag
        return counts_by_tag

    def count_by_view(self) -> dict[PhotoView, int]:
        """Count the photos in each view. Missing photos count only in `PhotoView.MISSING`."""
        counts_by_view = {}
        with self._database.begin_read() as connection:
            tree, model_id = self._tag_cache.load_tree(connection), get_serving_model_id(connection)
            for view in PhotoView:
                query = select(func.count()).select_from(photos)
                query = query.where(filters.build_view_condition(tree, model_id, view))
                if view is not PhotoView.MISSING:
                    query = query.where(photos.c.status != Status.MISSING)
                counts_by_view[view] = connection.execute(query).scalar_one()
        return counts_by_view

    def _build_photo(self, photo_row: AnyRow, file_rows: Sequence[AnyRow]) -> Photo:
        """Build a `Photo` from the rows that `get_photos` selects. `file_rows` has the best file first."""
        photo_id, status, image_hash, is_reviewed, *metadata = photo_row
        file_paths = [file.path for file in file_rows if file.presence == file_rows[0].presence]
        error_message = file_rows[0].error_message if status == Status.UNREADABLE else None
        thumbnail_path = self._thumbnails.get_path(image_hash) if image_hash else None
        return Photo(
            photo_id, Status(status), file_paths, error_message, thumbnail_path, is_reviewed, *metadata
        )


def _build_sort_order(photo_filter: PhotoFilter, model_id: int) -> tuple[ColumnElement[Any], ...]:
    """Build the ORDER BY expressions for `photo_filter.sort`. The photo id breaks ties."""
    match photo_filter.sort:
        case Sort.NEWEST:
            return photos.c.date.desc(), photos.c.id.desc()
        case Sort.OLDEST:
            return photos.c.date, photos.c.id
        case Sort.NAME:
            return photos.c.name, photos.c.id
    max_margin = select(func.max(predictions.c.margin)).filter_by(model_id=model_id, photo_id=photos.c.id)
    if not photo_filter.tag_ids:
        return max_margin.scalar_subquery().desc(), photos.c.id
    tag_id = photo_filter.tag_ids[0]
    is_confirmed = (
        select(annotations).filter_by(photo_id=photos.c.id, tag_id=tag_id, is_positive=True).exists()
    )
    confirmed_first = case((is_confirmed, 0), else_=1)
    return confirmed_first, max_margin.filter_by(tag_id=tag_id).scalar_subquery().desc(), photos.c.id
