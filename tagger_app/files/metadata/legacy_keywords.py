"""Recognizes the lossy copies of keywords that programs write to IPTC and to Windows' EXIF field.

A copy may be in an undeclared code page, have "?" for the letters that its code page lacks, be truncated,
or be joined with other keywords.
"""

import codecs
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache

from tagger_app.text import normalize_key

_MAX_IPTC_KEYWORD_BYTES = 64
_MIN_TRUNCATED_BYTES = _MAX_IPTC_KEYWORD_BYTES - 3  # a partial UTF-8 sequence at the end is dropped
_MAX_COMPARED_LENGTH = 256  # in characters; a longer name has only truncated copies
_MAX_PARTS_PER_NAME = 4  # as in "Soho, London, England, UK"
_CODE_PAGES = (
    "ascii", "utf-8", "cp874", "cp932", "cp936", "cp949", "cp950", "cp1250", "cp1251", "cp1252", "cp1253",
    "cp1254", "cp1255", "cp1256", "cp1257", "cp1258", "cp437", "cp850", "cp852", "cp866", "euc-jp", "koi8-r",
    "iso8859-1", "iso8859-2", "iso8859-5", "iso8859-7", "iso8859-15", "mac-cyrillic", "mac-greek",
    "mac-iceland", "mac-latin2", "mac-roman", "mac-turkish",
)  # fmt: skip
# Latin-1 -> Windows-1252. The five bytes that the latter lacks stay control characters, so none is lost.
_CP1252_TRANSLATION = {byte: bytes([byte]).decode("cp1252", "ignore") or byte for byte in range(0x80, 0xA0)}
_UNDECODABLE_TEXT = re.compile(r"[\x80-\x9f\ufffd]|^\s*\?[?\s]*$")
_JOINED_PART = re.compile(r"[,;]*[^,;]+")  # with the separator that precedes it
_PART_PADDING = ',;" \t\r\n'


def decode_legacy_text(data: bytes) -> str:
    """Decode `data` as UTF-8 if that is valid, and otherwise as Windows-1252."""
    try:
        is_complete = len(data) != _MAX_IPTC_KEYWORD_BYTES
        return codecs.getincrementaldecoder("utf-8")().decode(data, final=is_complete)
    except UnicodeDecodeError:
        return _decode_cp1252(data)


def is_undecodable(text: str) -> bool:
    """Return whether letters of the legacy keyword `text` were evidently lost or wrongly decoded."""
    return bool(_UNDECODABLE_TEXT.search(text))


def has_separator(text: str) -> bool:
    """Return whether `text` has a comma or a semicolon, and so may be several joined names."""
    return "," in text or ";" in text


class NameIndex:
    """Finds which of `names` a text in a legacy field is a copy of. Results are `normalize_key` keys."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)

    def is_lossy_copy(self, text: str) -> bool:
        """Return whether `text` is a damaged copy of one name, or consists of copies of several."""
        originals_by_part = [originals for _, originals in self._split_joined(text)]
        if len(originals_by_part) == 1:
            return bool(originals_by_part[0] - {normalize_key(text)})
        return bool(originals_by_part) and all(originals_by_part)

    def remove_names(self, text: str, is_removed: Callable[[str], bool]) -> str:
        """Return `text` without the parts for whose every original `is_removed` is true."""
        parts = self._split_joined(text)
        retained_parts = [part for part, keys in parts if not keys or not all(map(is_removed, keys))]
        return text if len(retained_parts) == len(parts) else "".join(retained_parts).lstrip(",; ")

    def _split_joined(self, text: str) -> list[tuple[str, set[str]]]:
        """Split `text` at the separators that are not inside a name. Return each part with its originals."""
        fragments = _JOINED_PART.findall(text.rstrip(",; "))
        may_be_truncated = len(text.encode(errors="replace")) >= _MIN_TRUNCATED_BYTES
        parts = []
        start = 0
        while start < len(fragments):
            for end in range(min(start + _MAX_PARTS_PER_NAME, len(fragments)), start, -1):
                part = "".join(fragments[start:end])
                originals = self._find_originals(part, may_be_truncated and end == len(fragments))
                if originals:
                    break
            parts.append((part, originals))
            start = end
        return parts

    def _find_originals(self, part: str, may_be_truncated: bool) -> set[str]:
        """Return the names of which `part` is a copy or, if it `may_be_truncated`, the start of a copy."""
        key = _get_part_key(part).replace("\ufffd", "?")
        if key not in self._originals_by_copy and may_be_truncated and key:
            prefix = key.removesuffix("?") or key  # the remains of a partial character
            index = bisect_left(self._sorted_copies, prefix)
            if index < len(self._sorted_copies) and self._sorted_copies[index].startswith(prefix):
                key = self._sorted_copies[index]
        return self._originals_by_copy.get(key, set())

    @cached_property
    def _originals_by_copy(self) -> dict[str, set[str]]:
        originals_by_copy = defaultdict(set)
        for name in self._names:
            for copy in _list_copy_keys(name[:_MAX_COMPARED_LENGTH]):
                originals_by_copy[copy].add(normalize_key(name))
        return originals_by_copy

    @cached_property
    def _sorted_copies(self) -> list[str]:
        return sorted(self._originals_by_copy)


def _decode_cp1252(data: bytes) -> str:
    """Decode `data` as Windows-1252, with its undefined bytes as control characters."""
    return data.decode("latin-1").translate(_CP1252_TRANSLATION)


def _get_part_key(part: str) -> str:
    """Return the comparison key of one `part` of a joined text."""
    return normalize_key(part.strip(_PART_PADDING))


@lru_cache(maxsize=4096)
def _list_copy_keys(name: str) -> frozenset[str]:
    """Return the keys of `name` and of each text that it becomes in a legacy field."""
    copies = {name}
    if not name.isascii():
        encoded_names = {name.encode(code_page, "replace") for code_page in _CODE_PAGES}
        for data in encoded_names:
            copies |= {_decode_cp1252(data), data.decode(errors="replace").replace("\ufffd", "?")}
        utf8_data = name.encode(errors="replace")
        copies |= {utf8_data.decode("latin-1"), utf8_data.decode("mac-roman")}
        copies.add(utf8_data.decode("ascii", "replace").replace("\ufffd", "?"))
    return frozenset(map(_get_part_key, copies))
