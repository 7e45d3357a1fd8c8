"""The query grammar, and the tokenizer that groups unquoted words into tag names or a phrase."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby

from lark import Lark, Token, UnexpectedCharacters

from tagger_app.query.fields import FIELD_PREFIX_PATTERN
from tagger_app.query.nodes import QueryError, Span
from tagger_app.query.quoting import OPERATOR_WORDS, QUOTED_PATTERN
from tagger_app.tag_tree import SEPARATOR, TagTree

MAX_TOKENS = 200
MAX_UNQUOTED_NAME_WORDS = 12  # a longer tag name needs quotes
YEAR_PATTERN = re.compile(r"(19|20)[0-9]{2}")

# The aliases after "->" name the methods of the transformer in `parser`.
GRAMMAR = rf"""
?start: disjunction
?disjunction: conjunction | conjunction (_OR conjunction)+ -> build_or
?conjunction: operand | operand (_AND? operand)+ -> build_and
?operand: (_NOT | _MINUS) operand -> build_not
        | _OPEN disjunction _CLOSE
        | (WORD | QUOTED | FIELD) -> build_term

_AND: "AND"
_OR: "OR"
_NOT: "NOT"
_OPEN: "("
_CLOSE: ")"
_MINUS.2: /-(?=[^\s)])/
FIELD.2: /{FIELD_PREFIX_PATTERN}\s*(?:{QUOTED_PATTERN}|[^\s()"“][^\s()]*)?/
QUOTED: /{QUOTED_PATTERN}/
WORD: /[^\s()"“][^\s()]*/
%ignore /\s+/
"""


@cache
def get_lark_parser() -> Lark:
    """Return the LALR parser for `GRAMMAR`, building it on first use."""
    return Lark(GRAMMAR, parser="lalr", lexer="basic")


def get_token_span(token: Token) -> Span:
    """Return the position and text of `token` in its query."""
    return Span(token.start_pos or 0, str(token))


def strip_trailing_comma(text: str, tree: TagTree) -> str:
    """Remove the comma after a list item, as in `dog, beach`, unless it is part of a tag's name."""
    return text if tree.find_tags(text) else text.removesuffix(",")


def tokenize_query(text: str, tree: TagTree) -> Iterator[Token]:
    """Yield the tokens of `text`, with words merged so that each WORD is a tag name, a year or a phrase.

    Raises `QueryError` for an unclosed quote or for more than `MAX_TOKENS` tokens.
    """
    try:
        tokens = list(get_lark_parser().lex(text))
    except UnexpectedCharacters as error:
        start = error.pos_in_stream or 0
        raise QueryError("This quote is never closed.", Span(start, text[start:])) from None
    if len(tokens) > MAX_TOKENS:
        raise QueryError(f"A query can have at most {MAX_TOKENS} words.", get_token_span(tokens[MAX_TOKENS]))

    follows_minus = False
    for is_word_run, group in groupby(tokens, lambda token: token.type == "WORD"):
        run = list(group)
        if is_word_run:
            yield from _WordRun(text, run, tree).segment_words(follows_minus)
        else:
            yield from run
        follows_minus = run[-1].type == "_MINUS"


class _WordRun:
    """Consecutive unquoted words of a query."""

    def __init__(self, query_text: str, words: Sequence[Token], tree: TagTree) -> None:
        self._query_text = query_text
        self._words = words
        self._tree = tree

    def segment_words(self, follows_minus: bool) -> list[Token]:
        """Split the run into tag names, years and operators if these cover it, or else return one phrase.

        With `follows_minus`, the first name or word is always separate, so the minus never negates a phrase.
        """
        word_count = len(self._words)
        segmentations_by_start = self._segment_suffixes()
        if 0 in segmentations_by_start:
            return segmentations_by_start[0]
        if not follows_minus:
            return [self._join_words(0, word_count)]

        negated_end = next((end for _, end in self._iter_known_prefixes(0)), 1)
        negated_token = self._join_words(0, negated_end)
        if negated_end in segmentations_by_start:
            return [negated_token, *segmentations_by_start[negated_end]]
        return [negated_token, self._join_words(negated_end, word_count)]

    def _segment_suffixes(self) -> dict[int, list[Token]]:
        """Return the tokens of each suffix made of only names, years and operators, by start index."""
        word_count = len(self._words)
        segmentations_by_start: dict[int, list[Token]] = {word_count: []}
        for start in reversed(range(word_count)):
            for token, end in self._iter_known_prefixes(start):
                if end in segmentations_by_start:
                    segmentations_by_start[start] = [token, *segmentations_by_start[end]]
                    break
        return segmentations_by_start

    def _iter_known_prefixes(self, start: int) -> Iterator[tuple[Token, int]]:
        """Yield `(token, end index)` for each tag name, year or operator at word `start`, longest first."""
        first_word = self._words[start]
        max_end = min(len(self._words), start + MAX_UNQUOTED_NAME_WORDS)
        for end in range(max_end, start, -1):
            if end == start + 1 and first_word.lower() in OPERATOR_WORDS:
                yield first_word.update(type=f"_{first_word.upper()}"), end
            elif SEPARATOR not in (first_word, self._words[end - 1]):  # a lone "|" cannot start or end a path
                token = self._join_words(start, end)
                name = strip_trailing_comma(token, self._tree)
                if self._tree.find_tags(name) or YEAR_PATTERN.fullmatch(name):
                    yield token, end

    def _join_words(self, start: int, end: int) -> Token:
        """Return one WORD token for the words from index `start` up to `end`, with their original spacing."""
        start_offset = get_token_span(self._words[start]).start
        end_offset = get_token_span(self._words[end - 1]).end
        return Token("WORD", self._query_text[start_offset:end_offset], start_offset)
