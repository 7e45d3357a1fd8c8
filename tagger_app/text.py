"""Formatting that the window and the command line share, and normalization of names for comparison."""

import re
import unicodedata

# C0 and C1 controls, line and paragraph separators, and the controls that reorder the text after them.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def format_count(count: int, noun: str) -> str:
    """Return `count` and the singular or plural of `noun`: "1 photo", "1,200 photos"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(seconds: float) -> str:
    """Format an estimated duration, rounded to 5 seconds or to a minute: "15 s", "3 min", "1 h 5 min"."""
    if seconds < 55:
        return f"{max(5, round(seconds / 5) * 5)} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def format_not_reviewed_notice(photo_count: int) -> str:
    """Return the notice that `photo_count` photos were skipped when marking photos as reviewed."""
    photos = format_count(photo_count, "photo")
    return f"Not marked as reviewed: {photos}, unreadable or not yet tagged by the model."


def make_printable(text: str) -> str:
    """Replace each lone surrogate in `text` by "?", so that it can be encoded as UTF-8.

    Python decodes the invalid bytes in a file name or a command-line argument to lone surrogates.
    """
    return text.encode(errors="replace").decode()


def escape_control_characters(text: str) -> str:
    r"""Replace each control character in `text` by its Python escape, such as `\n` or `\x1b`."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def normalize_whitespace(name: str) -> str:
    """Return `name` in Unicode NFC, stripped, and with each run of whitespace collapsed to one space."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def normalize_key(name: str) -> str:
    """Return the comparison key of `name`, which ignores case, accent composition and extra whitespace."""
    return normalize_whitespace(name).casefold()


def normalize_filename_key(filename: str) -> str:
    """Return the comparison key of `filename`, which ignores case and accent composition.

    Unlike `normalize_key`, it preserves whitespace, which is significant in a file name.
    """
    return unicodedata.normalize("NFC", filename).casefold()
