"""Edits that keep a file's size and mtime are noticed, and cloud placeholders are never opened."""

import os
import stat
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from tagger_app.catalog.search.filters import PhotoView
from tagger_app.files import cloud, reader, scanner
from tagger_app.files.versions import get_file_version
from tagger_app.files.volumes import read_fingerprint
from tagger_app.jobs.progress import JobControl
from tests.support import stubbable_worker
from tests.support.library_helpers import get_photos_by_filename

requires_ctime = pytest.mark.skipif(sys.platform == "win32", reason="ctime is the creation time on Windows")

XMP_PACKET = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:subject><rdf:Bag>'
    b"<rdf:li>Anna</rdf:li></rdf:Bag></dc:subject></rdf:Description></rdf:RDF></x:xmpmeta>"
)


@contextmanager
def change_only_ctime(path):
    """Restore the mtime of `path` after the block, until the clock has given it another ctime."""
    old_stat = path.stat()
    yield
    while path.stat().st_ctime_ns == old_stat.st_ctime_ns or path.stat().st_mtime_ns != old_stat.st_mtime_ns:
        os.utime(path, ns=(old_stat.st_atime_ns, old_stat.st_mtime_ns))


def spy_on_reads(monkeypatch):
    """Return a mock that records each read of a photo by the in-process worker."""
    read_photo = Mock(wraps=reader.read_photo)
    monkeypatch.setattr(stubbable_worker, "read_photo", read_photo)
    return read_photo


@pytest.fixture(params=["flags", "stub"])
def evict_file(request, tmp_path, monkeypatch):
    """A context manager, within which the file or directory at its argument is in the cloud only."""

    @contextmanager
    def evict_with_flags(path):
        inode = path.stat().st_ino
        with monkeypatch.context() as patch:
            for module in (cloud, scanner):
                patch.setattr(module, "is_cloud_placeholder", lambda stat_result: stat_result.st_ino == inode)
            yield

    @contextmanager
    def evict_with_stub(path):
        stub_path = path.with_name(f".{path.name}.icloud")
        stub_path.write_bytes(b"bplist00")
        cloud_path = path.rename(tmp_path / "cloud")
        yield
        assert not path.exists()
        cloud_path.rename(path)
        stub_path.unlink()

    return evict_with_flags if request.param == "flags" else evict_with_stub


@requires_ctime
@pytest.mark.parametrize("name", ["a.jpg", "a.jpg.xmp"])
def test_edit_that_keeps_size_and_mtime_is_noticed(library_fixture, name):
    library_fixture.add_photo("a.jpg", xmp=XMP_PACKET if name == "a.jpg" else b"")
    path = library_fixture.directory / name
    if name != "a.jpg":
        path.write_bytes(XMP_PACKET)
    library_fixture.scan_and_ingest()
    with change_only_ctime(path):
        path.write_bytes(path.read_bytes().replace(b"Anna", b"Emma"))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Emma"}


@requires_ctime
def test_new_ctime_alone_costs_one_hash_and_no_decoding(library_fixture, monkeypatch):
    path = library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    with change_only_ctime(path):
        path.chmod(0o600)
    read_photo = spy_on_reads(monkeypatch)
    monkeypatch.setattr(reader, "decode_image", decode_image := Mock(wraps=reader.decode_image))
    for _ in range(2):
        library_fixture.scan_and_ingest()
    assert (read_photo.call_count, decode_image.call_count) == (1, 0)


def test_creation_time_is_no_part_of_a_version_on_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert get_file_version(tmp_path.stat()).ctime_ns == 0


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has volume serial numbers")
def test_device_number_is_no_fingerprint(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(f_fsid=tmp_path.stat().st_dev))
    other_drive = Mock(stat=lambda: SimpleNamespace(st_dev=-1))
    assert read_fingerprint(str(tmp_path), fixed_directory=other_drive) is None
    assert read_fingerprint(str(tmp_path), fixed_directory=tmp_path) is not None


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"st_file_attributes": 0x400000}, True),
        ({"st_file_attributes": 0x40000}, True),
        ({"st_file_attributes": stat.FILE_ATTRIBUTE_OFFLINE}, True),
        ({"st_file_attributes": stat.FILE_ATTRIBUTE_REPARSE_POINT | 0x80000}, False),  # pinned, so local
        ({"st_flags": stat.SF_DATALESS}, True),
        ({"st_flags": stat.UF_COMPRESSED}, False),
        ({}, False),
    ],
)
def test_placeholder_is_recognized_by_its_flags(fields, expected):
    assert cloud.is_cloud_placeholder(SimpleNamespace(**fields)) is expected


@pytest.mark.parametrize("name", ["sub/a.jpg", "sub"])
def test_evicted_photo_is_offline_and_never_read(library_fixture, evict_file, monkeypatch, name):
    library = library_fixture.library
    (library_fixture.directory / "sub").mkdir()
    library_fixture.add_photo("sub/a.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("sub/a.jpg", add=["Anna"])
    read_photo = spy_on_reads(monkeypatch)
    with evict_file(library_fixture.directory / name):
        for _ in range(2):
            library_fixture.scan_and_ingest()
        assert library_fixture.export_xmp().offline_photo_count == 1
        assert list(get_photos_by_filename(library, PhotoView.OFFLINE)) == ["a.jpg"]
        assert library.list_disconnected_drives() == []
        assert "in the cloud" in library_fixture.notices[-1]
        read_photo.assert_not_called()
    library_fixture.scan_and_ingest()
    assert get_photos_by_filename(library)["a.jpg"].status == "ok"
    assert library_fixture.get_tag_paths("sub/a.jpg") == {"Anna"}


def test_new_placeholder_is_offline_until_it_is_downloaded(library_fixture, evict_file):
    with evict_file(library_fixture.add_photo("a.jpg", xmp=XMP_PACKET)):
        library_fixture.scan_and_ingest()
        photo = get_photos_by_filename(library_fixture.library)["a.jpg"]
        assert (photo.status, photo.thumbnail_path) == ("offline", None)
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Anna"}


def test_evicted_sidecar_keeps_its_keywords_and_is_not_written(library_fixture, evict_file):
    library_fixture.add_photo("a.jpg")
    sidecar_path = library_fixture.directory / "a.jpg.xmp"
    sidecar_path.write_bytes(XMP_PACKET)
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["Emma"])
    with evict_file(sidecar_path):
        library_fixture.scan_and_ingest()
        assert library_fixture.export_xmp().sidecar_count == 0
        assert library_fixture.get_tag_paths("a.jpg") == {"Anna", "Emma"}
    assert sidecar_path.read_bytes() == XMP_PACKET


@pytest.mark.parametrize("evict_file", ["flags"], indirect=True)
def test_photo_moved_in_the_cloud_is_not_forgotten(library_fixture, evict_file):
    library = library_fixture.library
    path = library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["Anna"])
    with evict_file(path.rename(path.with_name("b.jpg"))):
        library_fixture.scan_and_ingest()
        assert library.forget_photos(library.prepare_forget(JobControl())) == 0
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("b.jpg") == {"Anna"}
