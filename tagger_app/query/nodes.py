"""The syntax tree of a query, and the error that points into a query. `fields` defines the leaf types."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tagger_app.errors import TaggerError
from tagger_app.text import make_printable

MAX_EXCERPT_LENGTH = 24  # of query text in an error message, in characters


class Span(NamedTuple):
    """A substring of a query and its position."""

    start: int = 0  # a character index
    text: str = ""  # as typed; empty for the end of the query

    @property
    def end(self) -> int:
        """The index after the last character."""
        return self.start + len(self.text)


class QueryError(TaggerError):
    """A query is invalid or cannot be answered. `reason` says why, and `span` is the offending part."""

    def __init__(self, reason: str, span: Span) -> None:
        excerpt = f"“{shorten_text(span.text)}”" if span.text else "the end"
        super().__init__(f"In the query at character {span.start + 1} ({excerpt}): {reason}")
        self.reason = reason
        self.span = span


def shorten_text(text: str) -> str:
    """Return `text` as one printable line of at most `MAX_EXCERPT_LENGTH` characters."""
    text = make_printable(" ".join(text.split()))
    return text if len(text) <= MAX_EXCERPT_LENGTH else text[: MAX_EXCERPT_LENGTH - 1] + "…"


@dataclass(frozen=True)
class FieldTerm:
    """The base class of the tree's leaves, each of which is one condition such as `rating:4+`."""

    span: Span = field(default=Span(), compare=False, kw_only=True)


@dataclass(frozen=True)
class Not:
    """Matches the photos that `operand` does not match."""

    operand: QueryNode


@dataclass(frozen=True)
class And:
    """Matches the photos that all `operands` match. The empty query is an `And` without operands."""

    operands: tuple[QueryNode, ...]


@dataclass(frozen=True)
class Or:
    """Matches the photos that any of `operands` matches."""

    operands: tuple[QueryNode, ...]


type QueryNode = FieldTerm | Not | And | Or


def iter_terms(node: QueryNode, is_positive: bool = True) -> Iterator[tuple[FieldTerm, bool]]:
    """Yield `(term, is_positive)` for each leaf under `node`, from left to right.

    `is_positive` is False for a term that is under an odd number of negations.
    """
    if isinstance(node, FieldTerm):
        yield node, is_positive
    elif isinstance(node, Not):
        yield from iter_terms(node.operand, not is_positive)
    else:
        for operand in node.operands:
            yield from iter_terms(operand, is_positive)
