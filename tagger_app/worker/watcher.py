"""Waits for file system events under the library's root directories.

This runs in a dedicated process, because setting up a watch visits every directory while holding the GIL.
"""

import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import watchfiles
from watchfiles._rust_notify import WatchfilesRustInternalError

from tagger_app.files.filenames import PHOTO_EXTENSIONS, SIDECAR_EXTENSION, get_extension, is_ignored_name
from tagger_app.text import make_printable

POLL_TIMEOUT_MS = 500


def wait_for_changes(roots: tuple[str, ...], generation: int) -> list[str]:
    """Return the paths of the photos, sidecars and directories that changed since the previous call.

    Returns an empty list if nothing changes within `POLL_TIMEOUT_MS`. A call with other `roots` or another
    `generation` starts a new watch.
    """
    # watchfiles accepts and reports only valid Unicode paths. The periodic rescan covers other roots.
    roots = tuple(root for root in roots if make_printable(root) == root)
    if not roots:
        time.sleep(POLL_TIMEOUT_MS / 1000)
        return []
    try:
        events = next(_get_event_stream(roots, generation))
    except WatchfilesRustInternalError as error:
        if "Unable to decode path" not in str(error):
            raise
        # The path is lost and the watch has ended, so restart the watch and have every root rescanned.
        _get_event_stream.cache_clear()
        return list(roots)
    return [path for _change, path in events if _is_relevant_path(Path(path), roots)]


@lru_cache(maxsize=1)
def _get_event_stream(
    roots: tuple[str, ...], _generation: int
) -> Iterator[set[tuple[watchfiles.Change, str]]]:
    """Return the iterator of event batches for `roots`. `_generation` is only part of the cache key."""
    return watchfiles.watch(
        *roots,
        watch_filter=None,
        debounce=POLL_TIMEOUT_MS,
        step=POLL_TIMEOUT_MS // 5,
        rust_timeout=POLL_TIMEOUT_MS,
        yield_on_timeout=True,
        force_polling=False,
        ignore_permission_denied=True,
    )


def _is_relevant_path(path: Path, roots: tuple[str, ...]) -> bool:
    """Return whether `path` may be a photo, a sidecar or a directory that a scan of `roots` would visit."""
    relative_paths = [path.relative_to(root) for root in roots if path.is_relative_to(root)]
    if relative_paths and all(map(_has_ignored_component, relative_paths)):
        return False
    is_photo_or_sidecar = get_extension(path.name) in {*PHOTO_EXTENSIONS, SIDECAR_EXTENSION}
    return is_photo_or_sidecar or not path.is_file()  # a deleted path may have been a directory


def _has_ignored_component(relative_path: Path) -> bool:
    """Return whether the scanner skips any directory or file name in `relative_path`."""
    return any(map(is_ignored_name, relative_path.parts))
