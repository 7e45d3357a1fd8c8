"""Compares the library's root directories on disk with the catalog's file records. No file is opened."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

import psutil

from tagger_app.catalog.catalog import Catalog
from tagger_app.catalog.photos.file_records import AbsentFile, get_file_state
from tagger_app.catalog.photos.roots import Root
from tagger_app.catalog.schema import Status
from tagger_app.files import scanner
from tagger_app.files.scanner import (
    AliasDirectory,
    PlaceholderDirectory,
    ScanEntry,
    ScannedFile,
    TreeLayout,
    UnlistableDirectory,
    VolumeStart,
)
from tagger_app.files.volumes import DirectoryKey, is_within_directory, read_directory_key
from tagger_app.jobs.absence import ScanCoverage
from tagger_app.jobs.progress import JobControl
from tagger_app.text import format_count, make_printable
from tagger_app.worker_api import Progress

MAX_BATCH_SIZE = 500
MAX_BATCH_SECONDS = 0.3  # so that photos on a slow network share appear as they are found


def scan_roots(catalog: Catalog, roots: Sequence[Root], job_control: JobControl) -> None:
    """Record the new, changed and absent files under `roots`, and under the roots that overlap them."""
    all_roots = catalog.roots.list_roots()
    known_paths = catalog.volumes.list_paths()
    paths_by_root = _group_paths_by_root(all_roots, known_paths)
    owners_by_key = _assign_directory_owners(paths_by_root)
    volume_paths = {*known_paths, *(root.path for root in all_roots), *_list_mount_points()}
    roots_to_scan = _select_overlapping_roots(roots, paths_by_root)
    for root in roots_to_scan:
        own_keys = {key for key, owner in owners_by_key.items() if owner == root}
        layout = TreeLayout(volume_paths, owners_by_key.keys() - own_keys, own_keys)
        volume_keys = _RootScan(catalog, root, job_control).run(layout)
        owners_by_key |= dict.fromkeys(volume_keys, root)
    catalog.ingest.retry_unreadable_files(root.id for root in roots_to_scan)


def record_changed_files(
    catalog: Catalog, scanned_files: Sequence[ScannedFile], job_control: JobControl
) -> None:
    """Record the current state of known files that have changed since the last scan.

    If another drive has taken the place of a file's own, the file's whole root is scanned instead.
    """
    files_by_location = defaultdict(list)
    for batch in batched(scanned_files, MAX_BATCH_SIZE, strict=False):
        locations_by_path = catalog.file_records.get_locations([file.path for file in batch])
        for file in batch:
            if location := locations_by_path.get(file.path):
                files_by_location[location].append(file)
    outdated_root_ids = set()
    for (root_id, volume_id, volume_path), files in files_by_location.items():
        if volume_path and catalog.volumes.identify_volume(volume_path) == volume_id:
            for batch in batched(files, MAX_BATCH_SIZE, strict=False):
                catalog.file_records.save_files(root_id, volume_id, batch)
        else:
            outdated_root_ids.add(root_id)
    if outdated_roots := [root for root in catalog.roots.list_roots() if root.id in outdated_root_ids]:
        scan_roots(catalog, outdated_roots, job_control)


def _list_mount_points() -> list[str]:
    """Return the directories on which a drive is mounted, including bind mounts within one device."""
    if psutil.WINDOWS:  # listing would query every network drive, and a mount point there is a junction
        return []
    return [partition.mountpoint for partition in psutil.disk_partitions(all=True)]


def _group_paths_by_root(roots: Sequence[Root], paths: Sequence[str]) -> dict[Root, list[str]]:
    """Return the `paths` in each root, and not in a root nested inside it. `roots` are sorted by path."""
    paths_by_root: dict[Root, list[str]] = {root: [] for root in roots}
    for path in paths:
        if root := next((root for root in reversed(roots) if is_within_directory(path, root.path)), None):
            paths_by_root[root].append(path)
    return paths_by_root


def _assign_directory_owners(volume_paths_by_root: dict[Root, list[str]]) -> dict[DirectoryKey, Root]:
    """Return the one root that lists each root directory and volume, however many paths lead to it.

    A root takes precedence over a root that has become a symlink, and both over a volume inside a root.
    """
    roots = sorted(volume_paths_by_root, key=lambda root: os.path.realpath(root.path) != root.path)
    claims = [(root.path, root) for root in roots]
    claims += [(path, root) for root in roots for path in volume_paths_by_root[root]]
    return {key: root for path, root in reversed(claims) if (key := read_directory_key(path))}


def _select_overlapping_roots(
    requested_roots: Sequence[Root], volume_paths_by_root: dict[Root, list[str]]
) -> list[Root]:
    """Return `requested_roots`, the roots inside them, and the roots that lead into them by a symlink."""
    requested_paths = [root.path for root in requested_roots]
    real_paths = [os.path.realpath(path) for path in requested_paths]

    def is_link_to_requested_root(path: str) -> bool:
        target = os.path.realpath(path)
        return target != path and any(
            is_within_directory(real, target) or is_within_directory(target, real) for real in real_paths
        )

    return [
        root
        for root, volume_paths in volume_paths_by_root.items()
        if any(is_within_directory(root.path, path) for path in (*requested_paths, *real_paths))
        or any(map(is_link_to_requested_root, (root.path, *volume_paths)))
    ]


class _RootScan:
    """Updates the file records and the offline flag of one root."""

    def __init__(self, catalog: Catalog, root: Root, job_control: JobControl) -> None:
        self._catalog = catalog
        self._root = root
        self._job_control = job_control
        self._coverage = ScanCoverage()
        # Only the hash of each `FileState` is kept, which saves 400 bytes.
        self._unseen_state_hashes = {hash(state) for _, state in catalog.file_records.iter_file_states(root)}
        self._volume_id: int | None = None  # of the files that are arriving
        self._unsaved_files: list[ScannedFile] = []
        self._file_count = 0
        self._has_placeholders = False
        self._is_root_unlistable = False

    def run(self, layout: TreeLayout) -> list[DirectoryKey]:
        """Scan the root, and return the keys of the volumes that were listed."""
        for batch in _iter_timed_batches(scanner.scan_directory_tree(Path(self._root.path), layout)):
            self._job_control.raise_if_cancelled()
            for entry in batch:
                if isinstance(entry, ScannedFile):
                    self._compare_file(entry)
                else:
                    self._record_directory(entry)
            self._save_files()
            self._job_control.report_progress(Progress("Looking for photos", self._file_count, unit="photos"))
        self._report_offline_files(self._record_absent_files() if self._unseen_state_hashes else 0)
        return self._coverage.list_volume_keys()

    def _compare_file(self, file: ScannedFile) -> None:
        """Queue `file` to be saved, unless its record is up to date."""
        self._file_count += 1
        if file.is_placeholder:
            self._has_placeholders = True
            self._coverage.add_unreachable_path(file.path)
        state_hash = hash(get_file_state(file, self._volume_id))
        if state_hash in self._unseen_state_hashes:
            self._unseen_state_hashes.remove(state_hash)
        else:
            self._unsaved_files.append(file)

    def _record_directory(self, entry: ScanEntry) -> None:
        match entry:
            case VolumeStart(path):
                self._save_files()
                self._volume_id = self._catalog.volumes.identify_volume(path)
                self._coverage.add_volume(entry, self._volume_id)
            case AliasDirectory(path):
                self._coverage.add_alias(path)
            case PlaceholderDirectory(path):
                self._has_placeholders = True
                self._coverage.add_unreachable_path(path)
            case UnlistableDirectory(path, error_message):
                self._coverage.add_unreachable_path(path)
                if path == self._root.path:
                    self._is_root_unlistable = True
                else:
                    self._job_control.report_notice(f"Cannot open {make_printable(path)}: {error_message}")

    def _save_files(self) -> None:
        if self._unsaved_files:
            self._catalog.file_records.save_files(self._root.id, self._volume_id, self._unsaved_files)
            self._unsaved_files = []

    def _record_absent_files(self) -> int:
        """Mark the files that were not found as missing or offline. Return how many lack their volume."""
        self._coverage.drop_unplugged_volumes()
        files_by_presence = defaultdict(list)
        disconnected_volume_ids = []  # one for each file
        for file in self._list_absent_files():
            presence = self._coverage.get_presence(file)
            if presence != file.stored_presence:
                files_by_presence[presence].append(file)
            if (
                presence is Status.OFFLINE
                and file.volume_id
                and not self._coverage.has_volume(file.volume_id)
            ):
                disconnected_volume_ids.append(file.volume_id)
        for presence, absent_files in files_by_presence.items():
            self._catalog.file_records.mark_files_absent(absent_files, presence)
        self._catalog.volumes.mark_volumes_disconnected(set(disconnected_volume_ids), self._root.path)
        return len(disconnected_volume_ids)

    def _list_absent_files(self) -> list[AbsentFile]:
        """Return the records whose state the scan has neither seen nor updated.

        The former states of changed files are unseen too, but no longer match a record. A record with no
        path may have lost it during this scan.
        """
        return [
            AbsentFile.from_state(file_id, state)
            for file_id, state in self._catalog.file_records.iter_file_states(self._root)
            if hash(state) in self._unseen_state_hashes or state[0] is None
        ]

    def _report_offline_files(self, disconnected_count: int) -> None:
        """Store the root's offline flag, and tell the user what could not be read."""
        is_offline = self._is_root_unlistable or (disconnected_count > 0 and not self._file_count)
        self._catalog.roots.set_root_offline(self._root, is_offline)
        root_path, report_notice = make_printable(self._root.path), self._job_control.report_notice
        if is_offline:
            report_notice(f"{root_path} is offline; its photos keep their tags.")
        elif disconnected_count:
            report_notice(
                f"The drive that holds {format_count(disconnected_count, 'file')} of {root_path} "
                "is not connected; its photos keep their tags."
            )
        if self._has_placeholders:
            report_notice(f"Some files in {root_path} are in the cloud only, and offline until downloaded.")


def _iter_timed_batches(entries: Iterator[ScanEntry]) -> Iterator[list[ScanEntry]]:
    """Group `entries` by `MAX_BATCH_SIZE` and `MAX_BATCH_SECONDS`. The last batch may be empty."""
    batch = []
    deadline = time.monotonic() + MAX_BATCH_SECONDS
    for entry in entries:
        batch.append(entry)
        if len(batch) >= MAX_BATCH_SIZE or time.monotonic() > deadline:
            yield batch
            batch = []
            deadline = time.monotonic() + MAX_BATCH_SECONDS
    yield batch
