"""Adding, finding, moving and merging tags."""

import pytest

from tagger_app.errors import TaggerError
from tests.support.library_helpers import add_unread_photos, get_tag_states, resolve_tag_id


@pytest.mark.parametrize("name", ["DOG", " dog ", "dogs", "Animal|Dog", "animal | dog"])
def test_adding_existing_tag_changes_nothing(library, name):
    assert library.tags.add_tags([name]) == [resolve_tag_id(library, "dog")]
    assert library.undo_history.get_labels() == (None, None)


def test_names_are_unicode_normalized(library):
    decomposed_id, composed_id = library.tags.add_tags(["Zoe\u0308", "ZO\u00cb"])
    assert decomposed_id == composed_id


def test_ambiguous_name_lists_matching_paths(library):
    (custom_id,) = library.tags.add_tags(["Family album|Rose"])
    with pytest.raises(TaggerError, match=r"several tags: '.*\|rose', 'Family album\|Rose'"):
        resolve_tag_id(library, "rose")
    library.tags.move_tag(custom_id, None)
    assert resolve_tag_id(library, library.tags.get_tree().format_path(custom_id)) == custom_id


@pytest.mark.parametrize(
    "name",
    ["", " | ", "a\x00b", "x" * 501, "|".join("x" * 40)],
    ids=["empty", "only-separator", "control-character", "too-long", "too-deep"],
)
def test_invalid_name_is_rejected(library, name):
    with pytest.raises(TaggerError):
        library.tags.add_tags([name])


def test_merge_keeps_later_annotation_and_old_name_as_synonym(library):
    confirmed_id, rejected_id = add_unread_photos(library, 2)
    library.annotations.annotate_photos([confirmed_id, rejected_id], add=["Wauwau", "Wauwau|Rex"])
    library.annotations.annotate_photos([rejected_id], remove=["dog"])
    library.tags.merge_tag(resolve_tag_id(library, "Wauwau"), resolve_tag_id(library, "dog"))
    assert get_tag_states(library, confirmed_id) == {"dog": "confirmed", "Rex": "confirmed"}
    assert get_tag_states(library, rejected_id) == {"dog": "rejected"}
    assert library.tags.get_tree().get_path(resolve_tag_id(library, "wauwau|rex"))[-2:] == ("dog", "Rex")


def test_move_under_own_descendant_is_rejected(library):
    with pytest.raises(TaggerError, match="into itself"):
        library.tags.move_tag(resolve_tag_id(library, "dog"), resolve_tag_id(library, "poodle"))


def test_rename_to_sibling_name_is_rejected(library):
    with pytest.raises(TaggerError, match="already a tag"):
        library.tags.rename_tag(resolve_tag_id(library, "dog"), "Cat")


def test_completion_ranks_exact_match_first_then_tags_with_photos(library):
    library.annotations.annotate_photos(add_unread_photos(library, 1), add=["corgi", "cathedral"])
    library.photos.count_by_tag()  # completion uses the counts that this caches
    assert library.search.complete_query("cor")[0].label == "corgi"
    assert library.search.complete_query("cat")[0].label == "cat"
