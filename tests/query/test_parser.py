"""Parsing queries into nodes, and the messages and positions of syntax errors."""

from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tagger_app.query.completer import complete_query
from tagger_app.query.fields import (
    QUERY_FIELDS,
    STATE_DESCRIPTIONS,
    TAG_FIELD_NAMES,
    AboutTerm,
    DateTerm,
    FolderTerm,
    LikeTerm,
    RatingTerm,
    StateTerm,
    TagTerm,
)
from tagger_app.query.formatter import describe_query
from tagger_app.query.lexer import MAX_TOKENS
from tagger_app.query.nodes import And, Not, Or, QueryError
from tagger_app.query.parser import MAX_BRACKET_DEPTH, MAX_QUERY_LENGTH, MAX_RANKING_TERMS, parse_query
from tagger_app.query.quoting import quote_value
from tests.support.query_tags import SPECIAL_TAG_NAMES, TREE

DETERMINISTIC_SETTINGS = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def build_tag_term(name, field_name="tag"):
    return TagTerm(TREE.resolve_tag(name).id, field_name)


def build_and(*operands):
    return And(operands)


DOG, RETRIEVER, BEACH, PERSON = map(build_tag_term, ("dog", "golden retriever", "beach", "person"))
YEAR_2020 = DateTerm(date(2020, 1, 1), date(2020, 12, 31))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("  ", build_and()),
        ("dog beach -person", build_and(DOG, BEACH, Not(PERSON))),
        ("DOGS, hund", build_and(DOG, DOG)),
        ("golden retriever beach", build_and(RETRIEVER, BEACH)),
        ('"golden  retriever" “beach”', build_and(RETRIEVER, BEACH)),
        ("dog -golden retriever", build_and(DOG, Not(RETRIEVER))),
        # Tag 9 is "Rose" under "person", and tag 10 is the top-level "rose".
        ("animal|golden retriever person|rose |rose", build_and(RETRIEVER, TagTerm(9), TagTerm(10))),
        ("hot dog beach", build_and(build_tag_term("hot dog"), BEACH)),
        ("hot dog sled", build_and(build_tag_term("hot"), build_tag_term("dog sled"))),
        ("black and white dog", build_and(build_tag_term("black and white"), DOG)),
        ("CRE\u0300ME BRÛLÉE dog", build_and(build_tag_term("Crème brûlée"), DOG)),
        ("dog OR beach person", Or((DOG, build_and(BEACH, PERSON)))),
        ("(dog OR beach) AND NOT person", build_and(Or((DOG, BEACH)), Not(PERSON))),
        ("dog or beach and not person", Or((DOG, build_and(BEACH, Not(PERSON))))),
        ("NOT -dog", DOG),
        ("dog 2020", build_and(DOG, YEAR_2020)),
        ("kids building a sandcastle", AboutTerm("kids building a sandcastle")),
        ("a person and their dog", AboutTerm("a person and their dog")),
        ("kids at 10:30 - St. John's", AboutTerm("kids at 10:30 - St. John's")),
        ("kids on the beach -dog date:2020", build_and(AboutTerm("kids on the beach"), Not(DOG), YEAR_2020)),
        ("-dog kids on the beach", build_and(Not(DOG), AboutTerm("kids on the beach"))),
        ("dog NOT on a lead", build_and(DOG, Not(AboutTerm("on a lead")))),
        ('dog "on the beach" about:dog', build_and(DOG, AboutTerm("on the beach"), AboutTerm("dog"))),
        (
            "Confirmed:dog rejected: beach",
            build_and(build_tag_term("dog", "confirmed"), build_tag_term("beach", "rejected")),
        ),
        (r'folder:"C:\My Photos\" like:3,4', build_and(FolderTerm("C:\\My Photos\\"), LikeTerm((3, 4)))),
    ],
)
def test_query_parses_to_expected_nodes(query, expected):
    assert parse_query(query, TREE) == expected


@pytest.mark.parametrize("name", SPECIAL_TAG_NAMES)
def test_special_tag_name_parses_alone_or_quoted(name):
    term = build_tag_term(name)
    assert parse_query(name, TREE) == term
    assert parse_query(f"dog -{quote_value(name)}", TREE) == build_and(DOG, Not(term))


@pytest.mark.parametrize(
    ("query", "expected_index", "expected_reason"),
    [
        ("dog (beach", 4, "never closed"),
        ("dog) beach", 3, "never opened"),
        ('dog folder:"a b', 11, "never closed"),
        ("dog OR", 4, "must follow OR"),
        ("dog AND OR beach", 8, "before OR"),
        ("dog ()", 5, "before )"),
        ('dog ""', 4, "nothing between"),
        ("dog date:", 4, "After date:"),
        ("dog date:2023-02-29", 4, "no 2023-02-29"),
        ("dog date:2021..2020", 4, "ends before"),
        ("dog date:>9999", 4, "ends before"),
        ("dog date:soon", 4, "Write a date"),
        ("dog rating:6", 4, "0 to 5"),
        ("dog state:happy", 4, "reviewed"),
        ("dog tag:beech", 4, "Did you mean “beach”"),
        ("dog rose", 4, "'person|Rose'"),
        ("dog | beach", 0, "write OR"),
        ("(colour:red)", 1, "no field colour"),
    ],
)
def test_error_has_position_and_reason(query, expected_index, expected_reason):
    with pytest.raises(QueryError, match=f"at character {expected_index + 1} ") as error_info:
        parse_query(query, TREE)
    assert expected_reason in error_info.value.reason


@pytest.mark.parametrize(
    "query",
    [
        pytest.param("dog " * 1_000_000, id="length"),
        pytest.param("(" * MAX_QUERY_LENGTH, id="only brackets"),
        pytest.param("-" * MAX_QUERY_LENGTH, id="only negations"),
        pytest.param("dog " * (MAX_TOKENS + 1), id="token count"),
        pytest.param("(" * (MAX_BRACKET_DEPTH + 1) + "dog" + ")" * (MAX_BRACKET_DEPTH + 1), id="depth"),
        pytest.param("about:x " * (MAX_RANKING_TERMS + 1), id="ranking terms"),
    ],
)
def test_oversized_query_is_rejected(query):
    with pytest.raises(QueryError, match="at most"):
        parse_query(query, TREE)


DIRECTORY_NAMES = st.text(st.characters(exclude_characters="\0"), min_size=1, max_size=8).filter(str.strip)
TERMS = st.one_of(
    st.builds(TagTerm, st.sampled_from([tag.id for tag in TREE]), st.sampled_from(TAG_FIELD_NAMES)),
    st.builds(FolderTerm, DIRECTORY_NAMES),
    st.builds(StateTerm, st.sampled_from(list(STATE_DESCRIPTIONS))),
    st.lists(st.dates(), min_size=2, max_size=2).map(lambda bounds: DateTerm(*sorted(bounds))),
    st.lists(st.integers(-1, 5), min_size=2, max_size=2).map(lambda bounds: RatingTerm(*sorted(bounds))),
)


def build_operator_strategy(operand_strategy):
    """Return a strategy for `And`, `Or` and `Not` nodes over `operand_strategy`, without double negation."""
    operand_tuples = st.lists(operand_strategy, min_size=2, max_size=3).map(tuple)
    negations = operand_strategy.map(lambda node: node if isinstance(node, Not) else Not(node))
    return operand_tuples.map(And) | operand_tuples.map(Or) | negations


def serialize_query(node):
    """Return query text for `node`, with only the brackets that are needed to preserve its structure."""

    def serialize_operand(operand, *bracketed_types):
        text = serialize_query(operand)
        return f"({text})" if isinstance(operand, bracketed_types) else text

    match node:
        case Or(operands):
            return " OR ".join(serialize_operand(operand, Or) for operand in operands)
        case And(operands):
            return " ".join(serialize_operand(operand, And, Or) for operand in operands)
        case Not(operand):
            return "-" + serialize_operand(operand, And, Or)
        case TagTerm(tag_id, field_name):
            return f"{field_name}:{quote_value(TREE.format_path(tag_id))}"
        case FolderTerm(name_or_path):
            return f"folder:{quote_value(name_or_path)}"
        case StateTerm(state):
            return f"state:{state}"
        case DateTerm(first_day, last_day):
            return f"date:{first_day}..{last_day}"
        case RatingTerm(min_rating, max_rating):
            return f"rating:{min_rating}..{max_rating}"


@DETERMINISTIC_SETTINGS
@given(st.recursive(TERMS, build_operator_strategy, max_leaves=8))
def test_parsing_inverts_serialization(node):
    assert parse_query(serialize_query(node), TREE) == node


SYNTAX_FRAGMENTS = [
    *'()"“”-|,: \n\ud800',
    *("AND", "OR", "not", "dog", "rose", "..", ">", "2020"),
    *(f"{field_name}:" for field_name in QUERY_FIELDS),
]
ARBITRARY_QUERIES = st.lists(
    st.sampled_from(SYNTAX_FRAGMENTS) | st.just(" ") | st.text(max_size=3), max_size=12
).map("".join)


@settings(DETERMINISTIC_SETTINGS, max_examples=300)
@given(ARBITRARY_QUERIES)
def test_arbitrary_text_parses_or_raises_with_a_valid_span(text):
    completions = complete_query(text, TREE, lambda _field_name: ["a b"])
    assert all(0 <= completion.start <= len(text) for completion in completions)
    try:
        message = describe_query(parse_query(text, TREE), TREE, describe_examples=str)
    except QueryError as error:
        message = str(error)
        assert 0 <= error.span.start < error.span.end <= len(text)
        assert "\n" not in message
    message.encode()  # raises if a lone surrogate has reached the message
