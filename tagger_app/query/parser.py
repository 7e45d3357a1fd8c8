"""Parses the text of a query into a tree of `QueryNode`s."""

import re
from dataclasses import replace

from lark import Token, Transformer_NonRecursive, Tree, UnexpectedToken
from lark.exceptions import VisitError

from tagger_app.errors import TaggerError
from tagger_app.query import lexer
from tagger_app.query.fields import QUERY_FIELDS, AboutTerm, LikeTerm
from tagger_app.query.nodes import And, FieldTerm, Not, Or, QueryError, QueryNode, Span, iter_terms
from tagger_app.query.quoting import unquote_value
from tagger_app.tag_tree import SEPARATOR, TagTree
from tagger_app.text import make_printable

MAX_QUERY_LENGTH = 4000  # in characters
MAX_BRACKET_DEPTH = 30
MAX_RANKING_TERMS = 8  # each `about:` or `like:` term scans all embeddings


def parse_query(text: str, tree: TagTree) -> QueryNode:
    """Parse `text`, resolving its tag names in `tree`. Raises `QueryError`, which has the position."""
    if len(text) > MAX_QUERY_LENGTH:
        excess = Span(MAX_QUERY_LENGTH, text[MAX_QUERY_LENGTH:])
        raise QueryError(f"A query can have at most {MAX_QUERY_LENGTH:,} characters.", excess)
    if "\0" in text:
        raise QueryError("This is not text.", Span(text.index("\0"), "\N{REPLACEMENT CHARACTER}"))
    if not text.strip():
        return And(())
    builder = _NodeBuilder(tree)
    if tree.find_tags(text):  # a query that is just a tag's name needs no quotes, whatever its characters
        return builder.build_term([Token("WORD", text, 0)])
    try:
        query = builder.transform(_build_parse_tree(text, tree))
    except VisitError as error:  # Lark wraps the exceptions of a transformer
        raise error.orig_exc from None
    _check_ranking_term_count(query)
    return query


def _check_ranking_term_count(query: QueryNode) -> None:
    """Raise `QueryError` if `query` has more than `MAX_RANKING_TERMS` `about:` and `like:` terms."""
    ranking_terms = [term for term, _ in iter_terms(query) if isinstance(term, AboutTerm | LikeTerm)]
    if len(ranking_terms) > MAX_RANKING_TERMS:
        reason = f"A query can have at most {MAX_RANKING_TERMS} parts that search by meaning or by likeness."
        raise QueryError(reason, ranking_terms[MAX_RANKING_TERMS].span)


def _build_parse_tree(text: str, tree: TagTree) -> Tree[Token]:
    """Return Lark's parse tree of `text`. Tokens are fed one at a time, to give specific syntax errors."""
    parser = lexer.get_lark_parser().parse_interactive()
    open_brackets: list[Span] = []
    span = Span()
    for token in lexer.tokenize_query(text, tree):
        span = lexer.get_token_span(token)
        if token.type == "_OPEN":
            open_brackets.append(span)
            if len(open_brackets) > MAX_BRACKET_DEPTH:
                raise QueryError(f"Brackets can be nested at most {MAX_BRACKET_DEPTH} deep.", span)
        elif token.type == "_CLOSE":
            if not open_brackets:
                raise QueryError("This bracket was never opened.", span)
            open_brackets.pop()
        try:
            parser.feed_token(token)
        except UnexpectedToken:
            raise QueryError(f"Something to search for must come before {token}.", span) from None
    if open_brackets:
        raise QueryError("This bracket is never closed.", open_brackets[-1])
    try:
        return parser.feed_eof()
    except UnexpectedToken:
        raise QueryError(f"Something to search for must follow {span.text}.", span) from None


class _NodeBuilder(Transformer_NonRecursive[Token, QueryNode]):
    """Converts a parse tree to query nodes. Lark calls the `build_` methods that the grammar names."""

    def __init__(self, tree: TagTree) -> None:
        super().__init__()
        self._tree = tree

    def build_or(self, operands: list[QueryNode]) -> QueryNode:
        return Or(tuple(operands))

    def build_and(self, operands: list[QueryNode]) -> QueryNode:
        return And(tuple(operands))

    def build_not(self, operands: list[QueryNode]) -> QueryNode:
        """Negate the only operand, cancelling a double negation."""
        (operand,) = operands
        return operand.operand if isinstance(operand, Not) else Not(operand)

    def build_term(self, tokens: list[Token]) -> QueryNode:
        """Parse the only token into a term that has its span. Raises `QueryError`."""
        (token,) = tokens
        span = lexer.get_token_span(token)
        parsers_by_token_type = {
            "WORD": self._parse_bare_words,
            "QUOTED": self._parse_quoted_text,
            "FIELD": self._parse_field,
        }
        try:
            return replace(parsers_by_token_type[token.type](str(token)), span=span)
        except (ValueError, TaggerError) as error:
            raise QueryError(make_printable(str(error)), span) from None

    def _parse_bare_words(self, text: str) -> FieldTerm:
        """Parse unquoted `text` as a tag, or else as a year, or else as a phrase for semantic search."""
        name = lexer.strip_trailing_comma(text, self._tree)
        if self._tree.find_tags(name):
            return self._parse_value("tag", name)
        if lexer.YEAR_PATTERN.fullmatch(name):
            return self._parse_value("date", name)
        if SEPARATOR in text:
            raise ValueError(
                f"There is no tag at this path. For one tag or another, write OR for {SEPARATOR}."
            )
        if unknown_field := re.search(r"(?<!\S)([A-Za-z]+):\S", text):
            raise ValueError(
                f"There is no field {unknown_field[1]}. The fields are {', '.join(QUERY_FIELDS)}."
            )
        return self._parse_value("about", text)

    def _parse_quoted_text(self, text: str) -> FieldTerm:
        """Parse quoted `text` as a tag, or else as a phrase for semantic search."""
        value = unquote_value(text)
        if not value.strip():
            raise ValueError("There is nothing between these quotes.")
        return self._parse_value("tag" if self._tree.find_tags(value) else "about", value)

    def _parse_field(self, text: str) -> FieldTerm:
        """Parse `name:value`, or a comparison such as `rating>3`, whose operator is part of the value."""
        field_name = re.split("[:<>=]", text, maxsplit=1)[0].lower()
        value = unquote_value(text[len(field_name) :].removeprefix(":").lstrip())
        if not value.strip():
            raise ValueError(f"After {field_name}: comes {QUERY_FIELDS[field_name].value_hint}.")
        return self._parse_value(field_name, value)

    def _parse_value(self, field_name: str, value: str) -> FieldTerm:
        """Return the term for an unquoted `value` of the field `field_name`."""
        return QUERY_FIELDS[field_name].parse_value(value, self._tree)
