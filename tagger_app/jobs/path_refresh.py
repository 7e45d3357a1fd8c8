"""Brings the catalog up to date with the files that a command names, so that it acts on what is there now."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

from tagger_app.catalog.photos.roots import Root
from tagger_app.catalog.schema import Status
from tagger_app.catalog.sql import AnyRow
from tagger_app.files.cloud import is_cloud_placeholder
from tagger_app.files.versions import has_file_changed
from tagger_app.jobs import keyword_import, scan
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.ingest import IngestJob
from tagger_app.jobs.progress import JobControl
from tagger_app.paths import expand_path


def refresh_paths(
    context: JobContext, job_control: JobControl, typed_paths: Sequence[str | Path], *base_directories: Path
) -> bool:
    """Read the files at `typed_paths` that are new or changed since the last scan, without encoding them.

    Their roots are scanned first, to tell a rename from a copy. An unchanged file costs one `stat`. A
    relative path is tried against each of `base_directories`, then against the working directory.
    Returns whether there was any such file.
    """
    catalog = context.catalog
    roots = catalog.roots.list_roots()
    stale_paths, stale_roots = [], set()
    for path, file in zip(
        typed_paths, catalog.photos.find_files(typed_paths, *base_directories), strict=True
    ):
        if file is None or file.root_id is None:  # a row of a removed root, or from a CSV file
            candidates = [directory / expand_path(path) for directory in (*base_directories, Path())]
            path_roots = [root for root in roots if any(_is_file_in_root(item, root) for item in candidates)]
        else:
            path_roots = [root for root in roots if root.id == file.root_id and _differs_from_disk(file)]
        stale_roots.update(path_roots)
        if path_roots or (file and file.is_unread and file.image_hash):
            stale_paths.append(path)
    if stale_roots:
        scan.scan_roots(catalog, sorted(stale_roots), job_control)
    if stale_paths:
        _read_files(context, job_control, stale_paths, base_directories)
        keyword_import.import_pending_keywords(context, job_control)
    return bool(stale_paths)


def _read_files(
    context: JobContext,
    job_control: JobControl,
    paths: Sequence[str | Path],
    base_directories: Sequence[Path],
) -> None:
    """Read the unread files at `paths`, and the other changed files if one may have had their image."""
    catalog = context.catalog
    prerequisite_ids: list[int] = []
    while photo_ids := [
        file.photo_id
        for file in catalog.photos.find_files(paths, *base_directories)
        if file and file.is_unread and file.presence == Status.OK
    ]:
        IngestJob(context, None, job_control, lambda: None, prerequisite_ids + photo_ids).run()
        prerequisite_ids = catalog.ingest.list_changed_photo_ids()


def _is_file_in_root(path: Path, root: Root) -> bool:
    """Return whether `path` is a regular file under `root`, with or without following its symlinks."""
    absolute_paths = (Path(make_absolute(path)) for make_absolute in (os.path.abspath, os.path.realpath))
    return any(item.is_relative_to(root.path) for item in absolute_paths) and os.path.isfile(path)  # noqa: PTH113


def _differs_from_disk(file: AnyRow) -> bool:
    """Return whether a readable file is at the path of the `files` row, and differs from that row."""
    try:
        stat_result = Path(file.path).stat()
    except OSError:
        return False
    if is_cloud_placeholder(stat_result) or not stat.S_ISREG(stat_result.st_mode):
        return False
    return file.presence != Status.OK or has_file_changed(file, stat_result)
