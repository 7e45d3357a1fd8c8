"""Checks that a rewritten photo file differs from the original in nothing but the intended keywords."""

import base64
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lxml import etree

from tagger_app.errors import TaggerError
from tagger_app.files.embedding.containers import list_fixed_parts
from tagger_app.files.embedding.exiftool_process import ExifToolProcess
from tagger_app.files.types import KeywordField

# Every tag, with duplicates, unknown tags, binary values and all XMP packets, and without conversions.
_DUMP_ARGUMENTS = (
    "-json", "-G1:4", "-duplicates", "-unknown", "-binary", "-n", "-m", "--composite",
    "-api", "ExtendedXMP=2", "-all", "-XMP", "--System:all",
)  # fmt: skip
_BASE64_PREFIX = b"base64:"  # of a value that is not UTF-8
# Tags that depend on the file's keywords, or on the location of data that `list_fixed_parts` covers.
_VARIABLE_TAG = re.compile(
    r"ExifTool:.*|XMP(-.*)?:.*|IPTC\d*:Keywords|IFD0:XPKeywords|(File:Current|Photoshop:)IPTCDigest"
    r"|MPImage\d+:MPImage(Start|Length)|QuickTime:MediaData(Offset|Size)?|Samsung:EmbeddedVideo(File|OffsetSize)"
    r"|File:(FileType|FileTypeExtension|MIMEType)|GIF:GIFVersion|RIFF:WebP_Flags"
    r"|IPTC:ApplicationRecordVersion"  # is deleted with the last other IPTC tag
)
# The suffix of a tag that holds file offsets -> the suffix of the tag that holds the lengths.
_LENGTH_SUFFIXES = {"Offsets": "ByteCounts", "Offset": "Length", "Start": "Length"}
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_RDF_SYNTAX_NAMES = {
    f"{namespace}{name}"
    for namespace in (_RDF, "")  # early XMP omits the namespace of attributes
    for name in ("Description", "Bag", "Seq", "Alt", "about", "parseType")
}
_XMP_DOCUMENT = re.compile(rb"<(\w+:(?:xmpmeta|xapmeta|RDF))\b.*?</\1\s*>", re.DOTALL)
_EXTENDED_XMP_PROPERTY = "{http://ns.adobe.com/xmp/note}HasExtendedXMP"  # a checksum


class FieldEdit(NamedTuple):
    """The change to one keyword field."""

    field: KeywordField
    entries: list[str]  # all of them, after the change
    added: list[str]
    removed: list[str]


class _Statement(NamedTuple):
    """One simple value in an XMP packet, independent of how RDF serializes it."""

    path: tuple[str | int, ...]  # property names in lxml's notation, and array indexes
    value: str

    @property
    def property_name(self) -> str:
        """The name of the top-level property, without its namespace."""
        return str(self.path[0]).rpartition("}")[2]


class Snapshot(NamedTuple):
    """The content of a photo file, and all its tags as ExifTool reads them."""

    data: bytes
    values_by_tag: dict[str, Any]  # by "group:tag", or "group:CopyN:tag" for a duplicate

    @property
    def has_current_iptc_digest(self) -> bool:
        """Whether the file has an IPTC digest, and no program has changed its IPTC without updating it."""
        digest = self.values_by_tag.get("Photoshop:IPTCDigest")
        return digest is not None and digest == self.values_by_tag.get("File:CurrentIPTCDigest")


def read_snapshot(exiftool: ExifToolProcess, path: Path, data: bytes) -> Snapshot:
    """Return the snapshot of the file `path`, whose content is `data`. Raises `TaggerError`."""
    output = exiftool.run_command(_DUMP_ARGUMENTS, path).decode(errors="surrogateescape")
    try:
        (values_by_tag,) = json.loads(output, parse_int=str, parse_float=str, strict=False)
    except ValueError:
        raise TaggerError("ExifTool cannot read it") from None
    del values_by_tag["SourceFile"]
    if error := values_by_tag.get("ExifTool:Error"):
        raise TaggerError(f"ExifTool says: {error}")
    return Snapshot(data, values_by_tag)


def verify_rewrite(old: Snapshot, new: Snapshot, edits: list[FieldEdit]) -> None:
    """Raise `TaggerError` unless `new` equals `old` in everything but the keyword entries of `edits`.

    Malformed data raises `struct.error`, `IndexError` or `etree.XMLSyntaxError`.
    """
    if list_fixed_parts(old.data) != list_fixed_parts(new.data):
        raise TaggerError("writing would change its picture, or a video or other data that it carries")
    changed_names = _list_changed_tags(old, new) + _list_changed_xmp_properties(old, new, edits)
    if changed_names:
        raise TaggerError(f"writing would change its other metadata ({changed_names[0]})")


def _list_changed_tags(old: Snapshot, new: Snapshot) -> list[str]:
    """Return the names of the tags outside XMP that were lost or changed.

    New tags are allowed, because ExifTool adds the headers that a format needs in order to hold XMP.
    """
    return [name for name, _ in Counter(_iter_tag_values(old)) - Counter(_iter_tag_values(new))]


def _iter_tag_values(snapshot: Snapshot) -> Iterator[tuple[str, str | int]]:
    """Yield each invariable tag's name with its value or, for file offsets, a hash of the data there."""
    for key, value in snapshot.values_by_tag.items():
        name = re.sub(r":Copy\d+:", ":", key)
        if _VARIABLE_TAG.fullmatch(name):
            continue
        if (ranges := _parse_byte_ranges(snapshot, key)) is not None:
            yield name, hash(tuple(memoryview(snapshot.data)[start:][:length] for start, length in ranges))
        else:
            yield name, json.dumps(value)


def _parse_byte_ranges(snapshot: Snapshot, key: str) -> list[tuple[int, int]] | None:
    """Return the (offset, length) pairs if the tag `key` holds file offsets, such as a TIFF's strips."""
    for suffix, length_suffix in _LENGTH_SUFFIXES.items():
        lengths = snapshot.values_by_tag.get(key.removesuffix(suffix) + length_suffix)
        if key.endswith(suffix) and lengths is not None:
            try:
                offsets = snapshot.values_by_tag[key].split()
                return list(zip(map(int, offsets), map(int, lengths.split()), strict=True))
            except AttributeError, ValueError:
                return None
    return None


def _list_changed_xmp_properties(old: Snapshot, new: Snapshot, edits: list[FieldEdit]) -> list[str]:
    """Return the names of the XMP properties that differ, other than by the entries of `edits`."""
    # By local name, because programs disagree on the namespace URIs of some keyword fields.
    edited_names = {edit.field.partition(":")[2] for edit in edits}
    added_entries = {(edit.field.partition(":")[2], entry) for edit in edits for entry in edit.added}
    removed_entries = {(edit.field.partition(":")[2], entry) for edit in edits for entry in edit.removed}
    old_statements, new_statements = (_parse_statements(snapshot, edited_names) for snapshot in (old, new))
    lost_values = {(item.property_name, item.value) for item in old_statements - new_statements}
    gained_values = {(item.property_name, item.value) for item in new_statements - old_statements}
    return sorted(name for name, _ in (lost_values - removed_entries) | (gained_values - added_entries))


def _parse_statements(snapshot: Snapshot, unordered_names: set[str]) -> set[_Statement]:
    """Return the values in all XMP packets. Paths in the properties `unordered_names` have no indexes."""
    parser = etree.XMLParser(resolve_entities=False, huge_tree=True, remove_comments=True, remove_pis=True)
    statements: set[_Statement] = set()
    for key, text in snapshot.values_by_tag.items():
        if not re.fullmatch(r"XMP(:Copy\d+)?:XMP", key):
            continue
        packet = text.encode(errors="surrogateescape")
        if packet.startswith(_BASE64_PREFIX):
            packet = base64.b64decode(packet.removeprefix(_BASE64_PREFIX))
        document = _XMP_DOCUMENT.search(packet)  # without padding or other bytes around it
        root = etree.fromstring(document[0] if document else packet, parser)
        for description in root.xpath("//*[local-name() = 'RDF']/*"):
            statements.update(_iter_statements(description, ()))
    return {
        _Statement(tuple(step for step in item.path if isinstance(step, str)), item.value)
        if item.property_name in unordered_names
        else item
        for item in statements
        if item.path and item.path[0] != _EXTENDED_XMP_PROPERTY
    }


def _iter_statements(element: etree._Element, path: tuple[str | int, ...]) -> Iterator[_Statement]:
    """Yield the non-blank values in and below `element`, which is at `path`."""
    for name, value in element.items():
        if name not in _RDF_SYNTAX_NAMES and value.strip():
            yield _Statement((*path, _normalize_name(name)), value)
    if element.text and element.text.strip():
        yield _Statement(path, element.text)
    for index, child in enumerate(element):
        if child.tag in _RDF_SYNTAX_NAMES:
            yield from _iter_statements(child, path)
        else:
            step = index if child.tag == f"{_RDF}li" else _normalize_name(child.tag)
            yield from _iter_statements(child, (*path, step))


def _normalize_name(name: str) -> str:
    """Return the lxml `name` without a final slash in its namespace, which ExifTool adds or removes."""
    return name.replace("/}", "}")
