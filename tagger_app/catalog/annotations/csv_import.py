"""Applies the rows of an annotation CSV file to the catalog."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, select

from tagger_app.catalog.annotations.batch import AnnotationBatch
from tagger_app.catalog.annotations.csv_tags import TagRowImporter
from tagger_app.catalog.annotations.tree_changes import save_draft
from tagger_app.catalog.changeset import Changeset
from tagger_app.catalog.expressions import BEST_FILE_FIRST
from tagger_app.catalog.path_lookup import PathLookup
from tagger_app.catalog.schema import Status, annotations, files, photos
from tagger_app.catalog.sql import fetch_ids
from tagger_app.errors import TaggerError
from tagger_app.feedback import AnnotationSource, Impression, Review
from tagger_app.files.annotation_csv import RANDOM_REVIEW_SOURCE, RowKind, report_errors_at
from tagger_app.files.annotation_table import AnnotationTable, PhotoReference, Statement
from tagger_app.text import format_count, normalize_key

_ROWS_PER_BATCH = 20_000  # bounds the annotations that are in memory at once
_MAX_LISTED_TAGS = 10  # in a summary


class ImportSummary(NamedTuple):
    """What a CSV import applied."""

    annotation_count: int  # including reviews
    photo_count: int
    absent_photo_count: int  # exported photos that are not in the library; they are stored as missing
    removed_tag_count: int = 0  # deleted or merged
    kept_tag_paths: Sequence[str] = ()  # tags that the file deletes or merges, but that stay

    @property
    def message(self) -> str:
        """The summary in words, for the user."""
        annotations_text = format_count(self.annotation_count, "verdict")
        message = f"Imported {annotations_text} on {format_count(self.photo_count, 'photo')}."
        if self.absent_photo_count:
            absent_text = format_count(self.absent_photo_count, "photo")
            message += f" Not in the library yet: {absent_text}, to be tagged once scanned."
        if self.removed_tag_count:
            message += f" Deleted or merged, as the file says: {format_count(self.removed_tag_count, 'tag')}."
        if self.kept_tag_paths:
            listing = ", ".join(f"'{path}'" for path in self.kept_tag_paths[:_MAX_LISTED_TAGS])
            if unlisted_count := len(self.kept_tag_paths[_MAX_LISTED_TAGS:]):
                listing += f" and {unlisted_count:,} more"
            message += f" Not deleted or merged, because in use here: {listing}."
        return message


class CsvImporter:
    """Resolves the photos and tags that the rows of `table` name, and applies the rows to a changeset."""

    def __init__(self, changeset: Changeset, table: AnnotationTable) -> None:
        self._changeset = changeset
        self._table = table
        self._path_lookup = PathLookup(changeset.connection)
        self._tag_ids_by_text: dict[str, int] = {}
        self._absent_photo_count = 0

    def apply_rows(self) -> ImportSummary:
        """Apply the tag rows, then each photo's rows in order."""
        removed_tag_count, kept_tag_paths = self._import_tags()
        references_by_photo = defaultdict(list)
        for line_number, reference in self._table.iter_photos():
            with report_errors_at(self._table.path, line_number):
                references_by_photo[self._resolve_photo_id(reference)].append(reference)

        pending_rows: list[tuple[int, Statement, float | None]] = []
        for photo_id, references in references_by_photo.items():
            pending_rows += [(photo_id, *row) for row in self._table.iter_statements(references)]
            if len(pending_rows) >= _ROWS_PER_BATCH:
                self._apply_batch(pending_rows)
                pending_rows.clear()
        self._apply_batch(pending_rows)
        return ImportSummary(
            self._table.verdict_count,
            len(references_by_photo),
            self._absent_photo_count,
            removed_tag_count,
            kept_tag_paths,
        )

    def _import_tags(self) -> tuple[int, list[str]]:
        """Apply the tag rows, and resolve or create the other rows' tags.

        Returns the `removed_count` and `kept_paths` of the `TagRowImporter`.
        """
        table = self._table
        is_from_user = annotations.c.source != AnnotationSource.KEYWORD
        query = select(annotations.c.tag_id).distinct().where(is_from_user)
        protected_ids = set(fetch_ids(self._changeset.connection, query))
        importer = TagRowImporter(self._changeset.tree, table.path, protected_ids)
        importer.apply_rows(table.tag_rows_by_line)
        for text, line_number in table.first_lines_by_tag.items():
            # An export has complete paths, so its "person" is the top-level tag even if others share it.
            tag = importer.draft.find_at_path(text) if table.is_export else None
            with report_errors_at(table.path, line_number):
                self._tag_ids_by_text[text] = tag.id if tag else importer.draft.find_or_add_tag(text)
        save_draft(self._changeset, importer.draft)
        return importer.removed_count, importer.kept_paths

    def _apply_batch(self, rows: Sequence[tuple[int, Statement, float | None]]) -> None:
        """Apply `rows`, each of which is a photo id, a statement and its timestamp."""
        batch = AnnotationBatch(self._changeset, (photo_id for photo_id, _, _ in rows))
        for photo_id, (kind, tag_text, source, newest_tag), timestamp in rows:
            if kind is RowKind.REVIEWED and timestamp is None:
                batch.mark_reviewed(photo_id)
            elif kind is RowKind.REVIEWED and timestamp is not None:
                last_tag_id = self._resolve_newest_tag_id(newest_tag)
                batch.restore_review(Review(photo_id, timestamp, last_tag_id, source == RANDOM_REVIEW_SOURCE))
            elif kind in (RowKind.POSITIVE, RowKind.NEGATIVE):
                tag_id, is_positive = self._tag_ids_by_text[tag_text], kind is RowKind.POSITIVE
                batch.set_annotation(
                    photo_id, tag_id, is_positive, source or AnnotationSource.CLICK, timestamp
                )
            else:
                tag_id = self._tag_ids_by_text[tag_text]
                batch.set_impression(Impression(photo_id, tag_id, kind is RowKind.SHOWN_APPLIED))
        batch.save()

    def _resolve_newest_tag_id(self, path: str) -> int:
        """Return the id of a review's newest tag, or the highest id if no tag has this complete `path`."""
        tag = self._changeset.tree.find_at_path(path)
        return tag.id if tag else self._changeset.tree.last_id

    def _resolve_photo_id(self, row: PhotoReference) -> int:
        """Return the photo that `row` names. Raises `TaggerError` if it has no hashes and an unknown path."""
        photo_id = self._resolve_exported_photo_id(row) if row.image_hashes else self._find_by_path(row.path)
        if photo_id is None:
            raise TaggerError(f"{row.path} is not in the library. Scan its folder first")
        return photo_id

    def _resolve_exported_photo_id(self, row: PhotoReference) -> int:
        """Find a photo by image hash, or else by path. If both fail, insert it as a missing photo."""
        connection = self._changeset.connection
        image_hashes = row.image_hashes.lower().split()
        for image_hash in image_hashes:
            query = select(files.c.photo_id).filter_by(image_hash=image_hash).order_by(*BEST_FILE_FIRST)
            if photo_id := connection.scalar(query):
                return photo_id
        if photo_id := _find_multi_frame_photo(connection, row, image_hashes):
            return photo_id
        photo_id = self._find_by_path(row.path)
        if photo_id and _is_exported_photo(connection, photo_id, row):
            return photo_id
        self._absent_photo_count += 1
        return _insert_missing_photo(connection, row, image_hashes)

    def _find_by_path(self, path: str) -> int | None:
        """Return the id of the photo at `path`, which may be relative to the CSV file."""
        return self._path_lookup.find_photo_id(path, self._table.path.parent) if path else None


def _find_multi_frame_photo(
    connection: Connection, row: PhotoReference, image_hashes: Sequence[str]
) -> int | None:
    """Return the photo that `row` names by the hash of its first frame alone, as release 0.1.0 exported it.

    Different files may share that frame, so the content hash or the file name must match too.
    """
    has_same_bytes = files.c.content_hash == row.content_hash
    query = select(files.c.photo_id).order_by(has_same_bytes.desc(), *BEST_FILE_FIRST)
    query = query.where(has_same_bytes | (files.c.name == normalize_key(Path(row.path).name)))
    for image_hash in image_hashes:
        extends_hash = files.c.image_hash.between(f"{image_hash}0", f"{image_hash}g")  # by more hex digits
        if photo_id := connection.scalar(query.where(extends_hash)):
            return photo_id
    return None


def _is_exported_photo(connection: Connection, photo_id: int, row: PhotoReference) -> bool:
    """Return whether the photo has the row's content hash, or its capture time if it was edited since."""
    content_hashes = connection.scalars(select(files.c.content_hash).filter_by(photo_id=photo_id)).all()
    taken_at = connection.scalar(select(photos.c.taken_at).filter_by(id=photo_id))
    return row.content_hash in content_hashes or (row.taken_at is not None and row.taken_at == taken_at)


def _insert_missing_photo(connection: Connection, row: PhotoReference, image_hashes: Sequence[str]) -> int:
    """Insert a missing photo and return its id. A scan that finds one of `image_hashes` gives it a file."""
    name = normalize_key(Path(row.path).name)
    photo_values = {
        "status": Status.MISSING,
        "date": row.taken_at or 0,
        "name": name,
        "image_hash": image_hashes[0],
    }
    photo_id = connection.execute(photos.insert().returning(photos.c.id), photo_values).scalar_one()
    file_values = {
        "photo_id": photo_id,
        "name": name,
        "presence": Status.MISSING,
        "size": 0,
        "content_hash": row.content_hash or None,
        "mtime_ns": 0,
        "is_unread": False,
    }
    connection.execute(
        files.insert(), [file_values | {"image_hash": image_hash} for image_hash in image_hashes]
    )
    return photo_id
