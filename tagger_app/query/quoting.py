"""Quoting and unquoting of the values in a query."""

import re

# In straight quotes, a quote character is escaped by doubling it. Typographic quotes have no escape.
QUOTED_PATTERN = r'"(?:[^"]|"")*"|“[^”]*”'
OPERATOR_WORDS = ("and", "or", "not")

_PLAIN_WORD = re.compile(r"[\w|][\w|+'-]*")


def quote_value(value: str) -> str:
    """Return `value` in double quotes, with its own double quotes escaped."""
    return '"' + value.replace('"', '""') + '"'


def quote_if_needed(value: str) -> str:
    """Return `value` unchanged if it is one plain word that is not an operator, and quoted otherwise."""
    if _PLAIN_WORD.fullmatch(value) and value.lower() not in OPERATOR_WORDS:
        return value
    return quote_value(value)


def unquote_value(text: str) -> str:
    """Return `text` without its enclosing quotes and escapes. Unquoted text is returned unchanged."""
    if text.startswith('"'):
        return text[1:-1].replace('""', '"')
    return text[1:-1] if text.startswith("“") else text
