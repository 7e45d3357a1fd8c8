"""The vocabulary parser, and the content of the built-in vocabulary."""

import re

import pytest

from tagger_app.errors import TaggerError
from tagger_app.vocabulary import VocabularyEntry, load_entries, parse_entries


def test_every_line_component_is_parsed():
    text = """
# a comment
pets [heading] [cautious] [printed]
  puppy(ies), pup(s) "young dog" "dog, very small" -"wolf" [exclusive]
    box(es)
  jack-o'-lantern -"lamp"
café
"""
    assert parse_entries(text.replace("\n", " \r\n")) == [
        VocabularyEntry("pets", is_heading=True, is_cautious=True, is_allowed_on_text_pages=True),
        VocabularyEntry(
            "puppy",
            parent="pets",
            synonyms=("puppies", "pup", "pups"),
            prompts=("young dog", "dog, very small"),
            negative_prompts=("wolf",),
            is_exclusive=True,
        ),
        VocabularyEntry("box", parent="puppy", synonyms=("boxes",)),
        VocabularyEntry("jack-o'-lantern", parent="pets", negative_prompts=("lamp",)),
        VocabularyEntry("café"),
    ]


@pytest.mark.parametrize(
    ("line", "expected_cause"),
    [
        ("    beagle", "indented further"),
        (" beagle", "steps of two spaces"),
        ("\tbeagle", "steps of two spaces"),
        ("hound, Dogs", "'Dogs' is already used on line 1"),
        ("cat,", "empty"),
        ('cat "open', "expected"),
        ("cat [rare]", "expected"),
        ("cat|kitten", "expected"),
        ('pets "a pet" [heading]', "heading"),
    ],
)
def test_parse_error_names_line_number_and_cause(line, expected_cause):
    with pytest.raises(TaggerError, match=f"line 2 .*{expected_cause}"):
        parse_entries(f"dog(s)\n{line}")


def test_builtin_vocabulary_is_a_large_tree_without_empty_groups():
    entries = load_entries()
    assert sum(not entry.is_heading for entry in entries) >= 1200
    parents_by_name = {entry.name: entry.parent for entry in entries}
    assert (parents_by_name["dog"], parents_by_name["animal"]) == ("animal", None)
    group_names = {entry.name for entry in entries if entry.is_heading or entry.is_exclusive}
    assert group_names <= set(parents_by_name.values())


def test_no_builtin_tag_names_a_sensitive_personal_attribute():
    sensitive_pattern = re.compile(
        r"\b(wom[ae]n|m[ae]n|girls?|boys?|asian|african|caucasian|latino|muslim|christian|jewish|hindu|hijab"
        r"|pray|prayer|gay|pregnant|disabled|wheelchair|obese|elderly|patient)\b",
        re.IGNORECASE,
    )
    names = [name for entry in load_entries() for name in (entry.name, *entry.synonyms)]
    assert list(filter(sensitive_pattern.search, names)) == []
