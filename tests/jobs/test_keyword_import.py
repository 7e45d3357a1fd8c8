"""Keywords in files become confirmed tags, and later changes on either side are merged."""

import os
import shutil
import sys

import pytest
from PIL import Image, ImageEnhance

from tagger_app.catalog.annotations import store
from tests.support.images import create_random_image, create_xmp, write_dng


def test_embedded_keywords_and_both_sidecars_become_training_annotations(library_fixture):
    library_fixture.add_photo("a.jpg", xmp=create_xmp(["Dog", "Colca"]))
    library_fixture.write_file("a.xmp", create_xmp(["Orte", "Peru", "Colca"], ["Orte|Peru|Colca"]))
    library_fixture.write_file(
        "a.jpg.xmp", create_xmp(["AC/DC", "Paris, France", "007"], digikam=["Orte/日本"])
    )
    library_fixture.scan_and_ingest()
    expected_paths = {"animal|dog", "Orte|Peru|Colca", "Orte|日本", "AC/DC", "Paris, France", "007"}
    assert library_fixture.get_tag_paths("a.jpg") == expected_paths

    catalog = library_fixture.library._catalog
    rows_by_photo = {library_fixture.get_photo_id("a.jpg"): 0}
    snapshot = store.load_feedback_snapshot(catalog.database, catalog.tags.get_tree(), rows_by_photo, None)
    signs_and_sources = [(annotation.is_positive, annotation.source) for annotation in snapshot.annotations]
    assert signs_and_sources == [(True, "keyword")] * 6
    assert library_fixture.library.undo_history.get_labels() == (None, None)  # an import is no undo step


def test_keyword_maps_to_builtin_tag_only_if_ancestors_match(library_fixture):
    library_fixture.library.tags.add_tags(["bird|turkey"])
    expected_paths_by_keyword = {
        "Animals|Dogs": "animal|dog",
        "Animals|Poodle": "animal|dog|poodle",
        "Dog|Rex": "animal|dog|Rex",
        "People|Rose": "person|Rose",
        "Places|Turkey": "place|Turkey",
        "Turkey|Istanbul": "Turkey|Istanbul",
        "Rose|Birthday": "Rose|Birthday",
        "Pets|Kitten": "Pets|Kitten",
    }
    library_fixture.add_photo("a.jpg", xmp=create_xmp(lightroom=list(expected_paths_by_keyword)))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == set(expected_paths_by_keyword.values())


def test_sidecar_rating_overrides_embedded_rating(library_fixture):
    def scan_and_get_rating():
        library_fixture.scan_and_ingest()
        photo_id = library_fixture.get_photo_id("a.jpg")
        return library_fixture.library.photos.get_photos([photo_id])[photo_id].rating

    library_fixture.add_photo("a.jpg", xmp=create_xmp())  # `create_xmp` always writes a rating of 4
    assert scan_and_get_rating() == 4
    library_fixture.write_file("a.xmp", create_xmp().replace(b'Rating="4"', b'Rating="2"'))
    assert scan_and_get_rating() == 2
    library_fixture.add_photo("a.jpg", xmp=create_xmp(["Lima"]))
    assert scan_and_get_rating() == 2


def test_hierarchical_keyword_replaces_flat_keyword(library_fixture):
    library_fixture.add_photo("a.jpg", xmp=create_xmp(["Rose"]))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"plant|flower|rose"}
    library_fixture.write_file("a.xmp", create_xmp(["Rose"], ["People|Rose"]))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"person|Rose"}


@pytest.mark.parametrize("field", ["subject", "lightroom", "digikam"])
def test_keyword_removed_from_one_field_is_removed_and_not_exported(library_fixture, field):
    directory = library_fixture.directory
    library_fixture.add_photo("a.jpg", xmp=create_xmp(["Anna", "Lima"]))
    keywords_by_field = {  # Anna is last in each field
        "subject": ["Family", "Lima", "Anna"],
        "lightroom": ["Lima", "Family|Anna"],
        "digikam": ["Lima", "Family/Anna"],
    }
    library_fixture.write_file("a.xmp", create_xmp(**keywords_by_field))
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["Mine"])

    edited_keywords_by_field = keywords_by_field | {field: keywords_by_field[field][:-1]}
    library_fixture.write_file("a.xmp", create_xmp(**edited_keywords_by_field))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Lima", "Mine"}
    library_fixture.export_xmp()
    assert b"Anna" not in (directory / "a.xmp").read_bytes()
    shutil.copy(directory / "a.jpg", directory / "copy.jpg")
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Lima", "Mine"}

    library_fixture.write_file("a.xmp", create_xmp(**keywords_by_field))  # the other program adds it again
    library_fixture.scan_and_ingest()
    assert "Family|Anna" in library_fixture.get_tag_paths("a.jpg")


def test_embedded_keyword_removed_during_a_move_is_removed(library_fixture):
    library_fixture.add_photo("a.jpg", scene_seed=1, xmp=create_xmp(["Lima", "Anna"]))
    library_fixture.scan_and_ingest()
    path = library_fixture.add_photo("a.jpg", scene_seed=1, xmp=create_xmp(["Lima"]))
    path.rename(path.with_name("b.jpg"))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("b.jpg") == {"Lima"}


def test_user_annotations_take_precedence_over_keyword_changes(library_fixture):
    library_fixture.add_photo("a.jpg")
    library_fixture.write_file("a.xmp", create_xmp(["Clicked", "Cleared"]))
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["Clicked"], remove=["dog"])
    photo_id = library_fixture.get_photo_id("a.jpg")
    library_fixture.library.annotations.clear_annotations([photo_id], library_fixture.get_tag_id("Cleared"))

    library_fixture.write_file("a.xmp", create_xmp(["Cleared", "dog", "poodle", "New"]))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Clicked", "New"}
    assert library_fixture.get_tag_paths("a.jpg", "rejected") == {"animal|dog"}


@pytest.mark.parametrize("invalid_content", [b"", b"<x:xmpmeta", b"<html/>"])
def test_unreadable_sidecar_counts_as_unchanged(library_fixture, invalid_content):
    library_fixture.add_photo("a.jpg")
    library_fixture.write_file("a.xmp", create_xmp(["Lima", "Anna"]))
    library_fixture.scan_and_ingest()
    library_fixture.write_file("a.xmp", invalid_content)
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Lima", "Anna"}
    assert "a.xmp" in library_fixture.notices[0]
    library_fixture.write_file("a.xmp", create_xmp(["Lima"]))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Lima"}


def test_losing_a_whole_field_sidecar_or_metadata_block_removes_no_tags(library_fixture):
    path = library_fixture.add_photo("a.jpg", xmp=create_xmp(["Embedded"]))
    library_fixture.write_file("a.xmp", create_xmp(["Lima", "Anna"], digikam=["Lima", "Family/Anna"]))
    library_fixture.scan_and_ingest()
    library_fixture.write_file("a.xmp", create_xmp(["Lima", "Anna"]))  # a program that writes only one field
    library_fixture.scan_and_ingest()
    (library_fixture.directory / "a.xmp").unlink()
    with Image.open(path) as image:
        ImageEnhance.Brightness(image).enhance(1.2).save(path)  # an editor that saves no metadata
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Embedded", "Lima", "Family|Anna"}


def test_old_keywords_do_not_recreate_renamed_or_merged_tags(library_fixture):
    old_xmp = create_xmp(["Anna", "Hund"], ["Family|Anna", "Hund"])
    library_fixture.add_photo("a.jpg", xmp=old_xmp)
    library_fixture.scan_and_ingest()
    tags = library_fixture.library.tags
    tags.rename_tag(library_fixture.get_tag_id("Anna"), "Anne")
    tags.rename_tag(library_fixture.get_tag_id("|Family"), "Kin")
    tags.merge_tag(library_fixture.get_tag_id("Hund"), library_fixture.get_tag_id("dog"))

    library_fixture.write_file("a.xmp", old_xmp)
    library_fixture.add_photo("b.jpg", xmp=old_xmp)
    library_fixture.add_photo("c.jpg", xmp=create_xmp(["anna"], ["Family|Ben"]))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Kin|Anne", "animal|dog"}
    assert library_fixture.get_tag_paths("b.jpg") == {"Kin|Anne", "animal|dog"}
    assert library_fixture.get_tag_paths("c.jpg") == {"Kin|Anne", "Kin|Ben"}

    library_fixture.export_xmp()
    library_fixture.scan_and_ingest()
    sidecar_text = "".join(path.read_text("utf-8") for path in library_fixture.directory.glob("*.xmp"))
    assert "Kin|Anne" in sidecar_text
    assert not any(old_name in sidecar_text.lower() for old_name in ("anna", "hund", "family"))
    assert library_fixture.get_tag_paths("a.jpg") == {"Kin|Anne", "animal|dog"}


def test_new_image_under_reused_name_ignores_unchanged_sidecar(library_fixture):
    for stem in ("a", "b"):
        library_fixture.add_photo(f"{stem}.jpg")
        library_fixture.write_file(f"{stem}.xmp", create_xmp(["Lima"]))
    library_fixture.scan_and_ingest()
    library_fixture.add_photo("a.jpg", scene_seed=1)
    library_fixture.add_photo("b.jpg", scene_seed=2)
    library_fixture.write_file("b.xmp", create_xmp(["Lima", "Its own"]))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == set()
    assert library_fixture.get_tag_paths("b.jpg") == {"Lima", "Its own"}


def test_raw_sidecar_applies_to_paired_jpeg_but_not_to_unrelated_same_stem_file(library_fixture):
    for stem, raw_seed, jpeg_seed in (("pair", 1, 1), ("unrelated", 2, 3)):
        raw_image = create_random_image(raw_seed, (384, 256))
        write_dng(library_fixture.directory / f"{stem}.dng", raw_image, raw_image)
        library_fixture.add_photo(f"{stem}.jpg", scene_seed=jpeg_seed)
        library_fixture.write_file(f"{stem}.xmp", create_xmp(["Lima"]))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_photo_id("pair.jpg") == library_fixture.get_photo_id("pair.dng")
    assert library_fixture.get_tag_paths("pair.jpg") == {"Lima"}
    assert library_fixture.get_tag_paths("unrelated.dng") == {"Lima"}
    assert library_fixture.get_tag_paths("unrelated.jpg") == set()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_non_unicode_filename_round_trips_through_sidecar_and_csv(
    library_fixture, second_library_fixture, tmp_path
):
    filename = os.fsdecode(b"caf\xe9.jpg")
    library_fixture.add_photo(filename, scene_seed=1)
    library_fixture.write_file(f"{filename}.xmp", create_xmp(["Lima"]))
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo(filename, add=["Mine"])
    assert library_fixture.export_xmp().sidecar_count == 1

    (library_fixture.directory / f"{filename}.xmp").unlink()
    library_fixture.library.csv_transfer.export_csv(tmp_path / "all.csv")
    second_library_fixture.scan_and_ingest()
    second_library_fixture.library.csv_transfer.import_csv(tmp_path / "all.csv")
    assert second_library_fixture.get_tag_paths(filename) == {"Lima", "Mine"}
