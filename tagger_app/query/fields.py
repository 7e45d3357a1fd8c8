"""The fields of the search language, such as `tag:` and `date:`.

To add a field, define its term type here, add its `QueryField` to `QUERY_FIELDS`, and add its SQL to
`tagger_app.catalog.search.compiler`. The lexer, parser, formatter and completer all read `QUERY_FIELDS`.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from tagger_app.query import ranges
from tagger_app.query.nodes import FieldTerm, shorten_text
from tagger_app.tag_tree import SEPARATOR, TagTree
from tagger_app.text import make_printable, normalize_key, normalize_whitespace

# The values of `state:`, each with its wording in the description of a query.
STATE_DESCRIPTIONS = {
    "reviewed": "reviewed",
    "unreviewed": "waiting for review",
    "untagged": "untagged",
    "confirmed": "with a confirmed tag",
    "suggested": "with a tag that is only suggested",
    "rejected": "with a rejected tag",
    "ok": "readable",
    "offline": "offline",
    "unreadable": "unreadable",
    "missing": "missing",
}
_RATING_COMPLETION_NOTES = {"5": "", "4+": "", "3+": "", "2+": "", "1+": "", "0": "unrated", "rejected": ""}
_PHOTO_ID_LIST = re.compile(r"[0-9]{1,18}(,[0-9]{1,18})*")  # 18 digits always fit SQLite's integers


@dataclass(frozen=True)
class TagTerm(FieldTerm):
    """Matches photos by the state of one tag."""

    tag_id: int
    field_name: str = "tag"  # one of `TAG_FIELD_NAMES`
    typed_name: str = field(default="", compare=False)  # the name, synonym or path in the query


@dataclass(frozen=True)
class AboutTerm(FieldTerm):
    """Matches and ranks photos by their semantic similarity to `phrase`."""

    phrase: str


@dataclass(frozen=True)
class LikeTerm(FieldTerm):
    """Matches and ranks photos by their similarity to example photos."""

    photos: tuple[int, ...] | str  # photo ids, or the path or file name of one photo


@dataclass(frozen=True)
class FolderTerm(FieldTerm):
    """Matches the photos in a directory or its subdirectories."""

    name_or_path: str

    @property
    def is_path(self) -> bool:
        """Whether the value is a path: absolute, or starting with the component `~`, `.` or `..`."""
        text = self.name_or_path.replace(os.sep, "/")
        return Path(text).is_absolute() or text.partition("/")[0] in ("~", ".", "..")


@dataclass(frozen=True)
class DateTerm(FieldTerm):
    """Matches the photos whose date is in an inclusive range."""

    first_day: date
    last_day: date


@dataclass(frozen=True)
class RatingTerm(FieldTerm):
    """Matches the photos whose rating is in an inclusive range. 0 is unrated, and -1 is rejected."""

    min_rating: int
    max_rating: int


@dataclass(frozen=True)
class CameraTerm(FieldTerm):
    """Matches the photos whose camera name contains each of the space-separated `words`."""

    words: str


@dataclass(frozen=True)
class StateTerm(FieldTerm):
    """Matches photos by their review, tag or file state."""

    state: str  # a key of `STATE_DESCRIPTIONS`


class FormatContext(NamedTuple):
    """The library data that is needed to describe a term."""

    tree: TagTree
    describe_examples: Callable[[LikeTerm], str]  # returns text such as "“cat.jpg”" or "3 photos"


class CompletionContext(NamedTuple):
    """The library data that is needed to complete a value."""

    tree: TagTree
    list_field_values: Callable[[str], Iterable[str]]  # field name -> the values that occur in the library
    photo_counts_by_tag: Mapping[int, int] | None  # ranks the tags that are in use first


class ValueCandidate(NamedTuple):
    """A possible value of a field."""

    value: str  # unquoted
    label: str
    note: str  # secondary text, shown next to `label`


@dataclass(frozen=True, kw_only=True)
class QueryField[TermT: FieldTerm]:
    """How one field is parsed, described and completed."""

    name: str  # as typed before the colon, in lowercase
    value_hint: str  # tells the user what the field takes
    term_type: type[TermT]
    # Converts an unquoted, non-blank value. Raises `ValueError` or `TaggerError` with a message for the user.
    parse_value: Callable[[str, TagTree], TermT]
    # Describes a term in English.
    format_term: Callable[[TermT, FormatContext], str]
    # Returns the candidates for a partly typed value, best first. None for a field without completion.
    complete_value: Callable[[str, CompletionContext], Iterable[ValueCandidate]] | None = None
    allows_comparison: bool = False  # a comparison operator may replace the colon, as in `rating>3`


def get_term_field(term: FieldTerm) -> QueryField[Any]:
    """Return the field that parses to `term`."""
    if isinstance(term, TagTerm):
        return QUERY_FIELDS[term.field_name]
    return next(query_field for query_field in QUERY_FIELDS.values() if query_field.term_type is type(term))


def _parse_tag(name: str, tree: TagTree, field_name: str) -> TagTerm:
    """Look up the tag `name`. If there is none, the error suggests a similarly spelled one."""
    if tag := tree.find_unique_tag(name):
        return TagTerm(tag.id, field_name, name)
    similar_names = get_close_matches(name, [tag.name for tag in tree], n=1, cutoff=0.75)
    hint = f" Did you mean “{similar_names[0]}”?" if similar_names else ""
    raise ValueError(f"There is no tag “{shorten_text(name)}”.{hint}")


def _complete_tag(typed: str, context: CompletionContext) -> Iterable[ValueCandidate]:
    """Yield the tags that match `typed`. After a path such as "animal|", yield only its descendants."""
    tree = context.tree
    parent_path, _, name_prefix = typed.rpartition(SEPARATOR)
    tag_ids = tree.rank_completions(name_prefix, context.photo_counts_by_tag)
    if parent_path:
        descendant_ids = [
            tag_id for parent in tree.find_tags(parent_path) for tag_id in tree.get_subtree_ids(parent.id)[1:]
        ]
        if name_prefix.strip():
            allowed_ids = set(descendant_ids)
            tag_ids = [tag_id for tag_id in tag_ids if tag_id in allowed_ids]
        else:
            tag_ids = descendant_ids
    for tag_id in tag_ids:
        *ancestor_names, name = tree.get_path(tag_id)
        yield ValueCandidate(tree.format_shortest_name(tag_id), name, " › ".join(ancestor_names))


def _create_tag_field(name: str, participle: str, value_hint: str) -> QueryField[TagTerm]:
    """Return a field that takes a tag. A term is described as `participle` followed by the tag's name."""
    return QueryField(
        name=name,
        value_hint=value_hint,
        term_type=TagTerm,
        parse_value=lambda value, tree: _parse_tag(value, tree, name),
        format_term=lambda term, context: f"{participle} “{context.tree[term.tag_id].name}”",
        complete_value=_complete_tag,
    )


def _parse_like(value: str, _tree: TagTree) -> LikeTerm:
    """Parse comma-separated photo ids. Any other value is a path or a file name."""
    if _PHOTO_ID_LIST.fullmatch(value):
        return LikeTerm(tuple(map(int, value.split(","))))
    return LikeTerm(value)


def _parse_state(value: str, _tree: TagTree) -> StateTerm:
    """Parse the name of a state, ignoring case."""
    state = value.lower()
    if state not in STATE_DESCRIPTIONS:
        raise ValueError(f"The states are {', '.join(STATE_DESCRIPTIONS)}.")
    return StateTerm(state)


def _match_values(typed: str, notes_by_value: Mapping[str, str]) -> list[ValueCandidate]:
    """Return the values that contain `typed`, ignoring case, with those that start with it first."""
    key = normalize_key(typed)
    values = [value for value in notes_by_value if key in normalize_key(value)]
    values.sort(key=lambda value: not normalize_key(value).startswith(key))
    # A note that only repeats its value is omitted.
    return [ValueCandidate(value, value, notes_by_value[value].removeprefix(value)) for value in values]


def _match_library_values(field_name: str, typed: str, context: CompletionContext) -> list[ValueCandidate]:
    """Return the values of the field `field_name` that occur in the library and contain `typed`."""
    return _match_values(typed, dict.fromkeys(context.list_field_values(field_name), ""))


_ALL_FIELDS: tuple[QueryField[Any], ...] = (
    _create_tag_field("tag", "tagged", value_hint="a tag, confirmed or suggested"),
    _create_tag_field("confirmed", "confirmed", value_hint="a tag that you confirmed"),
    _create_tag_field("suggested", "suggested", value_hint="a tag that is only suggested"),
    _create_tag_field("rejected", "rejected", value_hint="a tag that you rejected"),
    QueryField[AboutTerm](
        name="about",
        value_hint="words to search by meaning",
        term_type=AboutTerm,
        parse_value=lambda value, _tree: AboutTerm(make_printable(normalize_whitespace(value))),
        format_term=lambda term, _context: f"“{term.phrase}” by meaning",
    ),
    QueryField[LikeTerm](
        name="like",
        value_hint="a photo",
        term_type=LikeTerm,
        parse_value=_parse_like,
        format_term=lambda term, context: f"like {context.describe_examples(term)}",
    ),
    QueryField[FolderTerm](
        name="folder",
        value_hint="a folder's name or path",
        term_type=FolderTerm,
        parse_value=lambda value, _tree: FolderTerm(value),
        format_term=lambda term, _context: f"in folder “{term.name_or_path}”",
        complete_value=lambda typed, context: _match_library_values("folder", typed, context),
    ),
    QueryField[DateTerm](
        name="date",
        value_hint="2024, 2024-07 or 2020..2024",
        term_type=DateTerm,
        parse_value=lambda value, _tree: DateTerm(*ranges.parse_date_range(value)),
        format_term=lambda term, _context: f"taken {ranges.format_date_range(term.first_day, term.last_day)}",
        allows_comparison=True,
    ),
    QueryField[RatingTerm](
        name="rating",
        value_hint="stars: 5, 3+ or 1..2",
        term_type=RatingTerm,
        parse_value=lambda value, _tree: RatingTerm(*ranges.parse_rating_range(value)),
        format_term=lambda term, _context: ranges.format_rating_range(term.min_rating, term.max_rating),
        complete_value=lambda typed, _context: _match_values(typed, _RATING_COMPLETION_NOTES),
        allows_comparison=True,
    ),
    QueryField[CameraTerm](
        name="camera",
        value_hint="part of a camera's name",
        term_type=CameraTerm,
        parse_value=lambda value, _tree: CameraTerm(make_printable(normalize_whitespace(value))),
        format_term=lambda term, _context: f"camera “{term.words}”",
        complete_value=lambda typed, context: _match_library_values("camera", typed, context),
    ),
    QueryField[StateTerm](
        name="state",
        value_hint="reviewed, untagged, offline...",
        term_type=StateTerm,
        parse_value=_parse_state,
        format_term=lambda term, _context: STATE_DESCRIPTIONS[term.state],
        complete_value=lambda typed, _context: _match_values(typed, STATE_DESCRIPTIONS),
    ),
)

QUERY_FIELDS = {query_field.name: query_field for query_field in _ALL_FIELDS}
TAG_FIELD_NAMES = tuple(query_field.name for query_field in _ALL_FIELDS if query_field.term_type is TagTerm)

_COMPARABLE_FIELD_NAMES = [query_field.name for query_field in _ALL_FIELDS if query_field.allows_comparison]
# Matches a field's name in any ASCII letter case: with its colon, or directly before a comparison operator.
FIELD_PREFIX_PATTERN = (
    rf"(?ai:(?:{'|'.join(QUERY_FIELDS)}):|(?:{'|'.join(_COMPARABLE_FIELD_NAMES)})(?=[<>=]))"
)
