"""Finds damaged or missing embeddings and thumbnails, so that they are made again."""

from contextlib import suppress

from tagger_app.catalog.photos.thumbnail_scrub import DamagedThumbnail
from tagger_app.errors import WorkerExitedError
from tagger_app.files.types import UnreadableFileError
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.ingest import FILE_TIMEOUT_SECONDS
from tagger_app.jobs.progress import JobControl
from tagger_app.text import format_count
from tagger_app.worker_api import Progress


def check_embeddings(context: JobContext, job_control: JobControl) -> None:
    """Drop damaged embeddings, which makes their photos pending, and report their number as a notice."""
    if dropped_count := context.catalog.embeddings.scrub_files():
        notice = (
            f"The stored analysis of {format_count(dropped_count, 'photo')} in {context.catalog.directory} "
            "was damaged or missing. Scanning makes it again."
        )
        job_control.report_progress(Progress("", notice=notice))


def repair_thumbnails(context: JobContext, job_control: JobControl) -> bool:
    """Remake the thumbnails that a scrub finds damaged. Returns False if `job_control.should_yield`."""
    scrubber, worker = context.catalog.thumbnail_scrubber, context.worker
    if thumbnails := scrubber.find_damaged_thumbnails():
        report_progress = job_control.report_progress
        concurrency = worker.call(job_control, worker.ingest.prepare_ingest, None, report_progress)
        for start in range(0, len(thumbnails), concurrency):
            if job_control.should_yield():
                return False
            report_progress(Progress("Remaking thumbnails", start, len(thumbnails), "photos"))
            _remake_thumbnails(context, thumbnails[start : start + concurrency], concurrency, job_control)
    scrubber.advance_cursor()
    return True


def _remake_thumbnails(
    context: JobContext, thumbnails: list[DamagedThumbnail], concurrency: int, job_control: JobControl
) -> None:
    """Decode the photos concurrently and save their thumbnails, skipping a file that cannot be decoded."""
    worker = context.worker
    futures = [
        worker.submit(
            job_control,
            worker.ingest.analyze_file,
            thumbnail.photo_path,
            (),
            None,
            concurrency,
            job_control.report_progress,
        )
        for thumbnail in thumbnails
    ]
    for thumbnail, future in zip(thumbnails, futures, strict=True):
        with suppress(UnreadableFileError, WorkerExitedError):
            read_result, _ = worker.wait_for_result(job_control, future, FILE_TIMEOUT_SECONDS)
            image_info = read_result.image_info
            if image_info and image_info.image_hash == thumbnail.image_hash:  # the file has not changed
                context.catalog.thumbnails.save(image_info.image_hash, image_info.thumbnail)
