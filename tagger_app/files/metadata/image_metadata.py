"""Combines the EXIF, IPTC and XMP metadata that is embedded in one photo file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from PIL import Image, TiffTags
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import IPTC_NAA_CHUNK, TiffImageFile

from tagger_app.files.metadata.blocks import BlocksByType, BlockType
from tagger_app.files.metadata.exif import ExifData
from tagger_app.files.metadata.iptc import IptcData
from tagger_app.files.metadata.keywords import count_undecodable_entries
from tagger_app.files.metadata.xmp import ALL_XMP_FIELDS, RATING_RANGE, XmpPacket
from tagger_app.files.types import KeywordField, KeywordsByField, UnreadableFileError
from tagger_app.text import format_count

UNDECODABLE_XMP_WARNING = "some of its XMP text is not valid Unicode, and keywords with such text are skipped"

# Matches EXIF's "2020:01:02 03:04:05" and XMP's "2020-01-02T03:04:05". The time of day is optional.
_DATETIME_PATTERN = re.compile(r"(\d{4})\D(\d\d)\D(\d\d)(?:\D(\d\d):(\d\d)(?::(\d\d))?)?")
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)(\d)')
_MAX_XMP_PACKET_COUNT = 4  # the standard allows one, but some programs add theirs beside an existing one
# The header of a fragment of extended XMP: a GUID, the total length and the fragment's offset.
_GUID, _TOTAL_LENGTH, _FRAGMENT_OFFSET = slice(0, 32), slice(32, 36), slice(36, 40)


class _ParsedXmp(NamedTuple):
    """All that is readable in a file's XMP."""

    packet: XmpPacket
    keyword_fields: KeywordsByField
    error_message: str | None  # why the rest is unreadable


@dataclass
class ImageMetadata:
    """The embedded metadata of one file. Complete it before calling a getter: XMP is parsed only once."""

    exif: ExifData = field(default_factory=ExifData)
    iptc: IptcData = field(default_factory=IptcData)
    xmp_blocks: list[bytes | None] = field(default_factory=list)  # None stands for a damaged block
    extended_xmp_fragments: list[bytes] | None = None  # None unless the file is a JPEG

    def update_from_blocks(self, blocks: BlocksByType) -> None:
        """Read the metadata `blocks` of a JPEG or PNG."""
        for block in blocks.get(BlockType.EXIF, ()):
            self.exif.update_from_block(block)
        for block in blocks.get(BlockType.IPTC, ()):
            self.iptc.update_from_block(block)
        standard_blocks = blocks.get(BlockType.XMP, [])[::-1]  # the last one is usually the newest
        self.xmp_blocks = standard_blocks + blocks.get(BlockType.XMP_PROFILE, [])
        if BlockType.EXTENDED_XMP in blocks:
            self.extended_xmp_fragments = list(filter(None, blocks[BlockType.EXTENDED_XMP]))
        if standard_blocks and (match := _XMP_ORIENTATION.search(standard_blocks[0] or b"")):
            self.exif.values_by_tag.setdefault(Base.Orientation, int(match[1]))

    def update_from_image(self, image: Image.Image) -> None:
        """Read the metadata that Pillow has found in an opened `image`."""
        if exif_block := image.info.get("exif"):
            self.exif.update_from_block(exif_block)
        self.exif.update_from_image(image)
        if isinstance(image, TiffImageFile) and IPTC_NAA_CHUNK in image.tag_v2:
            image.tag_v2.tagtype[IPTC_NAA_CHUNK] = TiffTags.UNDEFINED  # Photoshop declares it as integers
            self.iptc = IptcData()
            self.iptc.update_from_block(image.tag_v2[IPTC_NAA_CHUNK])
        self.set_xmp(image.info.get("xmp"))

    def set_xmp(self, data: object) -> None:
        """Replace the XMP by the packet in `data`, unless that is empty. A TIFF tag can have any type."""
        if isinstance(data, str):
            data = data.encode("latin-1", "replace")
        if data:
            self.xmp_blocks = [data if isinstance(data, bytes) else None]

    @property
    def xmp(self) -> XmpPacket:
        """The readable XMP, including extended XMP. The packet is empty if there is none."""
        return self._parsed_xmp.packet

    def get_capture_time(self) -> float | None:
        """Return the first valid capture time in EXIF or else XMP, as Unix time, treating it as UTC."""
        return parse_capture_time(self.exif.get_capture_times() + self.xmp.get_capture_times())

    def get_rating(self) -> int | None:
        """Return the star rating in XMP or else EXIF, or None if there is no valid one."""
        rating = self.xmp.get_rating()
        if rating is None:
            rating = self.exif.rating
        return int(rating) if rating is not None and rating in RATING_RANGE else None

    def get_keyword_fields(self) -> KeywordsByField:
        """Return the non-empty keyword fields. `KeywordField.UNREADABLE` lists those that are damaged."""
        fields = self._parsed_xmp.keyword_fields | {
            KeywordField.IPTC: self.iptc.get_keywords(),
            KeywordField.WINDOWS: self.exif.get_windows_keywords(),
        }
        damaged_fields = list(fields.get(KeywordField.UNREADABLE, ()))
        if self._parsed_xmp.error_message:
            damaged_fields += [name.value for name in ALL_XMP_FIELDS if name not in fields]
        if self.iptc.is_damaged:
            damaged_fields.append(KeywordField.IPTC.value)
        if self.exif.is_damaged:
            damaged_fields.append(KeywordField.WINDOWS.value)
        fields[KeywordField.UNREADABLE] = list(dict.fromkeys(damaged_fields))
        return {str(name): entries for name, entries in fields.items() if entries}

    def list_warnings(self) -> tuple[str, ...]:
        """Return a message for the user about each part of the metadata that could not be read."""
        warnings = []
        if self._parsed_xmp.error_message:
            warnings.append(f"its XMP metadata cannot be read: {self._parsed_xmp.error_message}")
        if self.xmp.has_undecodable_text:
            warnings.append(UNDECODABLE_XMP_WARNING)
        if self.iptc.is_damaged:
            warnings.append("its IPTC metadata is damaged")
        if self.exif.is_damaged:
            warnings.append("its EXIF metadata is damaged")
        if count := count_undecodable_entries(self.get_keyword_fields()):
            warnings.append(f"it has {format_count(count, 'keyword')} in an unknown character set")
        return tuple(warnings)

    @cached_property
    def _parsed_xmp(self) -> _ParsedXmp:
        blocks = [block for block in self.xmp_blocks if block is None or block.strip(b"\0 \r\n\t")]
        error_message = "it has too many packets" if len(blocks) > _MAX_XMP_PACKET_COUNT else None
        packets = []
        for block in blocks[:_MAX_XMP_PACKET_COUNT]:
            try:
                if block is None:
                    raise UnreadableFileError("it is damaged or too large")
                packets.append(packet := XmpPacket(block))
                guid = packet.get_text("xmpNote:HasExtendedXMP")
                if guid and self.extended_xmp_fragments is not None:  # a converted file keeps a stale GUID
                    packets.append(XmpPacket(_assemble_extended_xmp(self.extended_xmp_fragments, guid)))
            except UnreadableFileError as error:
                error_message = str(error)
        packet = packets[0] if packets else XmpPacket()
        for other_packet in packets[1:]:
            packet.merge_packet(other_packet)
        try:
            return _ParsedXmp(packet, packet.get_keyword_fields(), error_message)
        except UnreadableFileError as error:
            return _ParsedXmp(XmpPacket(), {}, str(error))


def parse_capture_time(texts: Iterable[str]) -> float | None:
    """Return the first valid EXIF or XMP time in `texts` as Unix time, treating it as UTC."""
    for text in texts:
        if match := _DATETIME_PATTERN.match(text):
            year, month, day, hour, minute, second = (int(digits or 0) for digits in match.groups())
            try:
                return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
            except ValueError:  # a camera whose clock was never set writes zeros
                continue
    return None


def _assemble_extended_xmp(fragments: list[bytes], guid: str) -> bytes:
    """Join the JPEG segments' `fragments` that have `guid`. Raises `UnreadableFileError` if any is absent."""
    matching = [fragment for fragment in fragments if fragment[_GUID].lower() == guid.lower().encode()]
    parts_by_offset = {part[_FRAGMENT_OFFSET]: part[_FRAGMENT_OFFSET.stop :] for part in matching}
    content = b"".join(part for _, part in sorted(parts_by_offset.items()))
    if not content or len(content) != int.from_bytes(matching[0][_TOTAL_LENGTH]):
        raise UnreadableFileError("its extended part is incomplete")
    return content
