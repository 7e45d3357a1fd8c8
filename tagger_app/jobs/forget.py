"""Looks once more for the photos that the user wants to forget, before any annotation is erased."""

import os
from pathlib import Path

from tagger_app.catalog.photos.forgetting import ForgetPlan
from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.errors import TaggerError
from tagger_app.jobs import ingest, scan
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.progress import JobControl
from tagger_app.paths import expand_path, resolve_path
from tagger_app.text import make_printable


def plan_missing_photos(context: JobContext, job_control: JobControl) -> ForgetPlan:
    """Plan to forget the photos that are missing now, and are still missing after a scan of all roots."""
    catalog = context.catalog
    photo_ids = catalog.photos.list_ids(PhotoFilter(PhotoView.MISSING))
    if photo_ids:
        _scan_and_read_files(context, job_control)
    return catalog.forgetter.plan_missing_photos(photo_ids)


def plan_disconnected_drive(context: JobContext, job_control: JobControl, directory: Path) -> ForgetPlan:
    """Plan to forget the drives that were at or under `directory`, and that a new scan does not find.

    Raises `TaggerError` if there is no such drive.
    """
    _scan_and_read_files(context, job_control)
    absolute_path = Path(os.path.abspath(expand_path(directory)))  # noqa: PTH100 (a drive may be at a symlink)
    plan = context.catalog.forgetter.plan_disconnected_drive([absolute_path, resolve_path(directory)])
    if not plan.offline_file_ids:
        raise TaggerError(f"No disconnected drive was at {make_printable(str(absolute_path))}, or under it.")
    return plan


def _scan_and_read_files(context: JobContext, job_control: JobControl) -> None:
    """Scan all roots and read the new files, as any of them may be a photo that was moved."""
    scan.scan_roots(context.catalog, context.catalog.roots.list_roots(), job_control)
    ingest.ingest_pending_photos(context, job_control, use_model=False)
