"""Parses the built-in tags from resources/vocabulary.txt, whose header describes the format."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tagger_resources

from tagger_app.errors import TaggerError

VOCABULARY_PATH = Path(tagger_resources.__file__).with_name("vocabulary.txt")

# Matches:  puppy(ies), pup "a prompt" -"a negative prompt" [cautious]
_LINE_PATTERN = re.compile(
    r"""(?P<indent>(?:\ \ )*)
        (?P<names>[^\s"\[\]|][^"\[\]|]*?)\ *
        (?P<prompts>(?:"[^"]+"\ *)*)
        (?P<negative_prompts>(?:-"[^"]+"\ *)*)
        (?P<marks>(?:\[(?:heading|exclusive|cautious|printed)\]\ *)*)""",
    re.VERBOSE,
)
_PLURAL_PATTERN = re.compile(r"(?P<singular>.+)\((?P<suffix>s|es|ies)\)")


@dataclass(frozen=True)
class VocabularyEntry:
    """A built-in tag: one line of the vocabulary file."""

    name: str
    parent: str | None = None  # the parent's name
    synonyms: tuple[str, ...] = ()
    prompts: tuple[str, ...] = ()  # texts that the model matches in place of the name
    negative_prompts: tuple[str, ...] = ()  # texts for other things that the model confuses with this tag
    is_heading: bool = False  # it only groups its children, and applies when one of them does
    is_exclusive: bool = False  # its children are mutually exclusive, like the breeds of a dog
    is_cautious: bool = False  # it and its descendants have a higher threshold
    is_allowed_on_text_pages: bool = False  # it and its descendants may apply to a photo of printed text


def load_entries() -> list[VocabularyEntry]:
    """Return every built-in tag, parents before their children. All names and synonyms are unique."""
    return parse_entries(VOCABULARY_PATH.read_text(encoding="utf-8-sig"))


def compute_fingerprint() -> str:
    """Return a short hash of the vocabulary file's bytes."""
    return hashlib.sha256(VOCABULARY_PATH.read_bytes()).hexdigest()[:16]


def parse_entries(text: str) -> list[VocabularyEntry]:
    """Parse the text of a vocabulary file into entries, in file order.

    Raises `TaggerError`, with the line number, for a malformed line or a duplicate name or synonym.
    """
    entries = []
    ancestor_names: list[str] = []  # the path from the top level to the previous entry, inclusive
    line_numbers_by_name: dict[str, int] = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        match = _LINE_PATTERN.fullmatch(line.rstrip())
        if not match:
            raise _create_parse_error(
                line_number,
                'expected  name, synonym "prompt" -"negative prompt" [mark]  in steps of two spaces',
            )
        depth = len(match["indent"]) // 2
        if depth > len(ancestor_names):
            raise _create_parse_error(line_number, "it is indented further than a child of the line above")

        entry = _build_entry(match, parent_name=ancestor_names[depth - 1] if depth else None)
        if entry.is_heading and (entry.prompts or entry.negative_prompts):
            raise _create_parse_error(line_number, "a heading takes no prompts")
        for name in (entry.name, *entry.synonyms):
            if not name:
                raise _create_parse_error(line_number, "a name is empty")
            key = name.casefold()
            if key in line_numbers_by_name:
                raise _create_parse_error(
                    line_number, f"'{name}' is already used on line {line_numbers_by_name[key]}"
                )
            line_numbers_by_name[key] = line_number
        entries.append(entry)
        ancestor_names[depth:] = [entry.name]
    return entries


def _build_entry(match: re.Match[str], parent_name: str | None) -> VocabularyEntry:
    """Build an entry from a match of `_LINE_PATTERN`."""
    name, *synonyms = _expand_names(match["names"])
    marks = match["marks"]
    return VocabularyEntry(
        name=name,
        parent=parent_name,
        synonyms=tuple(synonyms),
        prompts=_extract_quoted_strings(match["prompts"]),
        negative_prompts=_extract_quoted_strings(match["negative_prompts"]),
        is_heading="[heading]" in marks,
        is_exclusive="[exclusive]" in marks,
        is_cautious="[cautious]" in marks,
        is_allowed_on_text_pages="[printed]" in marks,
    )


def _expand_names(names: str) -> Iterator[str]:
    """Split `names` at commas and expand plurals: "puppy(ies), pup" yields puppy, puppies and pup."""
    for name in map(str.strip, names.split(",")):
        if match := _PLURAL_PATTERN.fullmatch(name):
            singular, suffix = match.groups()
            stem = singular[:-1] if suffix == "ies" else singular
            yield singular
            yield stem + suffix
        else:
            yield name


def _extract_quoted_strings(text: str) -> tuple[str, ...]:
    """Return the contents of each pair of double quotes in `text`."""
    return tuple(text.split('"')[1::2])


def _create_parse_error(line_number: int, cause: str) -> TaggerError:
    return TaggerError(f"Cannot read line {line_number} of {VOCABULARY_PATH}: {cause}.")
