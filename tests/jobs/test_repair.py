"""A scan notices damaged embeddings, and remakes damaged thumbnails."""

import shutil

import pytest
from PIL import Image

from tagger_app.catalog.photos import thumbnail_scrub
from tests.support.library_helpers import append_embedding_records, get_photos_by_filename


@pytest.fixture
def thumbnail_paths(library_fixture):
    """The thumbnails of three scanned photos, in order of photo id."""
    for name in ("a.jpg", "b.jpg", "c.jpg"):
        library_fixture.add_photo(name)
    library_fixture.scan_and_ingest()
    photos = get_photos_by_filename(library_fixture.library).values()
    return [photo.thumbnail_path for photo in sorted(photos, key=lambda photo: photo.id)]


@pytest.mark.parametrize("damage", ["deleted", "zeroed", "truncated", "flipped", "swapped"])
def test_damaged_thumbnail_is_remade(library_fixture, thumbnail_paths, damage):
    path, other_path, _ = thumbnail_paths
    data = path.read_bytes()
    damaged_data = {
        "zeroed": bytes(len(data)),
        "truncated": data[:-100],
        "flipped": data[:-100] + bytes([data[-100] ^ 1]) + data[-99:],
        "swapped": other_path.read_bytes(),
    }
    if damage == "deleted":
        shutil.rmtree(path.parent.parent)
    else:
        path.write_bytes(damaged_data[damage])
    library_fixture.scan_and_ingest()
    assert path.read_bytes() == data
    with Image.open(path) as image:
        image.load()


def test_scrub_advances_and_checks_all_after_a_finding(library_fixture, thumbnail_paths, monkeypatch):
    monkeypatch.setattr(thumbnail_scrub, "PHOTOS_PER_SCRUB", 1)
    for path in thumbnail_paths[1:]:
        path.unlink()
    library_fixture.scan_and_ingest()
    assert [path.exists() for path in thumbnail_paths] == [True, False, False]
    library_fixture.scan_and_ingest()
    assert all(path.exists() for path in thumbnail_paths)


def test_scan_reports_missing_embeddings(library_fixture, thumbnail_paths):
    library = library_fixture.library
    append_embedding_records(library, dict.fromkeys(library.photos.list_ids(), b"ab"))
    library._catalog.embeddings.get_path(1).unlink()
    for _ in range(2):
        library_fixture.scan_and_ingest()
    (notice,) = library_fixture.notices
    assert "3 photos" in notice and "damaged or missing" in notice
