"""Detects when the library's root directories need a rescan."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from tagger_app.errors import TaggerError
from tagger_app.files.versions import has_file_changed
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.worker_client import WorkerClient

TICK_SECONDS = 0.5  # the polling interval while nothing can be watched
MAX_DEBOUNCE_SECONDS = 30.0  # how long a rescan is postponed while file events keep arriving
RESCAN_INTERVAL_SECONDS = 600.0  # a network share sends no events for changes made by other machines

log = logging.getLogger(__name__)

type MountsByRoot = dict[str, tuple[int, int]]  # root path -> its (device, inode)


class DirectoryWatcher:
    """Calls `request_rescan` on its own thread after each burst of file events, and periodically.

    A file that is being copied keeps producing events, so the last rescan finds it complete.
    """

    def __init__(self, context: JobContext, request_rescan: Callable[[], None]) -> None:
        self._context = context
        self._request_rescan = request_rescan
        self._worker = WorkerClient()
        self._close_event = threading.Event()
        self._mounts_by_root: MountsByRoot = {}
        self._watch_generation = 0
        self._is_watch_working = True

    def start(self) -> None:
        threading.Thread(target=self._run_loop, name="watcher", daemon=True).start()

    def close(self) -> None:
        self._close_event.set()
        self._worker.close()

    def _run_loop(self) -> None:
        """Wait for changes and request rescans until `close`."""
        last_rescan_at = time.monotonic()
        first_change_at = None  # of the changes since the last rescan
        while not self._close_event.is_set():
            try:
                has_changes = self._wait_for_changes()
            except TaggerError as error:  # for example, the system's limit on watches is reached
                if self._close_event.is_set():
                    return
                log.warning("Directories are not watched until the next rescan: %s", error)
                has_changes = self._is_watch_working  # events may have been lost when the watch failed
                self._is_watch_working = False
                self._close_event.wait(TICK_SECONDS)

            now = time.monotonic()
            if has_changes and first_change_at is None:
                first_change_at = now
            is_debounce_over = first_change_at is not None and (
                not has_changes or now - first_change_at > MAX_DEBOUNCE_SECONDS
            )
            is_interval_over = now - last_rescan_at > RESCAN_INTERVAL_SECONDS
            if is_debounce_over or is_interval_over:
                self._request_rescan()
                last_rescan_at, first_change_at = now, None
            if is_interval_over and not self._is_watch_working:
                self._restart_watch()

    def _wait_for_changes(self) -> bool:
        """Wait about half a second, and return whether files, mounted drives or the roots have changed."""
        mounts_by_root = _read_mounts([root.path for root in self._context.catalog.roots.list_roots()])
        has_mount_changes = mounts_by_root != self._mounts_by_root
        if has_mount_changes:
            # The rescan that follows also finds the changes made while the watch is being set up.
            self._mounts_by_root = mounts_by_root
            self._restart_watch()
        if not mounts_by_root or not self._is_watch_working:
            self._close_event.wait(TICK_SECONDS)
            return has_mount_changes
        changed_paths = self._worker.watcher.wait_for_changes(tuple(mounts_by_root), self._watch_generation)
        return has_mount_changes or not all(map(self._is_own_write, changed_paths))

    def _restart_watch(self) -> None:
        """Make the worker set up its watch again at the next call."""
        self._watch_generation += 1
        self._is_watch_working = True

    def _is_own_write(self, path: str) -> bool:
        """Return whether `path` is in the catalog, or is a sidecar that this process was last to write."""
        if Path(path).is_relative_to(self._context.catalog.directory):
            return True
        try:
            return not has_file_changed(self._context.sidecar_versions_by_path[path], Path(path).stat())
        except KeyError, OSError:
            return False


def _read_mounts(root_paths: list[str]) -> MountsByRoot:
    """Return the device and inode of each existing root. They change when a drive is mounted on it."""
    mounts_by_root = {}
    for root_path in root_paths:
        try:
            stat_result = Path(root_path).stat()
        except OSError:
            continue
        mounts_by_root[root_path] = (stat_result.st_dev, stat_result.st_ino)
    return mounts_by_root
