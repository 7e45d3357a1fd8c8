"""Undo and redo of annotations and tag edits."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tagger_app.catalog import schema
from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.catalog.undo import EditKind, UndoStep
from tagger_app.errors import TaggerError
from tests.support.catalog_helpers import read_table_rows, store_predictions
from tests.support.library_helpers import add_unread_photos, resolve_tag_id

TAG_NAMES = st.sampled_from(["animal", "dog", "poodle", "cat", "Rex", "Pets|Tom", "50%_'"])
PHOTO_ID_SETS = st.sets(st.integers(1, 3), min_size=1)
EDITS = st.one_of(
    st.tuples(st.sampled_from(["add", "remove", "clear", "review"]), TAG_NAMES, PHOTO_ID_SETS),
    st.tuples(st.sampled_from(["merge", "move", "rename", "delete"]), TAG_NAMES, TAG_NAMES),
)


def apply_edit(library, operation, tag_name, operand):
    """Apply one of `EDITS`. `operand` is a set of photo ids, or a second tag name for a tag edit."""
    match operation:
        case "add":
            library.annotations.annotate_photos(operand, add=[tag_name])
        case "remove":
            library.annotations.annotate_photos(operand, remove=[tag_name])
        case "review":
            library.annotations.annotate_photos(operand, mark_reviewed=True)
        case "clear":
            library.annotations.clear_annotations(operand, resolve_tag_id(library, tag_name))
        case "merge":
            library.tags.merge_tag(resolve_tag_id(library, tag_name), resolve_tag_id(library, operand))
        case "move":
            library.tags.move_tag(resolve_tag_id(library, tag_name), resolve_tag_id(library, operand))
        case "rename":
            library.tags.rename_tag(resolve_tag_id(library, tag_name), f"{operand} 2")
        case "delete":
            library.tags.delete_tag(resolve_tag_id(library, tag_name))


def take_snapshot(library):
    """Return everything that undo must restore: the tags, annotations, reviews and impressions."""
    tables = (schema.annotations, schema.reviews, schema.impressions)
    return [list(library.tags.get_tree()), *(read_table_rows(library, table) for table in tables)]


def assert_annotations_are_consistent(library):
    """Assert that no positive annotation is below a negative one, and that tag counts match listings."""
    tree = library.tags.get_tree()
    rows = [row for row in read_table_rows(library, schema.annotations) if row.tag_id in tree]
    rejected_pairs = {(row.photo_id, row.tag_id) for row in rows if not row.is_positive}
    confirmed_pairs = {
        (row.photo_id, tag_id) for row in rows if row.is_positive for tag_id in tree.get_path_ids(row.tag_id)
    }
    assert not rejected_pairs & confirmed_pairs
    counts_by_tag = library.photos.count_by_tag()
    for tag_id in {row.tag_id for row in rows}:
        assert counts_by_tag.get(tag_id, 0) == len(library.photos.list_ids(PhotoFilter(tag_ids=(tag_id,))))


def test_failed_edit_changes_nothing(library):
    photo_ids = add_unread_photos(library, 1)
    with pytest.raises(TaggerError, match="no tag 'no such thing'"):
        library.annotations.annotate_photos(photo_ids, add=["Rex"], remove=["no such thing"])
    assert library.tags.get_tree().find_tags("Rex") == []
    assert library.undo_history.get_labels() == (None, None)


def test_new_edit_discards_redo_steps(library):
    photo_ids = add_unread_photos(library, 1)
    library.annotations.annotate_photos(photo_ids, add=["dog"])
    library.undo_history.undo()
    assert library.undo_history.get_labels() == (None, "Add dog (1 photo)")
    library.annotations.annotate_photos(photo_ids, add=["cat"])
    assert library.undo_history.get_labels() == ("Add cat (1 photo)", None)


def test_undo_and_redo_report_label_and_kind(library):
    first_id, second_id = add_unread_photos(library, 2)
    for photo_id in (first_id, second_id):
        store_predictions(library, photo_id, beach=0.1)
    library.annotations.annotate_tag("dog", [first_id], [second_id])
    library.annotations.annotate_photos([first_id], mark_reviewed=True)
    library.annotations.annotate_photos([second_id], add=["cat"], mark_reviewed=True)
    library.tags.add_tags(["Review later"])
    expected_steps = [
        UndoStep("Review dog (2 photos)", EditKind.REVIEW),
        UndoStep("Review (1 photo)", EditKind.REVIEW),
        UndoStep("Add cat, review (1 photo)", EditKind.OTHER),
        UndoStep("Add tag Review later", EditKind.OTHER),
    ]
    assert [library.undo_history.undo() for _ in expected_steps] == expected_steps[::-1]
    assert [library.undo_history.redo() for _ in expected_steps] == expected_steps


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(EDITS, min_size=3, max_size=10))
def test_random_edits_undo_and_redo_exactly(library, edits):
    if not library.photos.list_ids():  # all examples share one library, and each ends by undoing its edits
        store_predictions(library, add_unread_photos(library, 3)[0], animal=0.3, dog=0.2, cat=-0.1)
    snapshots = [take_snapshot(library)]
    for edit in edits:
        try:
            apply_edit(library, *edit)
        except TaggerError:
            assert take_snapshot(library) == snapshots[-1]
        snapshot = take_snapshot(library)
        if snapshot != snapshots[-1]:
            snapshots.append(snapshot)
    assert_annotations_are_consistent(library)

    undo_snapshots, redo_snapshots = snapshots[-2::-1], snapshots[1:]
    for apply_step, expected_snapshots in (
        (library.undo_history.undo, undo_snapshots),
        (library.undo_history.redo, redo_snapshots),
        (library.undo_history.undo, undo_snapshots),
    ):
        for expected_snapshot in expected_snapshots:
            apply_step()
            assert take_snapshot(library) == expected_snapshot
