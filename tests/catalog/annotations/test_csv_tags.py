"""Deleted, merged and moved tags in a CSV export, and their import into another catalog."""

import random
from pathlib import Path

import pytest

from tagger_app.catalog.annotations.csv_tags import TagRowImporter, iter_tag_rows
from tagger_app.tag_draft import TagTreeDraft
from tagger_app.tag_tree import Tag, TagTree
from tests.support.images import create_xmp

NAMES = "abcdef"
BUILTIN_TREE = TagTree(
    Tag(tag_id, parent_id, name, builtin_name=name)
    for tag_id, (parent_id, name) in enumerate(zip([None, 1, 1, 2, None, 5], NAMES, strict=True), 1)
)


def describe_tags(tree):
    return sorted((tree.get_path(tag.id), tag.builtin_name or "") for tag in tree)


def apply_random_edit(draft, generator):
    """Add, rename, move, merge or delete a tag, unless the store would refuse the edit."""
    tag, other = generator.choices(list(draft), k=2)
    name = generator.choice(NAMES + "xyz")
    is_into_itself = tag.id in draft.get_path_ids(other.id)
    match generator.choice(["add", "add", "rename", "move", "merge", "delete"]):
        case "add" if not draft.find_child(tag.id, name):
            draft.add_path(tag.id, [name])
        case "rename" if not draft.find_child(tag.parent_id, name):
            draft.relocate_tag(tag._replace(name=name))
        case "move" if not (is_into_itself or draft.find_child(other.id, tag.name)):
            draft.relocate_tag(tag._replace(parent_id=other.id))
        case "merge" if not is_into_itself:
            draft.merge_tags([tag.id], other.id)
        case "delete" if not is_into_itself:
            for tag_id in draft.get_subtree_ids(tag.id):
                draft.put_tag(draft.tags_by_id[tag_id]._replace(is_deleted=True))


def import_tag_rows(tree, source_tree):
    importer = TagRowImporter(tree, Path("a.csv"), protected_ids=())
    importer.apply_rows(dict(enumerate(iter_tag_rows(source_tree))))
    return TagTree(importer.draft.tags_by_id.values())


def test_any_edited_tree_imports_as_it_was_exported():
    for seed in range(200):
        generator, draft = random.Random(seed), TagTreeDraft(BUILTIN_TREE)
        for _ in range(12):
            apply_random_edit(draft, generator)
        source_tree = TagTree(draft.tags_by_id.values())
        assert describe_tags(draft) == describe_tags(source_tree), seed
        for name in NAMES:
            assert set(draft.find_tags(f"a|{name}")) == set(source_tree.find_tags(f"a|{name}")), seed

        imported_tree = import_tag_rows(BUILTIN_TREE, source_tree)
        assert describe_tags(imported_tree) == describe_tags(source_tree), seed
        assert describe_tags(import_tag_rows(source_tree, source_tree)) == describe_tags(source_tree), seed


@pytest.fixture
def export_path(library_fixture, tmp_path):
    """The export of a catalog in which built-in tags and keywords were deleted, merged and renamed."""
    library_fixture.add_photo("a.jpg", xmp=create_xmp(lightroom=["Junk|Old", "Trip|Peru", "Rexy", "Journey"]))
    library_fixture.scan_and_ingest()
    tags, get_tag_id = library_fixture.library.tags, library_fixture.get_tag_id
    tags.delete_tag(get_tag_id("Junk"))
    tags.delete_tag(get_tag_id("bicycle"))
    tags.merge_tag(get_tag_id("Trip"), get_tag_id("Journey"))
    tags.merge_tag(get_tag_id("kitten"), get_tag_id("cat"))
    tags.rename_tag(get_tag_id("Rexy"), "Rex")
    library_fixture.library.csv_transfer.export_csv(tmp_path / "all.csv")
    return tmp_path / "all.csv"


def test_keywords_and_builtin_tags_stay_deleted_and_merged(
    library_fixture, second_library_fixture, export_path
):
    target = second_library_fixture
    target.scan_and_ingest()
    initial_tags = describe_tags(target.library.tags.get_tree())
    assert "Deleted or merged" in target.library.csv_transfer.import_csv(export_path).message
    assert describe_tags(target.library.tags.get_tree()) == describe_tags(
        library_fixture.library.tags.get_tree()
    )
    assert target.get_tag_paths("a.jpg") == library_fixture.get_tag_paths("a.jpg")
    assert target.get_tag_id("kitten") == target.get_tag_id("cat")
    assert target.get_tag_id("Trip") == target.get_tag_id("Journey")
    target.library.undo_history.undo()
    assert describe_tags(target.library.tags.get_tree()) == initial_tags


def test_removals_of_absent_tags_are_exported_again(second_library_fixture, export_path, tmp_path):
    target = second_library_fixture
    for _ in range(2):
        target.library.csv_transfer.import_csv(export_path)
    target.library.csv_transfer.export_csv(tmp_path / "again.csv")
    original_rows, new_rows = (
        sorted(line for line in path.read_text("utf-8").splitlines() if ",tag" in line)
        for path in (export_path, tmp_path / "again.csv")
    )
    assert new_rows == original_rows
    assert target.get_tag_id("Trip") == target.get_tag_id("Journey")


def test_tag_with_the_users_verdicts_is_kept_and_reported(second_library_fixture, export_path):
    target = second_library_fixture
    target.scan_and_ingest()
    target.annotate_photo("a.jpg", add=["BMX"])
    summary = target.library.csv_transfer.import_csv(export_path)
    assert summary.message.endswith("in use here: 'vehicle|bicycle', 'vehicle|bicycle|BMX'.")
    assert "vehicle|bicycle|BMX" in target.get_tag_paths("a.jpg")
