"""The English descriptions of parsed queries."""

import pytest

from tagger_app.query.formatter import describe_query
from tagger_app.query.parser import parse_query
from tests.support.query_tags import TREE


@pytest.mark.parametrize(
    ("query", "expected_description"),
    [
        ("date:2024-02", "taken in 2024-02"),
        ("date:2024/2/29", "taken on 2024-02-29"),
        ("date:2019-2021", "taken from 2019 to 2021"),
        ("date:2019..2021-03", "taken from 2019-01 to 2021-03"),
        ("date:..2020-03-05", "taken up to 2020-03-05"),
        ("date:<2020", "taken up to 2019"),
        ("date>2020-06", "taken from 2020-07 on"),
        ("rating:3", "3 stars"),
        ("rating:4+", "at least 4 stars"),
        ("rating>3", "at least 4 stars"),
        ("rating:<=1", "at most 1 star"),
        ("rating:1-2", "1 to 2 stars"),
        ("rating:none OR rating:rejected", "unrated or marked as rejected"),
        ("hund -(beach OR wet fur)", "tagged “dog” and not (tagged “beach” or “wet fur” by meaning)"),
    ],
)
def test_query_description(query, expected_description):
    assert describe_query(parse_query(query, TREE), TREE, describe_examples=str) == expected_description
