"""The limits of the tag tree on each kind of edit, and the cost of bulk edits."""

import pytest

from tagger_app import tag_draft
from tagger_app.errors import TaggerError
from tagger_app.tag_tree import TagTree
from tests.support.images import create_xmp
from tests.support.library_helpers import resolve_tag_id


def create_path(prefix, depth):
    """Return a path such as "upper1|upper2"."""
    return "|".join(f"{prefix}{level}" for level in range(1, depth + 1))


def get_depth(library, name):
    return len(library.tags.get_tree().get_path(resolve_tag_id(library, name)))


def import_rows(library_fixture, rows):
    library_fixture.write_file("in.csv", "\n".join(["path,tag,verdict", *rows]).encode())
    library_fixture.library.csv_transfer.import_csv(library_fixture.directory / "in.csv")


@pytest.mark.parametrize(("method_name", "deepest_level"), [("move_tag", 12), ("merge_tag", 13)])
def test_move_and_merge_reach_the_depth_limit_and_no_further(library, method_name, deepest_level):
    library.tags.add_tags([create_path("upper", 20), create_path("lower", 20)])
    edit_tag, lower_id = getattr(library.tags, method_name), resolve_tag_id(library, "lower1")
    with pytest.raises(TaggerError, match="'lower20' would be 33 levels deep"):
        edit_tag(lower_id, resolve_tag_id(library, f"upper{deepest_level + 1}"))
    assert get_depth(library, "lower20") == 20
    edit_tag(lower_id, resolve_tag_id(library, f"upper{deepest_level}"))
    assert get_depth(library, "lower20") == 32


def test_undo_cannot_put_a_later_keyword_too_deep(library_fixture):
    library = library_fixture.library
    (tag_id,) = library.tags.add_tags([create_path("upper", 25) + "|lower1"])
    library.tags.move_tag(tag_id, None)
    library_fixture.add_photo("a.jpg", xmp=create_xmp(lightroom=[create_path("lower", 10)]))
    library_fixture.scan_and_ingest()
    with pytest.raises(TaggerError, match="'lower10' would be 35 levels deep"):
        library.undo_history.undo()
    assert get_depth(library, "lower10") == 10


def test_tags_already_too_deep_can_be_edited_exported_and_imported(
    library_fixture, second_library_fixture, tmp_path
):
    library = library_fixture.library
    _, upper_id = library.tags.add_tags([create_path("lower", 20), create_path("upper", 20)])
    lower_id = resolve_tag_id(library, "lower1")
    with library.undo_history.begin_edit("Move, as release 0.1.0 did") as changeset:
        changeset.save_tags([changeset.tree[lower_id]._replace(parent_id=upper_id)])
    library.tags.rename_tag(resolve_tag_id(library, "lower19"), "renamed")
    library.tags.move_tag(lower_id, resolve_tag_id(library, "upper19"))
    library.undo_history.undo()

    library.csv_transfer.export_csv(tmp_path / "all.csv")
    second_library_fixture.library.csv_transfer.import_csv(tmp_path / "all.csv")
    assert get_depth(second_library_fixture.library, "lower20") == 40
    with pytest.raises(TaggerError, match=r"line 2: .*32 levels"):
        import_rows(library_fixture, [f",{create_path('new', 33)},tag"])


def test_tag_count_is_limited(library, monkeypatch):
    monkeypatch.setattr(tag_draft, "MAX_TAG_COUNT", len(list(library.tags.get_tree())) + 2)
    with pytest.raises(TaggerError, match="A catalog can have at most"):
        library.tags.add_tags(["One", "Two|Three"])
    library.tags.add_tags(["Two|Three"])


def test_bulk_edits_build_few_trees(library_fixture, monkeypatch):
    library = library_fixture.library
    library_fixture.add_photo("a.jpg")
    library_fixture.scan_and_ingest()
    built_trees = []
    initialize_tree = TagTree.__init__
    monkeypatch.setattr(
        TagTree, "__init__", lambda tree, tags: built_trees.append(tree) or initialize_tree(tree, tags)
    )
    import_rows(library_fixture, [f"a.jpg,Source|item {index},yes" for index in range(200)])
    library_fixture.annotate_photo("a.jpg", add=[f"Target|item {index}" for index in range(100, 300)])
    library.tags.merge_tag(resolve_tag_id(library, "Source"), resolve_tag_id(library, "Target"))
    library.undo_history.undo()
    library.undo_history.redo()
    assert library_fixture.get_tag_paths("a.jpg") == {f"Target|item {index}" for index in range(300)}
    assert len(built_trees) < 30
