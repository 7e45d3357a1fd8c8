"""The content of an annotation CSV file, in a form that takes about 50 bytes a row."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from tagger_app.files.annotation_csv import (
    MAX_CSV_BYTES,
    MAX_CSV_ROWS,
    TAG_ROW_KINDS,
    VERDICT_ROW_KINDS,
    AnnotationRow,
    RowKind,
    create_limit_error,
    iter_rows,
)

MAX_CSV_PHOTOS = 300_000
MAX_CSV_TAGS = 200_000  # twice a catalog's limit, because an export also names deleted tags and former paths


class PhotoReference(NamedTuple):
    """The cells of an `AnnotationRow` that identify its photo."""

    path: str
    content_hash: str
    image_hashes: str
    taken_at: float | None


class Statement(NamedTuple):
    """The cells of an `AnnotationRow` that many rows have in common."""

    kind: RowKind
    tag: str
    source: str
    newest_tag: str


def is_within_limits(rows: Sequence[AnnotationRow], byte_count: int) -> bool:
    """Return whether a file of `byte_count` bytes with `rows` can be imported in one piece."""
    return (
        byte_count <= MAX_CSV_BYTES
        and len(rows) <= MAX_CSV_ROWS
        and len({row.tag for row in rows if row.tag}) <= MAX_CSV_TAGS
        and len({(row.path, row.image_hashes) for row in rows if row.kind not in TAG_ROW_KINDS})
        <= MAX_CSV_PHOTOS
    )


class AnnotationTable:
    """The rows of the file `path`. Construction raises `TaggerError` if it is invalid or exceeds a limit."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self.tag_rows_by_line: dict[int, AnnotationRow] = {}  # the rows of `TAG_ROW_KINDS`
        self.first_lines_by_tag: dict[str, int] = {}  # of the other rows
        self.verdict_count = 0
        self._tag_names: set[str] = set()
        # The rows about photos, as parallel sequences in the file's order.
        self._line_numbers = array("I")
        self._statements: list[Statement] = []
        self._timestamps: list[float | None] = []
        self._row_indices_by_photo: dict[PhotoReference, array[int]] = {}
        self._shared_statements: dict[Statement, Statement] = {}
        for line_number, row in iter_rows(path, encoding):
            if row.kind in TAG_ROW_KINDS:
                self.tag_rows_by_line[line_number] = row
            else:
                self._add_photo_row(line_number, row)
            if row.tag:
                self._tag_names.add(row.tag)
            if len(self._tag_names) > MAX_CSV_TAGS:
                raise create_limit_error(path, MAX_CSV_TAGS, "tags")
            if len(self._row_indices_by_photo) > MAX_CSV_PHOTOS:
                raise create_limit_error(path, MAX_CSV_PHOTOS, "photos")

    @cached_property
    def is_export(self) -> bool:
        """Whether the file has tag rows or image hashes, as only an export does."""
        return bool(self.tag_rows_by_line) or any(photo.image_hashes for photo in self._row_indices_by_photo)

    def iter_photos(self) -> Iterator[tuple[int, PhotoReference]]:
        """Yield each distinct photo reference, after the number of the first line that has it."""
        for photo, row_indices in self._row_indices_by_photo.items():
            yield self._line_numbers[row_indices[0]], photo

    def iter_statements(self, photos: Iterable[PhotoReference]) -> Iterator[tuple[Statement, float | None]]:
        """Yield the statement and timestamp of each row that has one of `photos`, in the file's order."""
        for index in sorted(chain.from_iterable(self._row_indices_by_photo[photo] for photo in photos)):
            yield self._statements[index], self._timestamps[index]

    def _add_photo_row(self, line_number: int, row: AnnotationRow) -> None:
        photo = PhotoReference(row.path, row.content_hash, row.image_hashes, row.taken_at)
        self._row_indices_by_photo.setdefault(photo, array("I")).append(len(self._statements))
        statement = Statement(row.kind, row.tag, row.source, row.newest_tag)
        self._statements.append(self._shared_statements.setdefault(statement, statement))
        self._timestamps.append(row.timestamp)
        self._line_numbers.append(line_number)
        if row.tag:
            self.first_lines_by_tag.setdefault(row.tag, line_number)
        self.verdict_count += row.kind in VERDICT_ROW_KINDS
