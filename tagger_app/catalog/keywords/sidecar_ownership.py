"""Decides whether a sidecar belongs to the image beside it, or to another that had that name before.

The evidence is, in this order: the catalog's record of exactly this sidecar, the marker that an export puts
in it, and its resemblance to the sidecar that was last at its path. Without any, the name decides.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from sqlalchemy import Connection, select

from tagger_app.catalog.expressions import SHOT_COLUMNS
from tagger_app.catalog.keywords.sidecar_records import SidecarRecord, load_records, load_records_by_mtime
from tagger_app.catalog.schema import Status, files, photos, sidecar_records
from tagger_app.catalog.sql import AnyRow, is_in
from tagger_app.files.metadata.keywords import get_leaf_name, list_xmp_keywords
from tagger_app.files.types import KeywordsByField, get_mtime_ns


def format_image_marker(image_hash: str, taken_at: float | None) -> str:
    """Return the text that ties a sidecar to an image. The capture time survives an edit of the pixels."""
    return image_hash if taken_at is None else f"{image_hash} {taken_at:.0f}"


class SidecarClassifier:
    """Classifies `records`, which were just read. `photo_ids_by_file` must have the photo of each.

    `load_thumbnail` returns the thumbnail for an image hash, or empty bytes if there is none.
    """

    def __init__(
        self,
        connection: Connection,
        records: Sequence[SidecarRecord],
        photo_ids_by_file: Mapping[int, int],
        load_thumbnail: Callable[[str], bytes],
    ) -> None:
        self._connection = connection
        self._load_thumbnail = load_thumbnail
        self._photo_ids_by_file = photo_ids_by_file
        self._rows_by_photo: dict[int, list[AnyRow]] = defaultdict(list)
        self._foreign_rows_by_photo: dict[int, list[AnyRow]] = defaultdict(list)
        self._rows_by_path: dict[str, list[AnyRow]] = defaultdict(list)
        self._rows_by_mtime: dict[int, Sequence[AnyRow]] = {}  # loaded on demand
        self._files_by_photo: dict[int, list[AnyRow]] = defaultdict(list)
        for row in load_records(connection, is_in(files.c.photo_id, photo_ids_by_file.values())):
            rows_by_photo = self._foreign_rows_by_photo if row.is_foreign else self._rows_by_photo
            rows_by_photo[row.photo_id].append(row)
        for row in load_records(connection, sidecar_records.c.path.in_([record.path for record in records])):
            self._rows_by_path[row.path].append(row)
        query = select(*files.c["id", "photo_id", "image_hash", "taken_at", "merged_keywords"])
        for row in connection.execute(query.where(is_in(files.c.photo_id, photo_ids_by_file.values()))):
            self._files_by_photo[row.photo_id].append(row)

    def classify_sidecar(self, record: SidecarRecord) -> SidecarRecord | None:
        """Return `record` with its flags set, or None if the answer depends on files that are unread.

        Reading those may reveal where an image has moved, or that two photos are one.
        """
        photo_id = self._photo_ids_by_file[record.file_id]
        # Another image's sidecar stays foreign if it is moved along with this photo.
        foreign_rows = self._foreign_rows_by_photo[photo_id]
        for row in (*self._rows_by_photo[photo_id], *self._rows_by_path[record.path], *foreign_rows):
            if row.photo_id == photo_id and _is_unchanged(row, record) and self._is_still_valid(row, record):
                return record._replace(is_foreign=row.is_foreign, is_generated=row.is_generated)
        if self._has_own_marker(record, photo_id):
            return record

        former_row = self._find_former_record(record, photo_id)
        if not (former_row or record.image_marker):
            return record
        if self._has_unread_files:
            return None
        if former_row:
            is_foreign = former_row.is_foreign or not self._is_derived_image(photo_id, former_row.photo_id)
        else:
            is_foreign = self._has_foreign_marker(record, photo_id)
        is_generated = bool(former_row and former_row.is_generated and _is_unchanged(former_row, record))
        return record._replace(is_foreign=is_foreign, is_generated=is_foreign and is_generated)

    def _is_still_valid(self, row: AnyRow, record: SidecarRecord) -> bool:
        """Return whether the classification in `row` holds for `record`, which has the same keywords."""
        if row.is_foreign:
            return not self._has_own_marker(record, row.photo_id)
        return row.image_marker == record.image_marker

    def _has_own_marker(self, record: SidecarRecord, photo_id: int) -> bool:
        """Return whether the marker names an image of the photo, or has been accepted for it before."""
        if not record.image_marker:
            return False
        image_hash = record.image_marker.partition(" ")[0]
        return any(file.image_hash == image_hash for file in self._files_by_photo[photo_id]) or any(
            row.image_marker == record.image_marker for row in self._rows_by_photo[photo_id]
        )

    def _has_foreign_marker(self, record: SidecarRecord, photo_id: int) -> bool:
        """Return whether the marker names another photo, or an unknown image with another capture time.

        Any other unknown image may be this one before an edit.
        """
        image_hash, _, marked_time = (record.image_marker or "").partition(" ")
        query = select(files.c.photo_id).filter_by(image_hash=image_hash)
        if owner_id := self._connection.scalar(query):
            return not self._is_derived_image(photo_id, owner_id)
        times = {
            f"{file.taken_at:.0f}" for file in self._files_by_photo[photo_id] if file.taken_at is not None
        }
        return bool(marked_time and times and marked_time not in times)

    def _find_former_record(self, record: SidecarRecord, photo_id: int) -> AnyRow | None:
        """Return a record which shows that this sidecar, possibly edited since, is another photo's."""
        rows_at_path = [
            row for row in self._rows_by_path[record.path] if row.is_foreign or row.photo_id != photo_id
        ]
        for row in rows_at_path:
            if _is_unchanged(row, record):
                return row
        edited_rows = (row for row in rows_at_path if self._is_edit_of(row, record, photo_id))
        return self._find_record_at_other_path(record, photo_id) or next(edited_rows, None)

    def _find_record_at_other_path(self, record: SidecarRecord, photo_id: int) -> AnyRow | None:
        """Return the record of another photo's sidecar that was renamed or linked to the path of `record`."""
        if record.mtime_ns not in self._rows_by_mtime:
            self._rows_by_mtime[record.mtime_ns] = load_records_by_mtime(self._connection, record.mtime_ns)
        rows = [
            row
            for row in self._rows_by_mtime[record.mtime_ns]
            if row.photo_id != photo_id and not row.is_foreign and _is_unchanged(row, record)
        ]
        return rows[0] if rows and all(_was_moved_or_linked(row, record.path) for row in rows) else None

    def _is_edit_of(self, row: AnyRow, record: SidecarRecord, photo_id: int) -> bool:
        """Return whether `record` is a later version of the sidecar in `row`, and not its replacement."""
        names, former_names = _collect_names(record.keywords), _collect_names(row.keywords)
        if row.image_marker != record.image_marker or not names & former_names:
            return False
        if self._is_new_photo(photo_id):
            # A sidecar that changed along with the image came with it, unless it was only saved again.
            return row.keywords == record.keywords and not self._has_present_file(row.photo_id)
        distance = len(names ^ former_names)
        return all(
            distance < len(names ^ _collect_names(own.keywords)) for own in self._rows_by_photo[photo_id]
        )

    def _is_derived_image(self, photo_id: int, owner_id: int) -> bool:
        """Return whether a new photo replaces `owner_id`: it was edited or converted, and also renamed."""
        from tagger_app.files.images.edits import is_edited_version  # imports numpy and Pillow

        if not self._is_new_photo(photo_id) or self._has_present_file(owner_id):
            return False
        query = (
            select(*SHOT_COLUMNS).join_from(files, photos).where(files.c.image_hash == photos.c.image_hash)
        )
        shot, owner_shot = (
            self._connection.execute(query.where(photos.c.id == shot_id)).first()
            for shot_id in (photo_id, owner_id)
        )
        if not (shot and owner_shot and owner_shot.signature):
            return False
        owner_thumbnail, thumbnail = (self._load_thumbnail(row.image_hash) for row in (owner_shot, shot))
        return bool(thumbnail) and is_edited_version(owner_shot, shot, owner_thumbnail, thumbnail)

    def _is_new_photo(self, photo_id: int) -> bool:
        """Return whether no keywords have been merged for the photo yet."""
        return all(file.merged_keywords is None for file in self._files_by_photo[photo_id])

    def _has_present_file(self, photo_id: int) -> bool:
        query = select(files.c.id).filter_by(photo_id=photo_id, presence=Status.OK)
        return self._connection.scalar(query) is not None

    @cached_property
    def _has_unread_files(self) -> bool:
        query = select(files.c.id).where(files.c.is_unread, files.c.presence == Status.OK).limit(1)
        return self._connection.scalar(query) is not None


def _is_unchanged(row: AnyRow, record: SidecarRecord) -> bool:
    """Return whether `record` has the keywords of `row`, and its modification time if that is known."""
    return row.keywords == record.keywords and row.mtime_ns in (None, record.mtime_ns)


def _was_moved_or_linked(row: AnyRow, path: str) -> bool:
    """Return whether the sidecar in `row` has left its path, or is the same file as `path`.

    Otherwise `path` is a copy or a lookalike, as when one program tags many photos at once.
    """
    if row.path is None:
        return True
    try:
        return get_mtime_ns(Path(row.path).stat()) != row.mtime_ns or Path(row.path).samefile(path)
    except OSError:
        return True


def _collect_names(fields: KeywordsByField) -> set[str]:
    return set(map(get_leaf_name, list_xmp_keywords(fields)))
