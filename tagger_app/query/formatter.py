"""Describes a parsed query in English, to show the user how it was interpreted."""

from collections.abc import Callable

from tagger_app.query.fields import FormatContext, LikeTerm, get_term_field
from tagger_app.query.nodes import And, FieldTerm, Not, Or, QueryNode
from tagger_app.tag_tree import TagTree
from tagger_app.text import make_printable


def describe_query(query: QueryNode, tree: TagTree, describe_examples: Callable[[LikeTerm], str]) -> str:
    """Return text such as "tagged “dog” and not taken in 2020", or "" for the empty query.

    `describe_examples` names the example photos of a `like:` term.
    """
    return make_printable(_format_node(query, FormatContext(tree, describe_examples)))


def _format_node(node: QueryNode, context: FormatContext) -> str:
    """Describe `node`, without enclosing brackets."""
    if isinstance(node, FieldTerm):
        return get_term_field(node).format_term(node, context)
    if isinstance(node, Not):
        return f"not {_format_operand(node.operand, context)}"
    conjunction = " and " if isinstance(node, And) else " or "
    return conjunction.join(_format_operand(operand, context) for operand in node.operands)


def _format_operand(node: QueryNode, context: FormatContext) -> str:
    """Describe `node`, in brackets if it is an `And` or an `Or`."""
    text = _format_node(node, context)
    return f"({text})" if isinstance(node, And | Or) else text
