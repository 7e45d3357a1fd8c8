"""Parses the parts of image file headers that the decoding libraries do not expose.

In every function, `data` is the complete content of a file.
"""

import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tagger_app.files.types import UnreadableFileError

TRUNCATED_MESSAGE = "the file is cut short or still being copied"
JPEG_START = b"\xff\xd8\xff"
JPEG_END = b"\xff\xd9"

_JPEG_MARKER_PREFIX = 0xFF
_JPEG_START_OF_SCAN = 0xDA
_RAW_SIGNATURE = re.compile(
    rb"II\*\0.{4}CR|.{4}ftypcrx |FUJIFILMCCD-RAW|IIR[OS]|IIU\0"  # CR2, CR3, RAF, ORF, RW2
    rb"|II\*\0.{,2000}\x12\xc6\x01\0\x04\0\0\0\x01|MM\0\*.{,2000}\xc6\x12\0\x01\0\0\0\x04\x01",  # DNGVersion
    re.DOTALL,
)
_JXL_CODESTREAM_SIGNATURE = b"\xff\x0a"
_JXL_CONTAINER_SIGNATURE = b"\0\0\0\x0cJXL \r\n\x87\n"
_JXL_ASPECT_RATIOS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))  # width to height
_JXL_HEADER_BYTES = 32
_JXL_DIMENSION_BIT_COUNTS = (9, 13, 18, 30)


class _Box(NamedTuple):
    """A box of an ISO base media file, the container of HEIF and JPEG XL."""

    type: bytes
    start: int  # the byte offsets of its payload
    end: int


def find_jpeg_scan_data(data: bytes) -> memoryview | None:
    """Return a JPEG's bytes from its first scan to its end marker, or None if it has no end marker.

    This excludes the metadata segments before the image and any trailer after it.
    """
    start = 2
    while (
        start + 4 < len(data)
        and data[start] == _JPEG_MARKER_PREFIX
        and data[start + 1] != _JPEG_START_OF_SCAN
    ):
        if data[start + 1] == _JPEG_MARKER_PREFIX:  # a fill byte
            start += 1
        else:
            segment_length = int.from_bytes(data[start + 2 : start + 4])
            start += 2 + segment_length
    # Searching with NumPy is four times as fast as `bytes.find`, and releases the GIL.
    scan_bytes = np.frombuffer(data, np.uint8)[start:]
    end_offsets = np.flatnonzero(scan_bytes[1:] == JPEG_END[1])
    end_offsets = end_offsets[scan_bytes[end_offsets] == JPEG_END[0]]
    return memoryview(data)[start : start + end_offsets[0]] if end_offsets.size else None


def is_raw(data: bytes) -> bool:
    """Return whether `data` has a camera RAW signature. Some formats, such as Nikon's NEF, have none."""
    return bool(_RAW_SIGNATURE.match(data))


def is_jxl(data: bytes) -> bool:
    """Return whether `data` is JPEG XL, as a bare codestream or in a container."""
    return data.startswith((_JXL_CODESTREAM_SIGNATURE, _JXL_CONTAINER_SIGNATURE))


def is_jxl_animation(data: bytes) -> bool:
    """Return whether the header of the JPEG XL file `data` declares an animation."""
    header = _JxlHeaderReader(data)
    header.read_size()
    if header.read_bits(1) or not header.read_bits(1):  # all fields are defaults, or there are no extra ones
        return False
    header.read_bits(3)  # the orientation
    if header.read_bits(1):
        header.read_size()  # the intrinsic size
    if header.read_bits(1):
        header.skip_preview_size()
    return bool(header.read_bits(1))


def is_heif(data: bytes) -> bool:
    """Return whether `data` is a HEIF container, which holds either HEIC or AVIF."""
    if data[4:8] != b"ftyp":
        return False
    return bool(re.search(b"mif1|msf1|hei[cxms]|hev[cx]|avi[fs]", read_box(data, b"ftyp")))


def is_avif(data: bytes) -> bool:
    """Return whether the HEIF container `data` declares an AVIF brand."""
    return bool(re.search(b"avi[fs]", read_box(data, b"ftyp")))


def check_heif_complete(data: bytes) -> None:
    """Raise `UnreadableFileError` if a HEIF file is truncated. Its thumbnail could still decode."""
    if any(box.type in (b"meta", b"mdat") and box.end > len(data) for box in iter_boxes(data)):
        raise UnreadableFileError(TRUNCATED_MESSAGE)


def has_heif_transform(data: bytes) -> bool:
    """Return whether a HEIF container has a rotation or mirror property, which the decoder applies."""
    return bool(re.search(rb"\0\0\0\x09(irot[\x01-\x03]|imir)", read_box(data, b"meta")))


def read_heif_color_codes(data: bytes) -> tuple[int, int] | None:
    """Return the H.273 codes of a HEIF image's primaries and transfer function, if it declares them."""
    match = re.search(rb"colrnclx(.{4})", read_box(data, b"meta"), re.DOTALL)
    return struct.unpack(">HH", match[1]) if match else None


def read_declared_size(data: bytes) -> tuple[int, int] | None:
    """Return the (width, height) in the header of a JPEG XL, HEIF or extended WebP file, or else None.

    On opening an oversized image, the libraries for these formats allocate its memory, or fail without
    naming the cause, so the size must be checked beforehand.
    """
    if is_jxl(data):
        return _JxlHeaderReader(data).read_size()
    if is_heif(data):
        # The thumbnail and each tile have an `ispe` property too.
        packed_sizes = re.findall(rb"ispe\0{4}(.{8})", read_box(data, b"meta"), re.DOTALL)
        return max((struct.unpack(">LL", size) for size in packed_sizes), key=math.prod, default=None)
    if data[8:16] == b"WEBPVP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    return None


def find_xmp_packet(data: bytes) -> bytes | None:
    """Return the first XMP packet in a file of any format, by searching for its root element.

    A packet without a closing tag is cut after its opening tag's name, so that it is reported as malformed.
    """
    for root_name in (b"x:xmpmeta", b"rdf:RDF"):  # the `x:xmpmeta` wrapper is optional
        closing_tag = b"</%b>" % root_name
        start = data.find(b"<" + root_name)
        if start >= 0:
            end = data.find(closing_tag, start)
            return data[start:end] + closing_tag if end >= 0 else b"<" + root_name
    return None


def iter_boxes(data: bytes) -> Iterator[_Box]:
    """Yield the top-level boxes of an ISO base media file, up to the first one with an invalid length."""
    offset = 0
    while offset + 8 <= len(data):
        length, box_type = struct.unpack_from(">L4s", data, offset)
        start = offset + 8
        if length == 1:  # a 64-bit length follows
            length = int.from_bytes(data[start : start + 8])
            start += 8
        end = offset + length if length else len(data)  # a length of 0 means "to the end of the file"
        if end < start:
            return
        yield _Box(box_type, start, end)
        offset = end


def read_box(data: bytes, box_type: bytes, max_bytes: int = 1 << 22) -> bytes:
    """Return up to `max_bytes` of the payload of the first top-level box of `box_type`, or b"" if absent."""
    for box in iter_boxes(data):
        if box.type == box_type:
            return data[box.start : min(box.end, box.start + max_bytes)]
    return b""


def _read_jxl_codestream_start(data: bytes) -> bytes:
    """Return a prefix of a JPEG XL file's codestream that includes the sizes and the animation flag."""
    if data.startswith(_JXL_CODESTREAM_SIGNATURE):
        return data
    # A container has one complete codestream box, or partial ones that start with a 4-byte index.
    return read_box(data, b"jxlc", _JXL_HEADER_BYTES) or read_box(data, b"jxlp", _JXL_HEADER_BYTES + 4)[4:]


class _JxlHeaderReader:
    """Reads the leading header fields of a JPEG XL file (ISO 18181-1), in their order."""

    def __init__(self, data: bytes) -> None:
        self._remaining_bits = int.from_bytes(_read_jxl_codestream_start(data)[2:_JXL_HEADER_BYTES], "little")

    def read_bits(self, count: int) -> int:
        """Consume the next `count` bits as an unsigned integer."""
        self._remaining_bits, value = divmod(self._remaining_bits, 1 << count)
        return value

    def read_size(self) -> tuple[int, int]:
        """Consume a SizeHeader, and return its (width, height)."""
        is_multiple_of_8 = bool(self.read_bits(1))
        height = self._read_dimension(is_multiple_of_8)
        if aspect_ratio := _JXL_ASPECT_RATIOS[self.read_bits(3)]:
            return height * aspect_ratio[0] // aspect_ratio[1], height
        return self._read_dimension(is_multiple_of_8), height

    def skip_preview_size(self) -> None:
        """Consume a PreviewHeader."""
        bit_counts = (0, 0, 5, 9) if self.read_bits(1) else (6, 8, 10, 12)
        self.read_bits(bit_counts[self.read_bits(2)])  # the height
        if not self.read_bits(3):  # without an aspect ratio, the width follows
            self.read_bits(bit_counts[self.read_bits(2)])

    def _read_dimension(self, is_multiple_of_8: bool) -> int:
        """Consume a height or a width, in pixels."""
        if is_multiple_of_8:
            return (self.read_bits(5) + 1) * 8
        return self.read_bits(_JXL_DIMENSION_BIT_COUNTS[self.read_bits(2)]) + 1
