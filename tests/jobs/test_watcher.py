"""A library with a running scheduler detects changes in its root directories and keeps sidecars in sync."""

import shutil
import time
from types import SimpleNamespace

import pytest

from tagger_app.catalog.search.filters import PhotoView
from tagger_app.errors import TaggerError
from tagger_app.jobs import watcher
from tests.support.images import create_xmp
from tests.support.library_helpers import get_photos_by_filename
from tests.support.polling import wait_until


@pytest.fixture
def unscanned_library(library_fixture):
    """A library without a model, whose root holds a.jpg. Its scheduler has not been started."""
    library = library_fixture.library
    library.settings.update(model_directory=str(library_fixture.directory))  # a directory without a model
    library.roots.add_root(library_fixture.directory)
    library_fixture.add_photo("a.jpg")
    return library


def is_decoded(library, filename):
    """Return whether `filename` is in the library and has been read, which records its dimensions."""
    photo = get_photos_by_filename(library).get(filename)
    return photo is not None and photo.width is not None


def test_changes_are_detected_and_partial_copy_is_read_once_complete(library_fixture, unscanned_library):
    library, directory = unscanned_library, library_fixture.directory
    complete_content = library_fixture.add_photo("slow.jpg").read_bytes()
    library_fixture.write_file("slow.jpg", complete_content[:700])
    library.settings.update(should_sync_sidecars=True)
    library.scheduler.start()
    wait_until(lambda: is_decoded(library, "a.jpg"))
    wait_until(lambda: "slow.jpg" in get_photos_by_filename(library, PhotoView.UNREADABLE))

    library_fixture.annotate_photo("a.jpg", add=["dog"])
    wait_until((directory / "a.jpg.xmp").exists)
    library_fixture.write_file("slow.jpg", complete_content)
    wait_until(lambda: is_decoded(library, "slow.jpg"))

    (directory / "new").mkdir()
    library_fixture.add_photo("new/b.jpg")
    library_fixture.write_file("slow.xmp", create_xmp(["Lima"]))
    wait_until(lambda: is_decoded(library, "b.jpg") and library_fixture.get_tag_paths("slow.jpg") == {"Lima"})
    shutil.rmtree(directory / "new")
    wait_until(lambda: "b.jpg" not in get_photos_by_filename(library))


def test_scan_skips_thumbnails_of_catalog_inside_root(library_fixture):
    library = library_fixture.library
    library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    nested_catalog = library_fixture.directory / "catalog"
    shutil.copytree(library.directory / "thumbnails", nested_catalog / "thumbnails")
    shutil.copy(library._catalog.database.path, nested_catalog)
    library_fixture.scan_and_ingest()
    assert list(get_photos_by_filename(library)) == ["a.jpg"]


def test_roots_are_polled_when_file_events_are_unavailable(library_fixture, unscanned_library, monkeypatch):
    def raise_watch_limit_error(*_arguments):
        raise TaggerError("The limit on watches is reached.")

    library, directory = unscanned_library, library_fixture.directory
    monkeypatch.setattr(watcher, "TICK_SECONDS", 0.02)
    library.scheduler._watcher._worker.watcher = SimpleNamespace(wait_for_changes=raise_watch_limit_error)
    library.scheduler.start()
    wait_until(lambda: is_decoded(library, "a.jpg"))

    unplugged_directory = directory.rename(directory.with_name("unplugged"))
    wait_until(lambda: get_photos_by_filename(library, PhotoView.OFFLINE))
    unplugged_directory.rename(directory)
    wait_until(lambda: not get_photos_by_filename(library, PhotoView.OFFLINE))

    time.sleep(0.3)  # lets the rescan that follows the drive's return finish
    library_fixture.add_photo("b.jpg")
    monkeypatch.setattr(watcher, "RESCAN_INTERVAL_SECONDS", 1)
    wait_until(lambda: is_decoded(library, "b.jpg"))
