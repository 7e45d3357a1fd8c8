"""The paths that a CSV export may write."""

import pytest

from tagger_app.errors import TaggerError
from tagger_app.files import annotation_csv
from tagger_app.files.export_paths import check_export_path
from tests.support.images import create_random_image, create_xmp


@pytest.fixture(autouse=True)
def populate_directory(tmp_path):
    """Create a photo, a sidecar, a catalog and links to them."""
    create_random_image(1).save(tmp_path / "a.jpg")
    (tmp_path / "a.xmp").write_bytes(create_xmp(["Lima"]))
    (tmp_path / "other/models").mkdir(parents=True)
    (tmp_path / "other/catalog.sqlite").write_bytes(b"SQLite format 3\0")
    (tmp_path / "other/models/head.json").write_text("{}")
    (tmp_path / "models").symlink_to("other/models")
    (tmp_path / "photo-symlink.csv").symlink_to("a.jpg")
    (tmp_path / "model-symlink.csv").symlink_to("other/models/head.json")
    (tmp_path / "photo-link.csv").hardlink_to(tmp_path / "a.jpg")
    (tmp_path / "sidecar-link.csv").hardlink_to(tmp_path / "a.xmp")
    (tmp_path / "other.csv").write_text("a,b\n", "utf-16")
    (tmp_path / "empty").touch()


@pytest.mark.parametrize(
    "name",
    [
        "a.jpg", "A.JPG", "a.jpg.", "a.xmp", "a.jpg.xmp", "other/catalog.sqlite", "other/catalog.sqlite-wal",
        "models/head.json", "models/../catalog.sqlite", "photo-symlink.csv", "model-symlink.csv",
        "photo-link.csv", "sidecar-link.csv",
    ],
)  # fmt: skip
def test_photo_sidecar_and_catalog_paths_are_refused(tmp_path, name):
    with pytest.raises(TaggerError, match="Cannot export to"):
        check_export_path(tmp_path / name)


@pytest.mark.parametrize("name", ["new.csv", "new", "empty", "other.csv", "other/verdicts.csv"])
def test_other_path_is_allowed_before_and_after_an_export(tmp_path, name):
    check_export_path(tmp_path / name)
    annotation_csv.write_rows(tmp_path / name, [])
    check_export_path(tmp_path / name)


def test_csv_export_does_not_overwrite_photo(library, tmp_path):
    original_content = (tmp_path / "a.jpg").read_bytes()
    with pytest.raises(TaggerError, match="name of a photo"):
        library.csv_transfer.export_csv(tmp_path / "a.jpg")
    assert (tmp_path / "a.jpg").read_bytes() == original_content
