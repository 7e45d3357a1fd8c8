"""Converts the catalog's tags, annotations, reviews and impressions to CSV rows."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import Connection, select

from tagger_app.catalog.annotations.csv_tags import iter_tag_rows
from tagger_app.catalog.expressions import BEST_FILE_FIRST
from tagger_app.catalog.schema import annotations, files, impressions, photos, reviews
from tagger_app.catalog.sql import AnyRow
from tagger_app.files.annotation_csv import RANDOM_REVIEW_SOURCE, AnnotationRow, RowKind
from tagger_app.tag_tree import TagTree


def iter_export_rows(connection: Connection, tree: TagTree) -> Iterator[AnnotationRow]:
    """Yield the tag rows, then the rows of each photo in order of path, without those of deleted tags."""
    yield from iter_tag_rows(tree)

    paths_by_tag = {tag.id: tree.format_path(tag.id) for tag in tree}
    templates_by_photo = _build_row_templates(connection)
    rows_by_photo: dict[int, list[AnnotationRow]] = defaultdict(list)
    # A photo's impressions must follow its review, because importing a review clears them.
    for iter_rows in (_iter_annotation_rows, _iter_review_rows, _iter_impression_rows):
        for photo_id, row in iter_rows(connection, templates_by_photo, paths_by_tag):
            rows_by_photo[photo_id].append(row)
    for photo_id in sorted(rows_by_photo, key=lambda photo_id: templates_by_photo[photo_id].path):
        yield from rows_by_photo[photo_id]


def _iter_annotation_rows(
    connection: Connection, templates_by_photo: Mapping[int, AnnotationRow], paths_by_tag: Mapping[int, str]
) -> Iterator[tuple[int, AnnotationRow]]:
    """Yield the photo id and the row of each annotation, oldest first."""
    query = select(annotations).order_by(annotations.c.timestamp)
    for photo_id, tag_id, is_positive, source, timestamp in connection.execute(query):
        if tag_id in paths_by_tag:
            kind = RowKind.POSITIVE if is_positive else RowKind.NEGATIVE
            template = templates_by_photo[photo_id]
            row = template._replace(tag=paths_by_tag[tag_id], kind=kind, source=source, timestamp=timestamp)
            yield photo_id, row


def _iter_review_rows(
    connection: Connection, templates_by_photo: Mapping[int, AnnotationRow], paths_by_tag: Mapping[int, str]
) -> Iterator[tuple[int, AnnotationRow]]:
    """Yield the photo id and the row of each review, which names the newest tag that existed at its time."""
    tag_ids = [0, *sorted(paths_by_tag)]
    for photo_id, timestamp, last_tag_id, is_random_sample in connection.execute(select(reviews)):
        newest_id = tag_ids[bisect_right(tag_ids, last_tag_id) - 1]
        row = templates_by_photo[photo_id]._replace(
            kind=RowKind.REVIEWED,
            source=RANDOM_REVIEW_SOURCE if is_random_sample else "",
            timestamp=timestamp,
            newest_tag=paths_by_tag.get(newest_id, ""),
        )
        yield photo_id, row


def _iter_impression_rows(
    connection: Connection, templates_by_photo: Mapping[int, AnnotationRow], paths_by_tag: Mapping[int, str]
) -> Iterator[tuple[int, AnnotationRow]]:
    """Yield the photo id and the row of each impression."""
    for photo_id, tag_id, was_suggested in connection.execute(select(impressions)):
        if tag_id in paths_by_tag:
            kind = RowKind.SHOWN_APPLIED if was_suggested else RowKind.SHOWN_BELOW
            yield photo_id, templates_by_photo[photo_id]._replace(tag=paths_by_tag[tag_id], kind=kind)


def _build_row_templates(connection: Connection) -> dict[int, AnnotationRow]:
    """Return a row with only the identifying cells for each photo that has anything to export."""
    exported_ids = select(annotations.c.photo_id).union(
        select(reviews.c.photo_id), select(impressions.c.photo_id)
    )
    query = (
        select(
            *files.c["photo_id", "path", "content_hash", "image_hash"],
            photos.c.image_hash.label("photo_image_hash"),
            photos.c.taken_at,
        )
        .join_from(files, photos)
        .where(files.c.photo_id.in_(exported_ids))
        .order_by(*BEST_FILE_FIRST)
    )
    files_by_photo = defaultdict(list)
    for file in connection.execute(query):
        files_by_photo[file.photo_id].append(file)
    return {photo_id: _build_row_template(photo_files) for photo_id, photo_files in files_by_photo.items()}


def _build_row_template(photo_files: Sequence[AnyRow]) -> AnnotationRow:
    """Return a row with the path, hashes and capture time of one photo, given its files, best first."""
    best_file = photo_files[0]
    image_hashes = dict.fromkeys([best_file.photo_image_hash, *(file.image_hash for file in photo_files)])
    return AnnotationRow(
        path=next((file.path for file in photo_files if file.path), ""),
        tag="",
        kind=RowKind.REVIEWED,
        content_hash=best_file.content_hash or "",
        image_hashes=" ".join(filter(None, image_hashes)),
        taken_at=best_file.taken_at,
    )
