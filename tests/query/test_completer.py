"""Completion of tag names, field names and field values."""

import pytest

from tagger_app.query.completer import complete_query
from tagger_app.query.fields import TagTerm
from tagger_app.query.nodes import And
from tagger_app.query.parser import parse_query
from tagger_app.query.quoting import quote_value
from tests.support.query_tags import SPECIAL_TAG_NAMES, TREE


def list_completed_queries(typed):
    """Return the text that results from each completion of `typed`, in a library with two cameras."""
    completions = complete_query(typed, TREE, lambda _field_name: ["Canon EOS 5D", "iPhone"])
    return [typed[: completion.start] + completion.text for completion in completions]


@pytest.mark.parametrize(
    ("typed", "expected_queries"),
    [
        ("beach -hun", ["beach -dog"]),
        ("(beach golden r", ['(beach "golden retriever"']),
        ("retr", ['"golden retriever"']),
        ("ros", ["person|Rose", "|rose"]),
        ("animal|", ["dog", '"golden retriever"']),
        ("dog sta", ["dog state:"]),
        ("state:unr", ["state:unreviewed", "state:unreadable"]),
        ("camera:eos", ['camera:"Canon EOS 5D"']),
        ("rejected:bea", ["rejected:beach"]),
        ("date:", []),
        ("dog ", []),
        ('"dog"', []),
    ],
)
def test_completions(typed, expected_queries):
    assert list_completed_queries(typed) == expected_queries


@pytest.mark.parametrize("name", SPECIAL_TAG_NAMES)
def test_completion_of_special_tag_name_parses_to_that_tag(name):
    typed = "dog " + quote_value(name).removesuffix('"')
    expected = And((TagTerm(TREE.resolve_tag("dog").id), TagTerm(TREE.resolve_tag(name).id)))
    assert parse_query(list_completed_queries(typed)[0], TREE) == expected
