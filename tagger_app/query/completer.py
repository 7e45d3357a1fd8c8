"""Completes the field name, tag name or value that is being typed at the end of a partial query."""

import re
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from tagger_app.query.fields import FIELD_PREFIX_PATTERN, QUERY_FIELDS, CompletionContext
from tagger_app.query.quoting import OPERATOR_WORDS, QUOTED_PATTERN, quote_if_needed
from tagger_app.tag_tree import TagTree

MAX_COMPLETIONS = 10

_MAX_NAME_WORDS = 4  # this many trailing words can complete as one tag name, as in "great white sh"
# Matches one term like the lexer does, but accepts a quote that is not closed yet.
_PARTIAL_TERM = re.compile(
    rf"-*(?P<field>{FIELD_PREFIX_PATTERN})?"
    rf'(?:(?P<closed_quote>{QUOTED_PATTERN})(?!")|(?P<open_quote>["“].*)|[^\s()]*)',
    re.DOTALL,
)


class Completion(NamedTuple):
    """A proposed edit of a query."""

    start: int  # `text` replaces the characters from this index to the cursor
    text: str
    label: str  # shown in the list of completions
    note: str  # secondary text, shown next to `label`


def complete_query(
    text_before_cursor: str,
    tree: TagTree,
    list_field_values: Callable[[str], Iterable[str]],
    photo_counts_by_tag: Mapping[int, int] | None = None,
) -> list[Completion]:
    """Return up to `MAX_COMPLETIONS` completions of the term that ends at the cursor, best first.

    `list_field_values` returns the values in the library for a field name, such as "camera".
    `photo_counts_by_tag` ranks the tags that are in use first.
    """
    term_matches = [match for match in _PARTIAL_TERM.finditer(text_before_cursor) if match[0]]
    if not term_matches:
        return []
    last_term = term_matches[-1]
    if last_term.end() < len(text_before_cursor) or last_term["closed_quote"]:
        return []  # the term is finished

    context = CompletionContext(tree, list_field_values, photo_counts_by_tag)
    if not (last_term["field"] or last_term["open_quote"]):
        return _complete_bare_words(text_before_cursor, term_matches, context)
    if last_term["field"]:
        field_name, start = last_term["field"].lower().removesuffix(":"), last_term.end("field")
    else:
        field_name, start = "tag", _find_start_after_minus(last_term)
    typed = text_before_cursor[start:]
    if last_term["open_quote"]:
        typed = typed[1:].replace('""', '"')
    return _complete_value(field_name, typed, start, context)


def _find_start_after_minus(term_match: re.Match[str]) -> int:
    """Return the index at which a matched term starts, after any minus signs that negate it."""
    return term_match.end() - len(term_match[0].lstrip("-"))


def _complete_value(field_name: str, typed: str, start: int, context: CompletionContext) -> list[Completion]:
    """Return the completions of `typed`, a partial value of the field `field_name` at index `start`."""
    complete_value = QUERY_FIELDS[field_name].complete_value
    if complete_value is None:
        return []
    return [
        Completion(start, quote_if_needed(candidate.value), candidate.label, candidate.note)
        for candidate in islice(complete_value(typed, context), MAX_COMPLETIONS)
    ]


def _complete_bare_words(
    text: str, term_matches: list[re.Match[str]], context: CompletionContext
) -> list[Completion]:
    """Complete the last of `term_matches`, which has no field and no quote, to a tag or a field name.

    If the last several words together begin a tag name, the longest such sequence is completed instead.
    """
    start = _find_start_after_minus(term_matches[-1])
    word = text[start:]
    if not word or word.lower() in OPERATOR_WORDS:
        return []
    for earlier_match in term_matches[-_MAX_NAME_WORDS:-1]:
        name_start = _find_start_after_minus(earlier_match)
        if completions := _complete_value("tag", text[name_start:], name_start, context):
            return completions

    tag_completions = _complete_value("tag", word, start, context)
    field_completions = [
        Completion(start, f"{name}:", f"{name}:", query_field.value_hint)
        for name, query_field in QUERY_FIELDS.items()
        if len(word) > 1 and name.startswith(word.lower())
    ]
    # Field names follow the best tag, so that a long list of tags does not displace them.
    return [*tag_completions[:1], *field_completions, *tag_completions[1:]][:MAX_COMPLETIONS]
