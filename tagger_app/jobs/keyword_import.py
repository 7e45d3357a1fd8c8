"""Imports the keywords and sidecar metadata of newly read files and of changed sidecars into the catalog."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import batched
from pathlib import Path

from tagger_app.catalog.catalog import Catalog
from tagger_app.catalog.keywords.merging import DroppedKeyword
from tagger_app.catalog.keywords.sidecar_records import SidecarRecord
from tagger_app.catalog.keywords.sync import FileImport, KeywordFile
from tagger_app.files.cloud import CloudPlaceholderError, resolve_stub_name
from tagger_app.files.filenames import DirectoryListing, Sidecar
from tagger_app.files.metadata.keywords import restore_unreadable_fields
from tagger_app.files.scanner import parse_sidecar_stamp
from tagger_app.files.types import UnreadableFileError, format_error_cause, get_mtime_ns
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.progress import JobControl
from tagger_app.text import format_count, make_printable
from tagger_app.worker_api import Progress

PHOTOS_PER_BATCH = 50  # small, because an edit by the user waits for one batch's transaction
MAX_QUOTED_KEYWORD_LENGTH = 60  # in characters, in a notice


@dataclass
class ImportResult:
    """What the import of one batch found. The sidecars that it lists were not imported."""

    imports: list[FileImport] = field(default_factory=list)  # omits the files that stay pending
    errors_by_path: dict[Path, Exception] = field(default_factory=dict)  # these sidecars count as unchanged
    foreign_paths: set[Path] = field(default_factory=set)  # the sidecars of other images
    alias_paths: set[Path] = field(default_factory=set)  # symlinks to the sidecar of a copy of the photo


def import_pending_keywords(context: JobContext, job_control: JobControl) -> None:
    """Merge the keywords of every photo that has a pending import, and report what was not imported."""
    catalog = context.catalog
    importer = KeywordImporter(catalog, job_control)
    pending_ids = catalog.keywords.list_pending_import_ids()
    for photo_ids in iter_photo_batches(pending_ids, "Reading keywords", job_control):
        with context.hold_keyword_lock(job_control):
            # The path of an unread file may now hold another image.
            files = [file for file in catalog.keywords.list_files(photo_ids) if not file.is_unread]
            result = importer.import_files(files, lambda file: parse_sidecar_stamp(file.sidecar_stamp))
        for path, error in result.errors_by_path.items():
            if not isinstance(error, CloudPlaceholderError):
                cause = format_error_cause(error)
                job_control.report_notice(f"Cannot read the sidecar {make_printable(str(path))}: {cause}")
        for path in sorted(result.foreign_paths):
            job_control.report_notice(format_foreign_sidecar_notice(path))


def format_foreign_sidecar_notice(path: Path) -> str:
    """Tell the user that the sidecar at `path` was neither imported nor written."""
    return f"Left the sidecar {make_printable(str(path))} alone: it belongs to another picture."


def iter_photo_batches(
    photo_ids: Sequence[int], progress_stage: str, job_control: JobControl
) -> Iterator[Sequence[int]]:
    """Yield `photo_ids` in batches, checking for cancellation and, if there are several, reporting each."""
    for batch_index, batch in enumerate(batched(photo_ids, PHOTOS_PER_BATCH, strict=False)):
        job_control.raise_if_cancelled()
        if len(photo_ids) > PHOTOS_PER_BATCH:
            completed_count = batch_index * PHOTOS_PER_BATCH
            job_control.report_progress(Progress(progress_stage, completed_count, len(photo_ids), "photos"))
        yield batch


class KeywordImporter:
    """Reads sidecars and merges them into the catalog. `get_listing` caches the listings of directories."""

    def __init__(self, catalog: Catalog, job_control: JobControl) -> None:
        self.get_listing = lru_cache(maxsize=256)(_list_directory)
        self._keywords = catalog.keywords
        self._thumbnails = catalog.thumbnails
        self._job_control = job_control

    def import_files(
        self, files: Sequence[KeywordFile], list_sidecars: Callable[[KeywordFile], list[Sidecar]]
    ) -> ImportResult:
        """Merge `files` and their sidecars into the catalog, and report the keywords that were dropped.

        A file stays pending while the owner of one of its sidecars is undecided. The caller must hold the
        keyword lock.
        """
        result = ImportResult()
        imports = [FileImport(file) for file in files]
        for item in imports:
            for sidecar in list_sidecars(item.file):
                self._read_sidecar(item, sidecar, files, result)

        records = [record for item in imports for record in item.records_by_sidecar.values()]
        classifications = self._keywords.classify_sidecars(files, records, self._thumbnails.load)
        classified_records = dict(zip(map(_get_record_key, records), classifications, strict=True))
        for item in imports:
            is_decided = True
            for kind, unclassified in item.records_by_sidecar.items():
                record = classified_records[_get_record_key(unclassified)]
                if record is None:
                    is_decided = False
                    continue
                item.records_by_sidecar[kind] = record
                if record.is_foreign:
                    del item.fields_by_sidecar[kind], item.metadata_by_sidecar[kind]
                    result.foreign_paths.add(Path(record.path))
            if is_decided:
                result.imports.append(item)
        if result.imports:
            self._report_dropped_keywords(files, self._keywords.import_keywords(result.imports))
        return result

    def _read_sidecar(
        self, item: FileImport, sidecar: Sidecar, batch_files: Sequence[KeywordFile], result: ImportResult
    ) -> None:
        """Add the content of `sidecar` to `item`, or note in `result` why it cannot be used."""
        from tagger_app.files import sidecars  # imports lxml, which most commands do not need

        file, kind = item.file, sidecar.kind
        path = Path(file.path).with_name(sidecar.name)
        previous_fields = (file.merged_sidecars or {}).get(kind)
        try:
            if owner_paths := self._list_link_owners(path, file):
                copy_paths = {
                    Path(copy.path).resolve() for copy in batch_files if copy.photo_id == file.photo_id
                }
                (result.alias_paths if owner_paths <= copy_paths else result.foreign_paths).add(path)
                return
            content = sidecars.read_sidecar(Path(file.path), sidecar)
            mtime_ns = get_mtime_ns(path.stat())
        except (OSError, UnreadableFileError) as error:
            result.errors_by_path[path] = error
            # An I/O error may clear without any change to the file. A download changes the stamp.
            item.should_retry |= isinstance(error, OSError) and not isinstance(error, CloudPlaceholderError)
            if previous_fields is not None:
                item.fields_by_sidecar[kind] = previous_fields
                item.metadata_by_sidecar[kind] = (file.sidecar_metadata or {}).get(kind, {})
            return
        if content is None:
            return
        for warning in content.warnings:
            self._job_control.report_notice(f"{make_printable(str(path))}: {warning}")
        item.fields_by_sidecar[kind] = restore_unreadable_fields(content.keywords, previous_fields or {})
        item.metadata_by_sidecar[kind] = {
            "rating": content.rating,
            "taken_at": content.taken_at,
            "camera": content.camera,
        }
        item.records_by_sidecar[kind] = SidecarRecord(
            file.id, str(path), mtime_ns, content.keywords, content.image_marker
        )

    def _list_link_owners(self, sidecar_path: Path, file: KeywordFile) -> set[Path]:
        """If `sidecar_path` is a symlink to other files' sidecar, return the real paths of those files."""
        if not sidecar_path.is_symlink():
            return set()
        target = sidecar_path.resolve()
        names = self.get_listing(target.parent).list_described_photos(target.name)
        owner_paths = {target.with_name(name).resolve() for name in names}
        return set() if Path(file.path).resolve() in owner_paths else owner_paths

    def _report_dropped_keywords(self, files: Sequence[KeywordFile], dropped: list[DroppedKeyword]) -> None:
        """Report one notice for each file and cause."""
        paths_by_file = {file.id: file.path for file in files}
        keywords_by_file_and_cause = defaultdict(list)
        for file_id, keyword, cause in dropped:
            keywords_by_file_and_cause[file_id, cause].append(keyword)
        for (file_id, cause), keywords in keywords_by_file_and_cause.items():
            example = keywords[0]
            if len(example) > MAX_QUOTED_KEYWORD_LENGTH:
                example = example[:MAX_QUOTED_KEYWORD_LENGTH] + "..."
            others = f" and {format_count(len(keywords) - 1, 'other')}" if len(keywords) > 1 else ""
            notice = f"Skipped the keyword {example!r}{others} of {paths_by_file[file_id]}. {cause}"
            self._job_control.report_notice(make_printable(notice))


def _get_record_key(record: SidecarRecord) -> tuple[int, str]:
    return record.file_id, record.path


def _list_directory(directory: Path) -> DirectoryListing:
    """Return the listing of `directory`, which is empty if the directory cannot be read."""
    try:
        with os.scandir(directory) as entries:
            return DirectoryListing(resolve_stub_name(entry.name) for entry in entries)
    except OSError:
        return DirectoryListing([])
