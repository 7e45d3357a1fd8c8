"""Writes the keywords of batches of photos to their sidecars and files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tagger_app.catalog.keywords.exporting import KeywordExport
from tagger_app.catalog.keywords.sidecar_ownership import format_image_marker
from tagger_app.catalog.keywords.sidecar_records import SidecarRecord
from tagger_app.catalog.keywords.sync import FileImport, KeywordFile
from tagger_app.errors import TaggerError
from tagger_app.files.cloud import raise_if_cloud_placeholder
from tagger_app.files.filenames import Sidecar
from tagger_app.files.metadata import exiftool
from tagger_app.files.metadata.keywords import get_suggested_keywords, rewrite_fields
from tagger_app.files.types import KeywordsByField, format_error_cause, get_mtime_ns
from tagger_app.files.versions import get_file_version, has_file_changed
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.keyword_import import ImportResult, KeywordImporter, format_foreign_sidecar_notice
from tagger_app.jobs.progress import JobControl
from tagger_app.text import format_count, make_printable

if TYPE_CHECKING:
    from tagger_app.files.embedding.embedder import KeywordEmbedder


@dataclass
class XmpExportResult:
    """What an export wrote, and what it could not write."""

    sidecar_count: int = 0  # excludes the sidecars that were already up to date
    embedded_file_count: int = 0
    offline_photo_count: int = 0  # these are skipped
    errors_by_path: dict[str, str] = field(default_factory=dict)

    @property
    def message(self) -> str:
        """A summary for the user."""
        sentences = [f"Wrote {format_count(self.sidecar_count, 'sidecar')}."]
        if self.embedded_file_count:
            sentences.append(f"Embedded keywords in {format_count(self.embedded_file_count, 'file')}.")
        if self.offline_photo_count:
            sentences.append(f"Left out {format_count(self.offline_photo_count, 'offline photo')}.")
        if self.errors_by_path:
            failed_files = format_count(len(self.errors_by_path), "file")
            sentences.append(f"{failed_files} could not be written; the tags stay in the catalog.")
        return " ".join(sentences)

    @property
    def error_lines(self) -> list[str]:
        """One line for the user about each file that could not be written."""
        return [
            f"Cannot write {make_printable(path)}: {cause}" for path, cause in self.errors_by_path.items()
        ]


class KeywordWriter:
    """Writes the keywords of batches of photos, and accumulates the counts and errors in `result`.

    `include_suggestions` is None for an automatic sync, which adds no suggestions and keeps those already
    exported. If `embedder` is given, keywords are also embedded in the photo files.
    """

    def __init__(
        self,
        context: JobContext,
        job_control: JobControl,
        include_suggestions: bool | None,
        embedder: KeywordEmbedder | None,
    ) -> None:
        self.result = XmpExportResult()
        self._context = context
        self._job_control = job_control
        self._include_suggestions = include_suggestions
        self._is_automatic_sync = include_suggestions is None
        self._embedder = embedder
        self._use_lightroom_names = context.catalog.settings.load().use_lightroom_sidecars
        self._importer = KeywordImporter(context.catalog, job_control)
        # These two describe the current batch.
        self._import_result = ImportResult()
        self._written_records: list[SidecarRecord] = []

    def write_photos(self, photo_ids: Sequence[int]) -> set[int]:
        """Export one batch under the keyword lock. Return the photos that were not completely written."""
        keywords = self._context.catalog.keywords
        with self._context.hold_keyword_lock(self._job_control):
            files = keywords.list_files(photo_ids)
            # What other programs have written is merged first, so that it is not overwritten.
            current_files = list(filter(self._check_file_is_current, files))
            self._import_result = self._importer.import_files(current_files, self._list_sidecars)
            imports = self._import_result.imports
            plan = keywords.begin_export(
                [item.file for item in imports], self._include_suggestions, is_embedding=bool(self._embedder)
            )

            names_by_photo_and_directory = defaultdict(list)
            for file in current_files:
                path = Path(file.path)
                names_by_photo_and_directory[file.photo_id, path.parent].append(path.name)
            self._written_records = []
            written_file_ids = set()
            try:
                for item in imports:
                    self._job_control.raise_if_cancelled()
                    file = item.file
                    sibling_names = names_by_photo_and_directory[file.photo_id, Path(file.path).parent]
                    export = plan.exports_by_file.get(file.id)
                    if export and self._write_file(item, export, sibling_names):
                        written_file_ids.add(file.id)
            finally:
                failed_photo_ids = {file.photo_id for file in files if file.id not in written_file_ids}
                sidecars_by_file = {item.file.id: item.fields_by_sidecar for item in imports}
                keywords.finish_export(plan, sidecars_by_file, self._written_records, failed_photo_ids)
        for file in current_files:
            if file.id not in plan.exports_by_file:
                self._record_outdated_file(file, "it has to be scanned first")
        return failed_photo_ids

    def _check_file_is_current(self, file: KeywordFile) -> bool:
        """Return whether `file` was read successfully and has not changed since. If not, record why."""
        path = Path(file.path)
        try:
            raise_if_cloud_placeholder(path)
            has_changed = has_file_changed(file, path.stat()) or file.is_unread
            cause = file.error_message or ("it is being changed" if has_changed else None)
        except FileNotFoundError:
            cause = "it is not there"
        except OSError as error:
            cause = format_error_cause(error)
        if cause:
            self._record_outdated_file(file, cause)
        return not cause

    def _record_outdated_file(self, file: KeywordFile, cause: str) -> None:
        if not self._is_automatic_sync:  # a sync silently retries after the next scan
            self.result.errors_by_path[file.path] = cause

    def _list_sidecars(self, file: KeywordFile) -> list[Sidecar]:
        path = Path(file.path)
        return self._importer.get_listing(path.parent).list_sidecars(path.name)

    def _write_file(self, item: FileImport, export: KeywordExport, sibling_names: list[str]) -> bool:
        """Write `export` to the sidecars of a file and then into it, and return whether all writes succeeded.

        `sibling_names` are the names of the same photo's files in the same directory.
        """
        file = item.file
        if not self._check_file_is_current(file):  # embedding makes a batch take a long time
            return False
        is_complete = True
        for sidecar in self._select_sidecars(item, sibling_names):
            path = Path(file.path).with_name(sidecar.name)
            try:
                self._write_sidecar(item, sidecar, export)
            except (OSError, TaggerError) as error:
                self.result.errors_by_path[str(path)] = format_error_cause(error)
                is_complete = False
        for sidecar in self._list_sidecars(file):
            path = Path(file.path).with_name(sidecar.name)
            is_left_alone = (
                path in self._import_result.foreign_paths and sidecar.kind not in item.fields_by_sidecar
            )
            if is_left_alone and str(path) not in self.result.errors_by_path and not self._is_automatic_sync:
                self._job_control.report_notice(format_foreign_sidecar_notice(path))
        return self._embed_keywords(file, export) and is_complete

    def _select_sidecars(self, item: FileImport, sibling_names: list[str]) -> list[Sidecar]:
        """Return the existing or new sidecars in which to write the keywords of a file."""
        from tagger_app.files import sidecars  # imports lxml, which most commands do not need

        photo_path = Path(item.file.path)
        other_files_sidecars = {
            sidecar
            for sidecar in self._list_sidecars(item.file)
            if sidecar.kind not in item.fields_by_sidecar
            and photo_path.with_name(sidecar.name) not in self._import_result.errors_by_path
            and not _is_replaceable(item.records_by_sidecar.get(sidecar.kind))
        }
        listing = self._importer.get_listing(photo_path.parent)
        return sidecars.select_sidecars_to_write(
            photo_path.name, listing, sibling_names, other_files_sidecars, self._use_lightroom_names
        )

    def _write_sidecar(self, item: FileImport, sidecar: Sidecar, export: KeywordExport) -> None:
        """Apply `export` to one sidecar, and update `item`. Raises `OSError` or `TaggerError`."""
        from tagger_app.files import sidecars

        def apply_export(fields: KeywordsByField) -> KeywordsByField:
            removed_keywords = [*export.removable, *get_suggested_keywords(fields)]
            return rewrite_fields(fields, export.confirmed, export.suggested, removed_keywords)

        file = item.file
        path = Path(file.path).with_name(sidecar.name)
        if error := self._import_result.errors_by_path.get(path):
            raise error
        record = item.records_by_sidecar.get(sidecar.kind)
        if _is_replaceable(record):
            path.unlink()
            record = None
        elif not record or record.is_foreign:
            # A sidecar with no keywords is created only to override keywords embedded in the file.
            is_needed = export.confirmed or export.suggested or (export.removable and file.keywords)
            if not is_needed or path in self._import_result.alias_paths:
                return
            if path in self._import_result.foreign_paths:
                raise TaggerError("it belongs to another picture; rename it after that one, or delete it")

        old_fields = record.keywords if record else None
        marker = format_image_marker(file.image_hash, file.taken_at)
        new_fields = sidecars.update_sidecar(
            Path(file.path), sidecar, old_fields, apply_export, bool(file.keywords), marker
        )
        if new_fields != old_fields:
            stat_result = path.stat()
            self.result.sidecar_count += 1
            self._context.sidecar_versions_by_path[str(path)] = get_file_version(stat_result)
            item.fields_by_sidecar[sidecar.kind] = new_fields
            is_generated = record is None or record.is_generated
            self._written_records.append(
                SidecarRecord(
                    file.id,
                    str(path),
                    get_mtime_ns(stat_result),
                    new_fields,
                    marker,
                    is_generated=is_generated,
                )
            )

    def _embed_keywords(self, file: KeywordFile, export: KeywordExport) -> bool:
        """Write the confirmed keywords, never suggestions, into `file`. Return False only on an error.

        Does nothing if embedding was not requested, or the file's format does not support it.
        """
        if not self._embedder or not exiftool.can_embed_keywords(Path(file.path)):
            return True
        try:
            if file.keywords is None:
                raise TaggerError("its embedded XMP does not parse")
            if self._embedder.embed_keywords(Path(file.path), export.confirmed, export.removable):
                self.result.embedded_file_count += 1
        except (OSError, TaggerError) as error:
            self.result.errors_by_path[file.path] = format_error_cause(error)
            return False
        return True


def _is_replaceable(record: SidecarRecord | None) -> bool:
    """Return whether a sidecar is another image's, and holds only what an export can write again.

    One that the user has linked is never replaced.
    """
    if not (record and record.is_foreign and record.is_generated):
        return False
    path = Path(record.path)
    try:
        stat_result = path.lstat()
    except OSError:
        return False
    return (
        not path.is_symlink() and stat_result.st_nlink == 1 and get_mtime_ns(stat_result) == record.mtime_ns
    )
