"""Undo and redo respect the keywords that other programs added or removed after the edit."""

import itertools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tagger_app.files.metadata.xmp import XmpPacket
from tagger_app.files.types import KeywordField
from tests.support.images import create_xmp
from tests.support.sidecars import read_sidecar_keywords


def test_undoing_tag_deletion_does_not_duplicate_tag_recreated_by_keyword(library_fixture):
    library = library_fixture.library
    library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["Family|Tom"])
    library.tags.delete_tag(library_fixture.get_tag_id("Tom"))
    library_fixture.add_photo("b.jpg", xmp=create_xmp(lightroom=["Family|Tom"]))
    library_fixture.scan_and_ingest()
    library.undo_history.undo()
    assert library.photos.count_by_tag()[library_fixture.get_tag_id("Tom")] == 2


def test_redoing_merge_includes_keywords_imported_since_undo(library_fixture):
    library = library_fixture.library
    library.tags.add_tags(["Hund"])
    library.tags.merge_tag(library_fixture.get_tag_id("Hund"), library_fixture.get_tag_id("dog"))
    library.undo_history.undo()
    library_fixture.add_photo("a.jpg", xmp=create_xmp(["Hund"]))
    library_fixture.add_photo("b.jpg", xmp=create_xmp(lightroom=["Hund|Rex", "Hund|Poodle"]))
    library_fixture.scan_and_ingest()
    library.undo_history.redo()
    assert library_fixture.get_tag_paths("a.jpg") == {"animal|dog"}
    assert library_fixture.get_tag_paths("b.jpg") == {"animal|dog|Rex", "animal|dog|poodle"}


@pytest.mark.parametrize(
    ("edit", "expected_state"), [({"add": ["Anna"]}, "confirmed"), ({"remove": ["Anna"]}, "rejected")]
)
def test_undo_does_not_restore_keyword_removed_after_edit(library_fixture, edit, expected_state):
    undo_history = library_fixture.library.undo_history
    library_fixture.add_photo("a.jpg")
    library_fixture.write_file("a.xmp", create_xmp(["Lima", "Anna"]))
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", **edit)
    library_fixture.write_file("a.xmp", create_xmp(["Lima"]))
    library_fixture.scan_and_ingest()
    undo_history.undo()
    assert library_fixture.get_tag_paths("a.jpg") == {"Lima"}

    undo_history.redo()
    assert "Anna" in library_fixture.get_tag_paths("a.jpg", expected_state)
    library_fixture.write_file("a.xmp", create_xmp(["Lima", "Anna"]))
    library_fixture.scan_and_ingest()
    undo_history.undo()
    assert library_fixture.get_tag_paths("a.jpg") == {"Lima", "Anna"}


def test_undoing_merge_does_not_restore_keyword_removed_after_merge(library_fixture):
    library = library_fixture.library
    library_fixture.add_photo("a.jpg")
    library_fixture.write_file("a.xmp", create_xmp(["Hund", "dog"]))
    library_fixture.scan_and_ingest()
    library.tags.merge_tag(library_fixture.get_tag_id("Hund"), library_fixture.get_tag_id("dog"))
    library_fixture.write_file("a.xmp", create_xmp(["dog"]))
    library_fixture.scan_and_ingest()
    library.undo_history.undo()
    assert library_fixture.get_tag_paths("a.jpg") == {"animal|dog"}


@pytest.mark.parametrize(
    ("edit", "keyword", "expected_tag_path"),
    [
        ({"add": ["dog"]}, "dog", "animal|dog"),
        ({"add": ["Rex"]}, "Rex", "Rex"),
        ({"remove": ["dog"]}, "dog", "animal|dog"),
        ({"remove": ["dog"]}, "poodle", "animal|dog|poodle"),
    ],
)
@pytest.mark.parametrize("is_imported_while_undone", [False, True])
def test_undo_keeps_keyword_imported_after_edit(
    library_fixture, edit, keyword, expected_tag_path, is_imported_while_undone
):
    def get_paths_by_state():
        return {state: library_fixture.get_tag_paths("a.jpg", state) for state in ("confirmed", "rejected")}

    undo_history = library_fixture.library.undo_history
    library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", **edit)
    paths_after_edit = get_paths_by_state()

    if is_imported_while_undone:
        undo_history.undo()
    library_fixture.write_file("a.xmp", create_xmp([keyword]))
    library_fixture.scan_and_ingest()
    if is_imported_while_undone:
        undo_history.redo()
    assert get_paths_by_state() == paths_after_edit

    undo_history.undo()
    library_fixture.export_xmp()
    assert library_fixture.get_tag_paths("a.jpg") == {expected_tag_path}
    assert read_sidecar_keywords(library_fixture, "a.xmp") == [keyword]


def test_undo_does_not_restore_cleared_or_removed_keyword(library_fixture):
    library = library_fixture.library
    library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    library_fixture.annotate_photo("a.jpg", add=["cat"])
    library_fixture.write_file("a.xmp", create_xmp(["dog", "cat", "Lima"]))
    library_fixture.scan_and_ingest()
    library_fixture.write_file("a.xmp", create_xmp(["dog", "Lima"]))
    library_fixture.scan_and_ingest()
    photo_id = library_fixture.get_photo_id("a.jpg")
    library.annotations.clear_annotations([photo_id], library_fixture.get_tag_id("dog"))
    library_fixture.annotate_photo("a.jpg", add=["dog"])

    library.undo_history.undo()  # adding dog
    assert library_fixture.get_tag_paths("a.jpg") == {"Lima", "animal|cat"}
    library.undo_history.undo()  # clearing dog
    library.undo_history.undo()  # adding cat
    assert library_fixture.get_tag_paths("a.jpg") == {"Lima", "animal|dog"}


def test_undoing_edit_on_duplicate_keeps_keyword_of_original(library_fixture):
    library = library_fixture.library
    original_path = library_fixture.add_photo("a.jpg", xmp=create_xmp(["dog"]))
    library_fixture.scan_and_ingest()
    library_fixture.write_file("b.jpg", original_path.read_bytes())
    library_fixture.scan_directory()  # until it is read, the duplicate is a separate photo
    library_fixture.annotate_photo("b.jpg", add=["dog"])
    library_fixture.scan_and_ingest()
    library.undo_history.undo()
    assert library_fixture.get_tag_paths("a.jpg") == {"animal|dog"}


TAG_PATHS = ["animal|dog", "animal|dog|poodle", "animal|cat", "Kin|Anna", "AC/DC"]
# A step is (action, tag path or None). "write_keyword" is another program's edit of the sidecar.
STEP_STRATEGY = st.one_of(
    st.tuples(st.sampled_from(["add", "remove", "write_keyword"]), st.sampled_from(TAG_PATHS)),
    st.tuples(st.sampled_from(["undo", "redo", "export"]), st.none()),
)
EXAMPLE_NUMBERS = itertools.count()


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(STEP_STRATEGY, min_size=4, max_size=10))
def test_undoing_all_edits_leaves_exactly_the_external_keywords(library_fixture, steps):
    # Hypothesis reuses the fixture for every example. Each one adds its own photo, and undoes all of its
    # edits except the creation of the tags.
    undo_history = library_fixture.library.undo_history
    filename = f"{next(EXAMPLE_NUMBERS)}.jpg"
    library_fixture.add_photo(filename)
    library_fixture.library.tags.add_tags(TAG_PATHS)
    sidecar_path = library_fixture.directory / f"{filename}.xmp"
    sidecar_path.write_bytes(create_xmp())
    library_fixture.scan_and_ingest()

    def read_keywords():
        return set(read_sidecar_keywords(library_fixture, sidecar_path.name))

    def write_external_keyword(keyword):
        packet = XmpPacket(sidecar_path.read_bytes())
        packet.set_keyword_field(KeywordField.LIGHTROOM, [*read_keywords(), keyword])
        sidecar_path.write_bytes(packet.to_bytes())

    def export_and_check_sidecar():
        result = library_fixture.export_xmp(photo_ids=[library_fixture.get_photo_id(filename)])
        assert not result.errors_by_path
        assert read_keywords() == library_fixture.get_tag_paths(filename)

    external_keywords = set()
    undoable_count = redoable_count = 0
    for action, tag_path in steps:
        if action in ("add", "remove"):
            library_fixture.annotate_photo(filename, **{action: [tag_path]})
            undoable_count += 1
            redoable_count = 0
        elif action == "write_keyword" and tag_path not in read_keywords():
            write_external_keyword(tag_path)
            external_keywords.add(tag_path)
            library_fixture.scan_and_ingest()
        elif action == "undo" and undoable_count:
            undo_history.undo()
            undoable_count -= 1
            redoable_count += 1
        elif action == "redo" and redoable_count:
            undo_history.redo()
            undoable_count += 1
            redoable_count -= 1
        elif action == "export":
            export_and_check_sidecar()

    for _ in range(undoable_count):
        undo_history.undo()
    export_and_check_sidecar()
    assert read_keywords() == external_keywords
