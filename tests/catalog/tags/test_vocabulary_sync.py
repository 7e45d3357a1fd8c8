"""Updating a catalog's built-in tags from a newer vocabulary."""

from tagger_app import vocabulary
from tests.support.library_helpers import resolve_tag_id


def test_new_vocabulary_adds_tags_and_keeps_user_changes(library, monkeypatch):
    dog_id = resolve_tag_id(library, "dog")
    (custom_id,) = library.tags.add_tags(["animal|quokka-like"])
    library.tags.rename_tag(dog_id, "Hund")
    library.tags.delete_tag(resolve_tag_id(library, "cat"))
    entries = [
        *vocabulary.load_entries(),
        vocabulary.VocabularyEntry("kelpie-like", parent="dog"),
        vocabulary.VocabularyEntry("quokka-like", parent="animal"),
    ]
    monkeypatch.setattr(vocabulary, "load_entries", lambda: entries)
    monkeypatch.setattr(vocabulary, "compute_fingerprint", lambda: "newer")

    library.tags.sync_vocabulary()
    tree = library.tags.get_tree()
    assert tree.resolve_tag("Hund|kelpie-like").parent_id == dog_id
    assert tree.resolve_tag("quokka-like").id == custom_id
    assert tree.find_tags("cat") == []
