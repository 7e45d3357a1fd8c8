"""Parses untrusted XML within fixed memory limits, and repairs the defects that photo programs leave."""

import json
import re
from typing import NamedTuple

from lxml import etree

from tagger_app.files.types import UnreadableFileError

MAX_XML_BYTES = 100 * 10**6
# Counts "<" and "=". Each can cost 250 bytes in the tree, and a sidecar with long edit history has 50,000.
MAX_MARKUP_COUNT = 500_000

_MAX_REPAIRED_BYTES = 8 * 10**6  # a repair makes several copies of the text
_DOCTYPE_MESSAGE = "it has a DOCTYPE, which XMP does not allow"
# Searched for before parsing, because the declarations in a DOCTYPE can take unbounded memory.
_DOCTYPE_MARKERS = ["<!DOCTYPE".encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-32-le")]
# Both declare an encoding, which no longer applies to the decoded text.
_DECLARATIONS = re.compile(r"<\?xml\s[^<>]*>|(?<=<\?xpacket begin=.)\ufffd+")
_PACKET_ENDS = [
    re.compile(rf"</{root_name}\s*>(?:\s*<\?xpacket end=.[rw].\?>)?")
    for root_name in (r"(?:\w+:)?x[ma]pmeta", "rdf:RDF")  # the `x:xmpmeta` wrapper is optional
]
_CONTROL_CHARACTER = r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
# A longer run is an overwritten part of the file, which may have held keywords.
_SHORT_CONTROL_RUN = re.compile(
    rf"(?<!{_CONTROL_CHARACTER}){_CONTROL_CHARACTER}{{1,4}}(?!{_CONTROL_CHARACTER})"
)
_CONTROL_REFERENCE = re.compile(r"&#(?:x0*(?:[0-8bcef]|1[0-9a-f])|0*(?:[0-8]|1[124-9]|2\d|3[01]));", re.I)
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")
_CDATA_SECTION = re.compile(r"(<!\[CDATA\[.*?(?:\]\]>|\Z))", re.DOTALL)


class ParsedXml(NamedTuple):
    """An XML document, and whether parsing it lost any text."""

    root: etree._Element
    has_undecodable_text: bool  # its invalid bytes were replaced by U+FFFD


def check_xml_size(byte_count: int) -> None:
    """Raise `UnreadableFileError` if `byte_count` exceeds `MAX_XML_BYTES`."""
    if byte_count > MAX_XML_BYTES:
        raise UnreadableFileError(f"it is larger than the limit of {MAX_XML_BYTES // 10**6} MB")


def parse_xml(data: bytes) -> ParsedXml:
    """Parse `data`, ignoring bytes around an XMP packet and reading control characters as spaces.

    Raises `UnreadableFileError` if `data` exceeds a limit, has a DOCTYPE, or is malformed in another way.
    """
    check_xml_size(len(data))
    if data.count(b"<") + data.count(b"=") > MAX_MARKUP_COUNT:
        raise UnreadableFileError(f"it has more than {MAX_MARKUP_COUNT:,} XML tags and attributes")
    if any(marker in data for marker in _DOCTYPE_MARKERS):
        raise UnreadableFileError(_DOCTYPE_MESSAGE)
    try:
        return ParsedXml(_parse_strictly(data), has_undecodable_text=False)
    except UnreadableFileError:
        if len(data) > _MAX_REPAIRED_BYTES:
            raise
    encoding = json.detect_encoding(data)  # tells UTF-8, UTF-16 and UTF-32 apart
    text = _repair_characters(_extract_packet(data.decode(encoding, "replace")))
    return ParsedXml(_parse_strictly(text.encode()), has_undecodable_text="\ufffd" in text)


def _parse_strictly(data: bytes) -> etree._Element:
    """Return the root element of the well-formed XML in `data`. Raises `UnreadableFileError`."""
    # `huge_tree` is needed because masks and depth maps are stored as single values of many megabytes.
    parser = etree.XMLParser(resolve_entities=False, huge_tree=True)
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        detail = " ".join(error.msg.replace(", use XML_PARSE_HUGE option", "").split())
        raise UnreadableFileError(f"it is not well-formed XML ({detail})") from None
    if root.getroottree().docinfo.doctype:
        raise UnreadableFileError(_DOCTYPE_MESSAGE)
    return root


def _extract_packet(text: str) -> str:
    """Return `text` without its XML declaration and without whatever precedes or follows the packet."""
    text = _DECLARATIONS.sub("", text[max(0, text.find("<")) :])
    for pattern in _PACKET_ENDS:
        if match := pattern.search(text):
            has_second_packet = "<rdf:RDF" in text[match.end() :]  # which a write would otherwise discard
            return text if has_second_packet else text[: match.end()]
    return text


def _repair_characters(text: str) -> str:
    """Replace control characters by spaces, and escape each "&" that starts no reference."""
    parts = _CDATA_SECTION.split(_SHORT_CONTROL_RUN.sub(" ", text))
    parts[::2] = [_BARE_AMPERSAND.sub("&amp;", _CONTROL_REFERENCE.sub(" ", part)) for part in parts[::2]]
    return "".join(parts)
