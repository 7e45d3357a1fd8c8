"""Each copy of a photo has its own keywords, and only the user's verdicts reach all of them."""

import os

import pytest

from tagger_app.catalog.keywords.sync import KeywordSync
from tagger_app.catalog.schema import files
from tagger_app.tag_tree import MAX_NAME_LENGTH, MAX_PATH_DEPTH
from tests.support.images import (
    create_random_image,
    create_xmp,
    read_keywords_with_exiftool,
    requires_exiftool,
    write_dng,
)
from tests.support.sidecars import list_sidecar_names, read_sidecar_keywords


def write_copy(library_fixture, name, *keywords):
    """Save the image that all copies share as `name`, with `keywords` embedded."""
    options = {"xmp": create_xmp(keywords)} if keywords else {}
    return library_fixture.add_photo(name, scene_seed=1, **options)


@pytest.mark.parametrize("master_state", ["present", "deleted", "added later"])
def test_stripping_a_copy_withdraws_only_its_own_keywords(library_fixture, master_state):
    write_copy(library_fixture, "copy.jpg", "Anna", "Lima", "Draft")
    if master_state != "added later":
        master_path = write_copy(library_fixture, "master.jpg", "Anna", "Lima")
    library_fixture.scan_and_ingest()
    library_fixture.export_xmp()
    if master_state == "deleted":
        master_path.unlink()
    write_copy(library_fixture, "copy.jpg")
    library_fixture.scan_and_ingest()
    if master_state == "added later":
        write_copy(library_fixture, "master.jpg", "Anna", "Lima")
        library_fixture.scan_and_ingest()

    library_fixture.export_xmp()
    assert library_fixture.get_tag_paths("copy.jpg") == {"Anna", "Lima"}
    assert read_sidecar_keywords(library_fixture, "master.jpg.xmp") == ["Anna", "Lima"]
    assert read_sidecar_keywords(library_fixture, "copy.jpg.xmp") == []


def test_stripping_a_file_keeps_the_keywords_of_another_programs_sidecar(library_fixture):
    write_copy(library_fixture, "a.jpg", "Anna", "Lima")
    library_fixture.write_file("a.xmp", create_xmp(["Anna"]))
    library_fixture.scan_and_ingest()
    write_copy(library_fixture, "a.jpg")
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Anna"}


def test_deleted_copy_does_not_block_a_removal_and_restores_the_keyword_when_it_returns(
    library_fixture, tmp_path
):
    write_copy(library_fixture, "a.jpg", "Anna", "Lima")
    path = write_copy(library_fixture, "b.jpg", "Anna", "Lima")
    library_fixture.scan_and_ingest()
    path.rename(tmp_path / "b.jpg")
    write_copy(library_fixture, "a.jpg", "Lima")
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Lima"}
    (tmp_path / "b.jpg").rename(path)
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Anna", "Lima"}


@requires_exiftool
def test_copies_receive_verdicts_but_not_each_others_keywords(library_fixture):
    master_path = write_copy(library_fixture, "master.jpg", "12 Elm St", "Wrong")
    copy_path = write_copy(library_fixture, "web.jpg", "Wrong")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("master.jpg", add=["Mine"], remove=["Wrong"])
    assert not library_fixture.export_xmp(embed_in_files=True).errors_by_path
    assert read_keywords_with_exiftool(master_path)["Subject"] == ["12 Elm St", "Mine"]
    assert read_keywords_with_exiftool(copy_path)["Subject"] == ["Mine"]
    assert read_sidecar_keywords(library_fixture, "web.jpg.xmp") == ["Mine"]


@pytest.mark.parametrize("edit", ["add", "remove"])
def test_undo_after_an_export_returns_a_keyword_to_its_own_file_only(library_fixture, edit):
    write_copy(library_fixture, "master.jpg", "Anna")
    write_copy(library_fixture, "web.jpg")
    library_fixture.write_file("web.jpg.xmp", create_xmp())
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("master.jpg", **{edit: ["Anna"]})
    library_fixture.export_xmp()
    library_fixture.library.undo_history.undo()
    library_fixture.export_xmp()
    assert read_sidecar_keywords(library_fixture, "master.jpg.xmp") == ["Anna"]
    assert read_sidecar_keywords(library_fixture, "web.jpg.xmp") == []


@pytest.mark.parametrize(
    ("remover", "expected_paths"),
    [("another program", {"Lima"}), pytest.param("export", {"Anna", "Lima"}, marks=requires_exiftool)],
)
def test_undo_restores_a_rejected_keyword_unless_another_program_removed_it(
    library_fixture, remover, expected_paths
):
    write_copy(library_fixture, "a.jpg", "Anna", "Lima")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", remove=["Anna"])
    library_fixture.export_xmp(embed_in_files=remover == "export")
    if remover == "another program":
        write_copy(library_fixture, "a.jpg", "Lima")
    library_fixture.scan_and_ingest()
    library_fixture.library.undo_history.undo()
    library_fixture.export_xmp()
    assert library_fixture.get_tag_paths("a.jpg") == expected_paths
    assert read_sidecar_keywords(library_fixture, "a.jpg.xmp") == sorted(expected_paths)
    write_copy(library_fixture, "restored.jpg", "Anna", "Lima")
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Anna", "Lima"}


def test_renamed_keyword_of_a_deleted_master_does_not_reach_the_copy(library_fixture):
    master_path = write_copy(library_fixture, "master.jpg", "Anna")
    write_copy(library_fixture, "web.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.library.tags.rename_tag(library_fixture.get_tag_id("Anna"), "Anne")
    master_path.unlink()
    library_fixture.scan_and_ingest()
    library_fixture.export_xmp()
    assert library_fixture.get_tag_paths("web.jpg") == {"Anne"}
    assert list_sidecar_names(library_fixture) == []


def test_released_state_is_distributed_to_the_files_that_supplied_it(library_fixture):
    write_copy(library_fixture, "master.jpg", "Anna")
    write_copy(library_fixture, "web.jpg", "Lima")
    for name in ("master.jpg.xmp", "web.jpg.xmp"):  # as release 0.1.0 exported them
        library_fixture.write_file(name, create_xmp(["Anna", "Lima"], ["Anna", "Lima"]))
    library_fixture.scan_and_ingest()
    with library_fixture.library._catalog.database.begin_write() as connection:
        connection.execute(files.update().values(keyword_state=None))
    (library_fixture.directory / "web.jpg.xmp").unlink()
    library_fixture.export_xmp()
    assert library_fixture.get_tag_paths("web.jpg") == {"Anna", "Lima"}
    assert read_sidecar_keywords(library_fixture, "web.jpg.xmp") == ["Lima"]
    assert read_sidecar_keywords(library_fixture, "master.jpg.xmp") == ["Anna", "Lima"]


def test_jpeg_does_not_receive_the_keywords_of_its_raw(library_fixture):
    image = create_random_image(1, (384, 256))
    write_dng(library_fixture.directory / "a.dng", image, image)
    write_copy(library_fixture, "a.jpg")
    library_fixture.write_file("a.dng.xmp", create_xmp(["Anna"]))
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["Mine"])
    library_fixture.export_xmp()
    assert read_sidecar_keywords(library_fixture, "a.dng.xmp") == ["Anna", "Mine"]
    assert read_sidecar_keywords(library_fixture, "a.jpg.xmp") == ["Mine"]


def test_flat_name_in_one_copy_and_its_path_in_another_are_one_tag(library_fixture):
    write_copy(library_fixture, "web.jpg", "Rose")
    library_fixture.scan_and_ingest()
    library_fixture.add_photo("master.jpg", scene_seed=1, xmp=create_xmp(["Rose"], ["People|Rose"]))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("web.jpg") == {"person|Rose"}
    library_fixture.export_xmp()
    assert read_sidecar_keywords(library_fixture, "web.jpg.xmp") == ["Rose"]
    write_copy(library_fixture, "master.jpg")
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("web.jpg") == {"person|Rose"}


def test_rating_goes_when_it_is_removed_from_its_sidecar(library_fixture):
    def scan_and_get_rating():
        library_fixture.scan_and_ingest()
        photo_id = library_fixture.get_photo_id("a.jpg")
        return library_fixture.library.photos.get_photos([photo_id])[photo_id].rating

    library_fixture.add_photo("a.jpg")
    library_fixture.write_file("a.xmp", create_xmp())
    assert scan_and_get_rating() == 4
    library_fixture.write_file("a.xmp", b"<x:xmpmeta")
    assert scan_and_get_rating() == 4
    library_fixture.write_file("a.xmp", create_xmp().replace(b'xmp:Rating="4"', b""))
    assert not scan_and_get_rating()


def test_keywords_beyond_the_limits_are_reported_and_stay_in_the_file(library_fixture):
    deepest = "|".join(f"level {index}" for index in range(MAX_PATH_DEPTH))
    # "Dog" is the second level of a built-in path, so the third keyword is too deep as a tag.
    dropped = ["x" * (MAX_NAME_LENGTH + 1), f"{deepest}|more", deepest.replace("level 0", "Dog")]
    library_fixture.add_photo("a.jpg", xmp=create_xmp(lightroom=[deepest, *dropped]))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {deepest}
    assert ["a.jpg" in notice for notice in library_fixture.notices] == [True, True]
    assert "and 1 other" in "".join(library_fixture.notices)
    library_fixture.export_xmp()
    assert read_sidecar_keywords(library_fixture, "a.jpg.xmp") == sorted([deepest, *dropped])


def test_export_merges_an_edit_that_keeps_size_and_mtime(library_fixture):
    path = write_copy(library_fixture, "a.jpg", "Anna")
    library_fixture.scan_and_ingest()
    old_stat = path.stat()
    path.write_bytes(path.read_bytes().replace(b"Anna", b"Emma"))
    os.utime(path, ns=(old_stat.st_atime_ns, old_stat.st_mtime_ns))
    library_fixture.export_xmp()
    assert "Emma" in read_sidecar_keywords(library_fixture, "a.jpg.xmp")


def test_export_that_is_killed_before_its_record_changes_no_tags(library_fixture, monkeypatch):
    library_fixture.add_photo("a.jpg")
    library_fixture.write_file("a.xmp", create_xmp(["Anna", "Lima"]))
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["Mine"], remove=["Anna"])
    with monkeypatch.context() as patch:
        patch.setattr(KeywordSync, "finish_export", lambda *_arguments: None)
        library_fixture.export_xmp()
    assert read_sidecar_keywords(library_fixture, "a.xmp") == ["Lima", "Mine"]
    library_fixture.library.undo_history.undo()
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Anna", "Lima"}
    library_fixture.export_xmp()
    assert read_sidecar_keywords(library_fixture, "a.xmp") == ["Anna", "Lima"]


@pytest.mark.parametrize("keywords", [["Anna", "Lima"], ["Lima"]])
def test_dropped_fields_remove_only_the_keywords_that_no_other_field_has(library_fixture, keywords):
    library_fixture.add_photo("a.jpg")
    library_fixture.write_file("a.xmp", create_xmp(keywords, keywords, keywords))
    library_fixture.scan_and_ingest()
    library_fixture.write_file("a.xmp", create_xmp(["Lima"]))
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Lima"}
