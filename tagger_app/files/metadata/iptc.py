"""Reads keywords and descriptive text from IPTC IIM metadata."""

import re
import struct
from dataclasses import dataclass, field

from tagger_app.files.metadata.legacy_keywords import decode_legacy_text

_APPLICATION_RECORD = 2
_KEYWORDS_DATASET = 25
_DATASET_START = re.compile(rb"\x1c[\x01-\x09]")
_DATASET_HEADER = struct.Struct(">xBBH")  # marker, record number, dataset number, length
_EXTENDED_LENGTH_FLAG = 0x8000  # the rest of the length field then counts the bytes of the real length
_MAX_DATASET_BYTES = 10**6  # of all datasets together; a JPEG segment holds 65,000
_RESOURCE_SIGNATURES = (b"8BIM", b"PHUT", b"DCSR", b"AgHg", b"MeSa")
_IPTC_RESOURCE_ID = b"\x04\x04"


@dataclass
class IptcData:
    """The datasets of the IPTC application record."""

    values_by_dataset: dict[int, list[bytes]] = field(default_factory=dict)
    is_damaged: bool = False  # some datasets may be missing
    _parsed_byte_count: int = 0

    def update_from_block(self, block: bytes | None) -> None:
        """Add the intact datasets in `block`, which may be Photoshop image resources. None is damaged."""
        if block is None:
            self.is_damaged = True
        elif _DATASET_START.match(block.lstrip(b"\0")):
            self._add_datasets(block)
        else:
            self._add_resources(block)

    def get_texts(self, dataset_number: int) -> list[str]:
        """Return the non-blank values of a dataset.

        Each is decoded by itself: programs append to each other's lists, and disregard the declared encoding.
        """
        values = self.values_by_dataset.get(dataset_number, ())
        texts = (decode_legacy_text(part) for value in values for part in value.split(b"\0"))
        return [text for text in texts if text.strip()]

    def get_keywords(self) -> list[str]:
        """Return the keywords."""
        return self.get_texts(_KEYWORDS_DATASET)

    def _add_resources(self, block: bytes) -> None:
        """Add the datasets in a `block` of Photoshop image resources."""
        offset = 0
        has_iptc_resource = False
        while block.startswith(_RESOURCE_SIGNATURES, offset):
            name_length = int.from_bytes(block[offset + 6 : offset + 7])
            start = offset + 6 + (name_length + 2) // 2 * 2 + 4  # the name is padded to an even length
            end = start + int.from_bytes(block[start - 4 : start])
            if block[offset + 4 : offset + 6] == _IPTC_RESOURCE_ID:
                has_iptc_resource = True
                self.is_damaged |= end > len(block)
                self._add_datasets(block[start:end])
            # Some programs omit the padding after a resource of odd length.
            offset = end + 1 if block[end : end + 1] == b"\0" else end
        if not has_iptc_resource and (offset > len(block) or block[offset:].strip(b"\0")):
            self.is_damaged = True
            self._add_datasets(block)

    def _add_datasets(self, block: bytes) -> None:
        """Add the datasets in `block`. After a damaged one, continue at the next dataset marker."""
        remaining_bytes = _MAX_DATASET_BYTES - self._parsed_byte_count
        self.is_damaged |= len(block) > remaining_bytes
        block = block[:remaining_bytes]
        self._parsed_byte_count += len(block)
        offset = 0
        while True:
            match = _DATASET_START.search(block, offset)
            header_start = match.start() if match else len(block)
            self.is_damaged |= bool(block[offset:header_start].strip(b"\0"))
            start = header_start + _DATASET_HEADER.size
            if start > len(block):
                self.is_damaged |= bool(match)
                return
            record_number, dataset_number, length = _DATASET_HEADER.unpack_from(block, header_start)
            if length & _EXTENDED_LENGTH_FLAG and (length_size := length - _EXTENDED_LENGTH_FLAG) <= 4:
                length = int.from_bytes(block[start : start + length_size])
                start += length_size
            offset = start + length
            if offset > len(block):
                self.is_damaged = True
                offset = header_start + 1
            elif record_number == _APPLICATION_RECORD:
                self.values_by_dataset.setdefault(dataset_number, []).append(block[start:offset])
