"""Directory scans: which files are listed, how symlinks are followed, and how sidecars are matched."""

import os
import sys
import unicodedata
from pathlib import Path
from unittest.mock import Mock

import pytest

from tagger_app.files.scanner import (
    ScannedFile,
    UnlistableDirectory,
    parse_sidecar_stamp,
    scan_directory_tree,
)

requires_symlinks = pytest.mark.skipif(sys.platform == "win32", reason="symlinks need a privilege on Windows")


def create_empty_files(root, *relative_paths):
    for relative_path in relative_paths:
        path = root / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def scan_relative_paths(root, result_type=ScannedFile):
    """Scan `root`, and return the relative path of each result of `result_type`, in order."""
    return [
        Path(result.path).relative_to(root).as_posix()
        for result in scan_directory_tree(root)
        if isinstance(result, result_type)
    ]


def scan_sidecar_names(root):
    """Scan `root`, and return the names of each photo's sidecars, by the photo's name."""
    return {
        Path(file.path).name: [sidecar.name for sidecar in parse_sidecar_stamp(file.sidecar_stamp)]
        for file in scan_directory_tree(root)
        if isinstance(file, ScannedFile)
    }


def test_scan_lists_photos_and_skips_ignored_names(tmp_path):
    photos = ["A.JPG", "b.Heic", "2020/c.CR3", "2020/folder.jpg/d.tiff"]
    other_files = ["notes.txt", "jpg", "clip.mov"]
    ignored_files = [
        "._A.JPG",
        ".hidden/e.jpg",
        "#recycle/f.jpg",
        "@eaDir/A.JPG/SYNOPHOTO_THUMB_M.jpg",
        "Cat Smart Previews.lrdata/1/g.dng",
        "$RECYCLE.BIN/h.jpg",
    ]
    create_empty_files(tmp_path, *photos, *other_files, *ignored_files)
    assert scan_relative_paths(tmp_path) == photos
    assert scan_relative_paths(tmp_path / ".hidden") == ["e.jpg"]


@requires_symlinks
def test_symlinks_visit_each_directory_once_and_never_an_ancestor(tmp_path):
    create_empty_files(tmp_path, "root/z/a.jpg", "elsewhere/b.jpg", "sibling.jpg")
    root = tmp_path / "root"
    targets_by_link = {
        "alias": "z",
        "z/loop": "..",
        "up": "..",
        "self": "self",
        "external": "../elsewhere",
        "external2": "external",
    }
    for link, target in targets_by_link.items():
        (root / link).symlink_to(target)
    (root / "unmounted").symlink_to(tmp_path / "drive")
    os.mkfifo(root / "pipe.jpg")
    assert scan_relative_paths(root) == ["z/a.jpg", "external/b.jpg"]
    assert scan_relative_paths(root, UnlistableDirectory) == ["unmounted"]


def test_nonexistent_root_is_unlistable(tmp_path):
    assert scan_relative_paths(tmp_path / "nonexistent", UnlistableDirectory) == ["."]


def test_sidecars_are_matched_to_photos_by_name(tmp_path):
    decomposed_name = unicodedata.normalize("NFD", "é.xmp")
    create_empty_files(
        tmp_path, "a.jpg", "a.xmp", "a.jpg.xmp", "B.JPG", "b.jpg.XMP", "c.jpg", "c.nef", "c.xmp"
    )
    create_empty_files(tmp_path, "d.jpg", "d.jpg.png", "d.jpg.xmp", "é.jpg", decomposed_name)
    assert scan_sidecar_names(tmp_path) == {
        "a.jpg": ["a.jpg.xmp", "a.xmp"],
        "B.JPG": ["b.jpg.XMP"],
        "c.jpg": [],
        "c.nef": ["c.xmp"],
        "d.jpg": ["d.jpg.xmp"],
        "d.jpg.png": [],
        "é.jpg": [decomposed_name],
    }


def test_modifying_a_sidecar_changes_only_the_stamp(tmp_path):
    create_empty_files(tmp_path, "a.jpg", "a.xmp")
    _volume_start, before = scan_directory_tree(tmp_path)
    os.utime(tmp_path / "a.xmp", (1, 1))
    _volume_start, after = scan_directory_tree(tmp_path)
    assert before.sidecar_stamp != after.sidecar_stamp
    assert (before.path, before.size, before.mtime_ns) == (after.path, after.size, after.mtime_ns)


@requires_symlinks
def test_stat_calls_are_linear_in_the_depth_and_in_the_number_of_symlinks(tmp_path, monkeypatch):
    depth = 100
    deepest_directory = tmp_path.joinpath(*"d" * depth)
    create_empty_files(deepest_directory, "a.jpg")
    for index in range(depth):
        (tmp_path / f"link{index}").symlink_to(deepest_directory)
    stat_mocks = [Mock(wraps=os.stat), Mock(wraps=os.lstat)]
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", stat_mocks[0])
        patch.setattr(os, "lstat", stat_mocks[1])
        assert scan_relative_paths(tmp_path) == ["d/" * depth + "a.jpg"]
    assert sum(mock.call_count for mock in stat_mocks) < 3 * depth
