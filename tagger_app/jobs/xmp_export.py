"""The jobs that write tags to XMP sidecars and, on request, into the photo files."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tagger_app.errors import TaggerError
from tagger_app.files.metadata import exiftool
from tagger_app.files.scanner import ScannedFile
from tagger_app.files.versions import has_file_changed
from tagger_app.jobs import ingest, scan
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.keyword_import import iter_photo_batches
from tagger_app.jobs.keyword_writer import KeywordWriter, XmpExportResult
from tagger_app.jobs.progress import JobControl

if TYPE_CHECKING:
    from tagger_app.files.embedding.embedder import KeywordEmbedder

MAX_LISTED_SYNC_ERRORS = 3  # a read-only drive causes one error for every photo on it


def export_xmp(
    context: JobContext,
    job_control: JobControl,
    photo_ids: Collection[int] | None,
    *,
    include_suggestions: bool,
    embed_in_files: bool,
) -> XmpExportResult:
    """Write the sidecars of `photo_ids`, or of all photos if it is None.

    `embed_in_files` also writes the confirmed tags into the photo files, which requires ExifTool.
    """
    exiftool_path = exiftool.find_exiftool() if embed_in_files else None
    if embed_in_files and not exiftool_path:
        raise TaggerError("Embedding needs ExifTool, which is not installed or not on the PATH.")
    keywords = context.catalog.keywords
    exportable_ids, _ = keywords.list_exportable_ids(photo_ids, include_suggestions)
    _ingest_changed_files(context, job_control, exportable_ids)
    # Listed again, because reading a changed file may have merged or split photos.
    exportable_ids, offline_count = keywords.list_exportable_ids(photo_ids, include_suggestions)

    with _open_embedder(exiftool_path) as embedder:
        writer = KeywordWriter(context, job_control, include_suggestions, embedder)
        for batch in iter_photo_batches(exportable_ids, "Writing keywords", job_control):
            writer.write_photos(batch)
    if writer.result.embedded_file_count:
        _ingest_changed_files(context, job_control, exportable_ids)
    writer.result.offline_photo_count = offline_count
    return writer.result


def sync_sidecars(context: JobContext, job_control: JobControl, unwritable_photo_ids: set[int]) -> bool:
    """Write the sidecars that edits have outdated. Return False if it yielded before the last one.

    The photos in `unwritable_photo_ids` are skipped, and those that fail are added to it.
    """
    writer = KeywordWriter(context, job_control, include_suggestions=None, embedder=None)
    pending_ids = [
        photo_id
        for photo_id in context.catalog.keywords.list_pending_export_ids()
        if photo_id not in unwritable_photo_ids
    ]
    remaining_count = len(pending_ids)
    for batch in iter_photo_batches(pending_ids, "Writing keywords", job_control):
        unwritable_photo_ids |= writer.write_photos(batch)
        remaining_count -= len(batch)
        if job_control.should_yield():
            break

    notice_lines = writer.result.error_lines
    if len(notice_lines) > MAX_LISTED_SYNC_ERRORS:
        notice_lines = [*notice_lines[:MAX_LISTED_SYNC_ERRORS], writer.result.message]
    for line in notice_lines:
        job_control.report_notice(line)
    return remaining_count == 0


def _open_embedder(exiftool_path: str | None) -> AbstractContextManager[KeywordEmbedder | None]:
    """Return an embedder that runs `exiftool_path`, or a context of None without one."""
    if not exiftool_path:
        return nullcontext()
    from tagger_app.files.embedding.embedder import KeywordEmbedder  # imports Pillow and lxml

    return KeywordEmbedder(exiftool_path)


def _ingest_changed_files(context: JobContext, job_control: JobControl, photo_ids: Sequence[int]) -> None:
    """Read the files of `photo_ids` that are unread, or have changed since the last scan.

    Such a file may have lost a keyword, or may now hold another image.
    """
    changed_files = []
    has_unread_files = False
    for batch in iter_photo_batches(photo_ids, "Checking files", job_control):
        for file in context.catalog.keywords.list_files(batch):
            has_unread_files |= file.is_unread
            with suppress(OSError):  # the writer reports a file that is gone
                stat_result = Path(file.path).stat()
                scanned_file = ScannedFile.from_stat(file.path, stat_result, file.sidecar_stamp)
                if scanned_file.is_placeholder or has_file_changed(file, stat_result):
                    changed_files.append(scanned_file)
    if changed_files:
        scan.record_changed_files(context.catalog, changed_files, job_control)
    if changed_files or has_unread_files:
        non_yielding_control = JobControl(job_control.report_progress, cancel_event=job_control.cancel_event)
        ingest.ingest_pending_photos(context, non_yielding_control, use_model=False)
