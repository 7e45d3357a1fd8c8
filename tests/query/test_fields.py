"""Every `QueryField` is recognized by the parser, the formatter and the completer."""

import pytest

from tagger_app.query.completer import complete_query
from tagger_app.query.fields import QUERY_FIELDS, get_term_field
from tagger_app.query.formatter import describe_query
from tagger_app.query.parser import parse_query
from tests.support.query_tags import TREE

# Field name -> (a valid value, the description of the term). A new field needs an entry.
EXAMPLES_BY_FIELD = {
    "tag": ("dog", "tagged “dog”"),
    "confirmed": ("dog", "confirmed “dog”"),
    "suggested": ("dog", "suggested “dog”"),
    "rejected": ("dog", "rejected “dog”"),
    "about": ("dog", "“dog” by meaning"),
    "like": ("3,4", "like 2 photos"),
    "folder": ("Italy", "in folder “Italy”"),
    "date": ("2021", "taken in 2021"),
    "rating": ("5", "5 stars"),
    "camera": ("EOS", "camera “EOS”"),
    "state": ("ok", "readable"),
}


@pytest.mark.parametrize("field_name", QUERY_FIELDS)
def test_field_is_parsed_and_described(field_name):
    value, expected_description = EXAMPLES_BY_FIELD[field_name]
    term = parse_query(f"{field_name.upper()}:{value}", TREE)
    assert get_term_field(term) is QUERY_FIELDS[field_name]
    assert describe_query(term, TREE, lambda like: f"{len(like.photos)} photos") == expected_description


@pytest.mark.parametrize("field_name", QUERY_FIELDS)
def test_field_name_is_completed_with_its_hint(field_name):
    completions = complete_query(field_name[:-1], TREE, lambda _field_name: [])
    notes_by_text = {completion.text: completion.note for completion in completions}
    assert notes_by_text[f"{field_name}:"] == QUERY_FIELDS[field_name].value_hint
