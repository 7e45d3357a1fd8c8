"""Exports the catalog's annotations and reviews to a CSV file, and imports such a file."""

from collections.abc import Callable
from pathlib import Path

from tagger_app.catalog.annotations.csv_export import iter_export_rows
from tagger_app.catalog.annotations.csv_import import CsvImporter, ImportSummary
from tagger_app.catalog.database import Change, Database
from tagger_app.catalog.tag_cache import TagCache
from tagger_app.catalog.undo import UndoHistory
from tagger_app.errors import TaggerError
from tagger_app.files import annotation_csv
from tagger_app.files.annotation_table import AnnotationTable, is_within_limits
from tagger_app.files.export_paths import check_export_path
from tagger_app.text import make_printable


class CsvTransfer:
    """Runs CSV exports and imports, each in one transaction."""

    def __init__(self, database: Database, tag_cache: TagCache, undo_history: UndoHistory) -> None:
        self._database = database
        self._tag_cache = tag_cache
        self._undo_history = undo_history

    def export_csv(self, path: Path) -> int:
        """Write a file from which `import_csv` restores everything exactly.

        Returns the number of annotations and reviews. Raises `TaggerError` if `path` cannot be written,
        or after writing it if it is too large to import.
        """
        with self._database.begin_read() as connection:
            rows = list(iter_export_rows(connection, self._tag_cache.load_tree(connection)))
        try:
            check_export_path(path)
            annotation_csv.write_rows(path, rows)
        except OSError as error:
            raise TaggerError(f"Cannot write {make_printable(str(path))}: {error.strerror}.") from error
        if not is_within_limits(rows, path.stat().st_size):
            raise TaggerError(
                f"{make_printable(path.name)} is complete, but too large to import in one piece. "
                "Split it between photos first, with the header row in each part."
            )
        return sum(row.kind in annotation_csv.VERDICT_ROW_KINDS for row in rows)

    def import_csv(
        self,
        path: Path,
        encoding: str | None = None,
        refresh_paths: Callable[[list[str]], None] | None = None,
    ) -> ImportSummary:
        """Apply the file's rows in order, as one undo step. `encoding` is needed unless it is Unicode.

        An invalid row raises a `TaggerError` that names its line, and nothing is applied.
        `refresh_paths` is first called with the paths of the photos that the file names without a hash.
        """
        name = make_printable(path.name)
        try:
            table = AnnotationTable(path, encoding)
            if refresh_paths:
                refresh_paths([photo.path for _, photo in table.iter_photos() if not photo.image_hashes])
            change = Change.ANNOTATIONS | Change.PHOTOS
            with self._undo_history.begin_edit(f"Import {name}", change=change) as changeset:
                summary = CsvImporter(changeset, table).apply_rows()
                del table  # storing the undo step needs the memory
        except MemoryError:
            raise TaggerError(f"There is not enough memory to import {name}. Split it.") from None
        return summary
