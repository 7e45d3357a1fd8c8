"""Exporting tags to sidecars and photo files, so that other programs read them and nothing else changes."""

import errno
import os

import pillow_jxl  # noqa: F401 (registers the format with Pillow)
import pytest

from tagger_app.errors import TaggerError
from tagger_app.jobs.pipeline import Trigger
from tests.support.images import (
    create_random_image,
    create_xmp,
    read_keywords_with_exiftool,
    requires_exiftool,
    run_exiftool,
    write_dng,
)
from tests.support.scripted_model import ScriptedModel
from tests.support.sidecars import list_sidecar_names, read_sidecar_keywords

SPECIAL_CHARACTER_NAMES = ["=1+1", "<b>x</b>", "50%_'", "Paris, France", "東京", "a &amp; b"]
# digiKam would read a slash as a level separator.
DIGIKAM_NAMES = [name.replace("/", "\N{DIVISION SLASH}") for name in SPECIAL_CHARACTER_NAMES]


def sync_sidecars(library_fixture):
    """Run the work that follows an annotation edit, which writes sidecars if the sync setting is on."""
    library_fixture.library.run_pending_work(library_fixture.job_control, Trigger.ANNOTATIONS)


@pytest.fixture
def photo_with_suggestions(library_fixture):
    """Adds a.jpg, with Lima confirmed, and animal|dog and landscape|beach suggested."""
    library_fixture.add_photo("a.jpg", scene_seed=1, xmp=create_xmp(["Lima"]))
    library_fixture.scan_and_ingest()
    model = ScriptedModel(library_fixture.library, library_fixture.worker)
    for tag_name in ("animal", "dog", "landscape", "beach"):
        model.set_margins(library_fixture.get_tag_id(tag_name), {library_fixture.get_photo_id("a.jpg"): 0.2})


@requires_exiftool
def test_three_keyword_fields_are_written_and_cleared_together(library_fixture, second_library_fixture):
    photo_path = library_fixture.add_photo("a.jpg")
    sidecar_path = library_fixture.directory / "a.jpg.xmp"
    original_content = photo_path.read_bytes()
    library_fixture.add_photo("untagged.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["dog", *SPECIAL_CHARACTER_NAMES], remove=["cat"])

    assert library_fixture.export_xmp().sidecar_count == 1
    assert library_fixture.export_xmp().sidecar_count == 0  # nothing has changed since
    assert list_sidecar_names(library_fixture) == ["a.jpg.xmp"]
    assert photo_path.read_bytes() == original_content
    assert read_keywords_with_exiftool(sidecar_path) == {
        "Subject": sorted(["dog", *SPECIAL_CHARACTER_NAMES]),
        "HierarchicalSubject": sorted(["animal|dog", *SPECIAL_CHARACTER_NAMES]),
        "TagsList": sorted(["animal/dog", *DIGIKAM_NAMES]),
    }
    second_library_fixture.scan_and_ingest()
    assert second_library_fixture.get_tag_paths("a.jpg") == library_fixture.get_tag_paths("a.jpg")

    library_fixture.library.undo_history.undo()
    library_fixture.export_xmp()
    assert read_keywords_with_exiftool(sidecar_path) == {}


def test_export_preserves_imported_keyword_spelling_and_path(library_fixture):
    library_fixture.add_photo("a.jpg", xmp=create_xmp(lightroom=["Animals|Dogs", "People|Rose"]))
    library_fixture.add_photo("b.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.add_photo("c.jpg", xmp=create_xmp(["DOG"]))
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("b.jpg", add=["dog", "poodle"])
    library_fixture.export_xmp()
    assert read_sidecar_keywords(library_fixture, "a.jpg.xmp") == ["Animals|Dogs", "People|Rose"]
    assert read_sidecar_keywords(library_fixture, "b.jpg.xmp") == ["Animals|Dogs", "Animals|Dogs|poodle"]
    assert read_sidecar_keywords(library_fixture, "c.jpg.xmp") == ["DOG"]


def test_empty_sidecar_fields_override_rejected_embedded_keyword(library_fixture):
    library_fixture.add_photo("a.jpg", xmp=create_xmp(["Lima"]))
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", remove=["Lima"])
    library_fixture.export_xmp()
    sidecar_text = (library_fixture.directory / "a.jpg.xmp").read_text(encoding="utf-8")
    assert "digiKam:TagsList" in sidecar_text
    assert "Lima" not in sidecar_text


def test_existing_sidecar_is_updated_and_keeps_other_programs_data(library_fixture):
    history_xml = '<xmp:History><rdf:Seq><rdf:li xmp:operation="exposure"/></rdf:Seq></xmp:History>'
    darktable_xmp = create_xmp(
        ["darktable", "format", "jpg"], ["darktable|format|jpg"], extra_xml=history_xml
    )
    library_fixture.add_photo("a.jpg")
    library_fixture.write_file("a.xmp", darktable_xmp)
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == set()
    library_fixture.annotate_photo("a.jpg", add=["dog"])
    library_fixture.export_xmp()
    assert list_sidecar_names(library_fixture) == ["a.xmp"]
    assert read_sidecar_keywords(library_fixture, "a.xmp") == ["animal|dog", "darktable|format|jpg"]
    assert history_xml in (library_fixture.directory / "a.xmp").read_text(encoding="utf-8")


def test_external_changes_since_scan_are_merged_before_export(library_fixture):
    library_fixture.add_photo("a.jpg", scene_seed=1, xmp=create_xmp(["Lima", "Anna"]))
    library_fixture.add_photo("b.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("b.jpg", add=["dog"])
    library_fixture.add_photo("a.jpg", scene_seed=1, xmp=create_xmp(["Lima"]))
    library_fixture.write_file("a.jpg.xmp", create_xmp(["New"]))
    library_fixture.add_photo("b.jpg", scene_seed=2)  # replaced by a different image
    assert not library_fixture.export_xmp().errors_by_path
    assert list_sidecar_names(library_fixture) == ["a.jpg.xmp"]
    assert read_sidecar_keywords(library_fixture, "a.jpg.xmp") == ["Lima", "New"]


def test_lightroom_sidecar_name_is_used_unless_unrelated_files_share_the_stem(library_fixture):
    raw_image = create_random_image(1, (384, 256))
    write_dng(library_fixture.directory / "pair.dng", raw_image, raw_image)
    library_fixture.add_photo("pair.jpg", scene_seed=1)
    for filename in ("alone.jpg", "same.jpg", "same.png"):
        library_fixture.add_photo(filename)
    library_fixture.scan_and_ingest()
    for filename in ("pair.jpg", "alone.jpg", "same.jpg"):
        library_fixture.annotate_photo(filename, add=["dog"])
    library_fixture.library.settings.update(use_lightroom_sidecars=True)
    assert not library_fixture.export_xmp().errors_by_path
    assert list_sidecar_names(library_fixture) == ["alone.xmp", "pair.xmp", "same.jpg.xmp"]

    library_fixture.add_photo("alone.png")  # an unrelated file with the same stem appears later
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("alone.png", add=["cat"])
    assert not library_fixture.export_xmp().errors_by_path
    assert library_fixture.get_tag_paths("alone.png") == {"animal|cat"}
    assert read_sidecar_keywords(library_fixture, "alone.png.xmp") == ["animal|cat"]
    assert library_fixture.get_tag_paths("alone.jpg") == {"animal|dog"}
    assert read_sidecar_keywords(library_fixture, "alone.xmp") == ["animal|dog"]


def test_suggestions_are_exported_on_request_and_never_imported_as_annotations(
    library_fixture, second_library_fixture, photo_with_suggestions
):
    library_fixture.export_xmp()
    assert read_sidecar_keywords(library_fixture, "a.jpg.xmp") == ["Lima"]
    library_fixture.export_xmp(include_suggestions=True)
    all_keywords = ["Lima", "animal|dog", "landscape|beach"]
    assert read_sidecar_keywords(library_fixture, "a.jpg.xmp") == all_keywords
    second_library_fixture.scan_and_ingest()
    assert second_library_fixture.get_tag_paths("a.jpg") == {"Lima"}

    # Another program drops `tagger:Suggested`, lists each path level as a keyword, and embeds the result.
    rewritten_xmp = create_xmp(["Lima", "animal", "dog", "landscape", "beach"], all_keywords)
    library_fixture.write_file("a.jpg.xmp", rewritten_xmp)
    library_fixture.add_photo("a.jpg", scene_seed=1, xmp=rewritten_xmp)
    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Lima"}
    library_fixture.export_xmp()
    library_fixture.scan_and_ingest()
    assert read_sidecar_keywords(library_fixture, "a.jpg.xmp") == ["Lima"]
    assert library_fixture.get_tag_paths("a.jpg") == {"Lima"}


def test_externally_removed_suggestion_is_not_rewritten_and_confirmed_one_is_unmarked(
    library_fixture, second_library_fixture, photo_with_suggestions
):
    library_fixture.export_xmp(include_suggestions=True)
    sidecar_path = library_fixture.directory / "a.jpg.xmp"
    sidecar_path.write_bytes(sidecar_path.read_bytes().replace(b"<rdf:li>landscape/beach</rdf:li>", b""))
    library_fixture.annotate_photo("a.jpg", add=["dog"])
    library_fixture.export_xmp(include_suggestions=True)
    assert b"beach" not in sidecar_path.read_bytes()
    second_library_fixture.scan_and_ingest()
    assert second_library_fixture.get_tag_paths("a.jpg") == {"Lima", "animal|dog"}


def test_unparsable_sidecar_is_never_overwritten(library_fixture):
    library = library_fixture.library
    sidecar_path = library_fixture.directory / "a.xmp"
    library_fixture.add_photo("a.jpg")
    library_fixture.add_photo("b.jpg")
    sidecar_path.write_bytes(b"<x:xmpmeta precious")
    library_fixture.scan_and_ingest()
    library.annotations.annotate_photos(library.photos.list_ids(), add=["dog"])
    result = library_fixture.export_xmp()
    assert result.sidecar_count == 1
    assert list(result.errors_by_path) == [str(sidecar_path)]
    assert sidecar_path.read_bytes() == b"<x:xmpmeta precious"
    assert list_sidecar_names(library_fixture) == ["a.xmp", "b.jpg.xmp"]


@pytest.mark.parametrize("error_code", [errno.EROFS, errno.ENOSPC])
def test_failed_write_is_reported_and_loses_no_data(library_fixture, monkeypatch, error_code):
    error_message = os.strerror(error_code)

    def raise_os_error(_descriptor):
        raise OSError(error_code, error_message)

    sidecar_path = library_fixture.directory / "a.xmp"
    library_fixture.add_photo("a.jpg")
    sidecar_path.write_bytes(create_xmp(["Lima"]))
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["dog"])
    library_fixture.library.settings.update(should_sync_sidecars=True)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_os_error)
        assert library_fixture.export_xmp().errors_by_path == {str(sidecar_path): error_message}
        sync_sidecars(library_fixture)
    assert error_message in library_fixture.notices[0]
    assert list_sidecar_names(library_fixture) == ["a.xmp"]
    assert sidecar_path.read_bytes() == create_xmp(["Lima"])

    library_fixture.scan_and_ingest()
    assert library_fixture.get_tag_paths("a.jpg") == {"Lima", "animal|dog"}
    sync_sidecars(library_fixture)
    assert read_sidecar_keywords(library_fixture, "a.xmp") == ["Lima", "animal|dog"]


def test_sync_follows_edits_renames_and_undo_only_when_enabled(library_fixture):
    def sync_and_read_keywords():
        sync_sidecars(library_fixture)
        return read_sidecar_keywords(library_fixture, "a.jpg.xmp")

    library = library_fixture.library
    library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["Kin|Anna"])
    sync_sidecars(library_fixture)
    assert list_sidecar_names(library_fixture) == []

    library.settings.update(should_sync_sidecars=True)
    assert sync_and_read_keywords() == ["Kin|Anna"]
    library.tags.rename_tag(library_fixture.get_tag_id("Kin"), "Clan")
    assert sync_and_read_keywords() == ["Clan|Anna"]
    library.tags.delete_tag(library_fixture.get_tag_id("Clan"))
    assert sync_and_read_keywords() == []
    library.undo_history.undo()
    assert sync_and_read_keywords() == ["Clan|Anna"]


def test_export_message_counts_offline_photos(library_fixture):
    library = library_fixture.library
    library_fixture.add_photo("a.jpg", xmp=create_xmp(["Lima"]))
    library_fixture.scan_and_ingest()
    library_fixture.directory.rename(library_fixture.directory.with_name("unplugged"))
    library.scan_roots(library.roots.list_roots(), library_fixture.job_control)
    assert library_fixture.export_xmp().message == "Wrote 0 sidecars. Left out 1 offline photo."


@requires_exiftool
def test_embedding_keywords_updates_every_field_and_keeps_photo_id(library_fixture):
    path = library_fixture.add_photo("-é.jpg")
    run_exiftool(
        "-overwrite_original", "-IPTC:Keywords=Größe", "-IPTC:Keywords=Wrong", "-XPKeywords=Wrong;Größe", path
    )
    library_fixture.scan_and_ingest()
    photo_id = library_fixture.get_photo_id(path.name)
    library_fixture.annotate_photo(path.name, add=["dog", *SPECIAL_CHARACTER_NAMES], remove=["Wrong"])

    assert library_fixture.export_xmp(embed_in_files=True).embedded_file_count == 1
    assert library_fixture.export_xmp(embed_in_files=True).embedded_file_count == 0  # nothing has changed
    assert read_keywords_with_exiftool(path) == {
        "Subject": sorted(["Größe", "dog", *SPECIAL_CHARACTER_NAMES]),
        "HierarchicalSubject": sorted(["Größe", "animal|dog", *SPECIAL_CHARACTER_NAMES]),
        "TagsList": sorted(["Größe", "animal/dog", *DIGIKAM_NAMES]),
        "Keywords": ["Größe"],
        "XPKeywords": ["Größe"],
    }
    library_fixture.scan_and_ingest()
    assert library_fixture.get_photo_id(path.name) == photo_id
    assert library_fixture.get_tag_paths(path.name) == {"Größe", "animal|dog", *SPECIAL_CHARACTER_NAMES}
    assert list_sidecar_names(library_fixture) == ["-é.jpg.xmp"]


@requires_exiftool
def test_embedding_keywords_in_jpeg_xl_codestream_keeps_tags(library_fixture):
    path = library_fixture.add_photo("a.jxl")
    assert path.read_bytes().startswith(b"\xff\x0a")  # a codestream without a container
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo(path.name, add=["dog"])
    assert library_fixture.export_xmp(embed_in_files=True).embedded_file_count == 1
    assert library_fixture.export_xmp(embed_in_files=True).embedded_file_count == 0  # nothing has changed
    assert read_keywords_with_exiftool(path)["Subject"] == ["dog"]
    assert library_fixture.get_tag_paths(path.name) == {"animal|dog"}


@requires_exiftool
def test_embedding_keywords_does_not_modify_read_only_file(library_fixture):
    path = library_fixture.add_photo("a.jpg")
    path.chmod(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("This user may write to any file")
    original_content = path.read_bytes()
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo(path.name, add=["dog"])
    assert list(library_fixture.export_xmp(embed_in_files=True).errors_by_path) == [str(path)]
    assert path.read_bytes() == original_content


def test_embedding_keywords_without_exiftool_raises(library_fixture, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert not library_fixture.library.can_embed_keywords()
    with pytest.raises(TaggerError, match="needs ExifTool"):
        library_fixture.export_xmp(embed_in_files=True)
