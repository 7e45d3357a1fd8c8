"""Splits a photo file into the parts that a keyword edit must not change, independently of ExifTool.

In every function, `data` is the complete content of a file. Malformed data raises `struct.error` or
`IndexError`.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from tagger_app.errors import TaggerError
from tagger_app.files.images import headers
from tagger_app.files.metadata.blocks import PNG_SIGNATURE

type Part = bytes | memoryview | bool

_PNG_METADATA_CHUNKS = (b"tEXt", b"zTXt", b"iTXt", b"eXIf")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GIF_XMP_EXTENSION = re.compile(rb"!\xff\x0bXMP DataXMP.*?\x03\x02\x01\0\0", re.DOTALL)
_WEBP_ALPHA_FLAG = 0x10
_WEBP_FLAGS_OFFSETS = {b"VP8X": 20, b"VP8L": 24}  # in the file, by the type of its first chunk
_JPEG_START_OF_SCAN = 0xDA
_JPEG_METADATA_SEGMENT = re.compile(
    rb"\xff\xe1..(Exif\0|http://ns\.adobe\.com/(xap/1\.0|xmp/extension)/\0)|\xff\xed..Photoshop 3\.0\0",
    re.DOTALL,
)
_JPEG_MPF_SEGMENT = re.compile(rb"\xff\xe2..MPF\0", re.DOTALL)
_MPF_HEADER_OFFSET = 8  # in its segment; the segment's offsets count from this TIFF header
_MPF_ENTRY_TAG = 0xB002
_MPF_ENTRY_SIZE = 16  # in bytes: attributes, image size, image offset, dependent images
_HEIF_IMAGE_BOXES = (b"meta", b"mdat", b"moov")
_HEIF_METADATA_ITEM = re.compile(rb"Exif|mime.*?\0application/rdf\+xml", re.DOTALL)
# In Samsung's trailer, this precedes the offset of the video from the start of the file, and its length.
_VIDEO_RECORD_NAME = b"MotionPhoto_Datampv2"
_VIDEO_RECORD = struct.Struct(">LL")


class _Chunk(NamedTuple):
    """A JPEG segment or an ISO base media box."""

    type: bytes
    start: int  # byte offsets: of a segment's marker, or of a box's payload
    end: int


def list_fixed_parts(data: bytes) -> list[Part]:
    """Return everything in `data` but its EXIF, IPTC and XMP: image data, other segments and trailers.

    TIFF has no such parts, because its tags locate its image data. Raises `TaggerError` if the format is
    unknown, or has a structure that cannot survive a keyword edit.
    """
    record_offset = _find_video_record(data)
    if record_offset is None:
        return _list_container_parts(data)
    video_offset, video_length = _VIDEO_RECORD.unpack_from(data, record_offset)
    masked_data = data[:record_offset] + bytes(4) + data[record_offset + 4 :]
    return [*_list_container_parts(masked_data), memoryview(data)[video_offset:][:video_length]]


def split_heif_trailer(data: bytes) -> tuple[bytes, bytes]:
    """Return the image of a HEIF file and the boxes after it, or `data` and b"" for another format.

    ExifTool would move the image data behind these boxes, such as a motion photo's video, but phones find
    them from the end of the file.
    """
    boxes = headers.iter_boxes(data) if headers.is_heif(data) else ()
    end = max((box.end for box in boxes if box.type in _HEIF_IMAGE_BOXES), default=len(data))
    return data[:end], data[end:]


def repair_structure(old_data: bytes, new_data: bytes) -> bytes:
    """Return the rewritten file `new_data`, correcting the offsets and flags that ExifTool leaves wrong."""
    updated_data = bytearray(new_data)
    growth = len(new_data) - len(old_data)
    if record_offset := _find_video_record(new_data):
        offset, size = _VIDEO_RECORD.unpack_from(new_data, record_offset)
        _VIDEO_RECORD.pack_into(updated_data, record_offset, offset + growth, size)

    if _has_webp_alpha_flag(old_data) and new_data[12:16] == b"VP8X":
        updated_data[_WEBP_FLAGS_OFFSETS[b"VP8X"]] |= _WEBP_ALPHA_FLAG

    # The Multi-Picture Format index locates a JPEG's gain map, depth map or second view. It holds the size
    # of the first image, and offsets that count from the index itself.
    old_index, new_index = _find_mpf_segment(old_data), _find_mpf_segment(new_data)
    if old_index and new_index:
        growth_after_index = growth - (new_index.start - old_index.start)
        for entry_offset, entry_format in _iter_mpf_entries(new_data, new_index):
            size, offset = entry_format.unpack_from(new_data, entry_offset)
            if offset:
                entry_format.pack_into(updated_data, entry_offset, size, offset + growth_after_index)
            elif size:  # the first image
                entry_format.pack_into(updated_data, entry_offset, max(0, size + growth), offset)
    return bytes(updated_data)


def _find_video_record(data: bytes) -> int | None:
    """Return the byte offset of the `_VIDEO_RECORD` in a Samsung motion photo, or None in other files."""
    name_offset = data.rfind(_VIDEO_RECORD_NAME)
    return name_offset + len(_VIDEO_RECORD_NAME) if name_offset >= 0 else None


def _list_container_parts(data: bytes) -> list[Part]:
    """Detect the format of `data`, and return its parts that are not metadata."""
    if data.startswith(headers.JPEG_START):
        return _list_jpeg_parts(data)
    if data.startswith(PNG_SIGNATURE):
        return _list_png_parts(data)
    if data.startswith(b"GIF8"):
        return [_GIF_XMP_EXTENSION.sub(b"", data[len(b"GIF89a") :])]
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return _list_webp_parts(data)
    if headers.is_jxl(data):
        return _list_jxl_parts(data)
    if headers.is_heif(data):
        return _list_heif_parts(data)
    if data.startswith(_TIFF_SIGNATURES):
        return []
    raise TaggerError("keywords cannot be written safely into its format")


def _iter_jpeg_segments(data: bytes) -> Iterator[_Chunk]:
    """Yield the segments before the first scan, and then the rest of the file as one more."""
    offset = 2
    while data.startswith(b"\xff", offset):
        marker, length = struct.unpack_from(">xBH", data, offset)
        if marker == _JPEG_START_OF_SCAN:
            break
        if marker == 0xFF:  # a fill byte
            offset += 1
            continue
        yield _Chunk(bytes([marker]), offset, offset + 2 + length)
        offset += 2 + length
    yield _Chunk(b"", offset, len(data))


def _find_mpf_segment(data: bytes) -> _Chunk | None:
    """Return the Multi-Picture Format segment, if `data` is a JPEG that has one."""
    segments = _iter_jpeg_segments(data) if data.startswith(headers.JPEG_START) else ()
    return next((segment for segment in segments if _JPEG_MPF_SEGMENT.match(data, segment.start)), None)


def _iter_mpf_entries(data: bytes, segment: _Chunk) -> Iterator[tuple[int, struct.Struct]]:
    """Yield the location and the format of each image's (size, offset) pair in an MPF `segment`."""
    header_offset = segment.start + _MPF_HEADER_OFFSET
    byte_order = "<" if data.startswith(b"II", header_offset) else ">"
    directory_offset = header_offset + struct.unpack_from(f"{byte_order}4xL", data, header_offset)[0]
    for tag_index in range(struct.unpack_from(f"{byte_order}H", data, directory_offset)[0]):
        tag, length, offset = struct.unpack_from(
            f"{byte_order}H2xLL", data, directory_offset + 2 + 12 * tag_index
        )
        if tag == _MPF_ENTRY_TAG:
            start = header_offset + offset
            for entry_offset in range(start, min(start + length, segment.end), _MPF_ENTRY_SIZE):
                yield entry_offset + 4, struct.Struct(f"{byte_order}LL")


def _list_jpeg_parts(data: bytes) -> list[Part]:
    """Return the segments that are not metadata, the scans with all trailers, and the MPF images."""
    view = memoryview(data)
    index = _find_mpf_segment(data)
    parts: list[Part] = [
        view[segment.start : segment.end]
        for segment in _iter_jpeg_segments(data)
        if segment != index and not _JPEG_METADATA_SEGMENT.match(data, segment.start)
    ]
    if index:
        for entry_offset, entry_format in _iter_mpf_entries(data, index):
            size, offset = entry_format.unpack_from(data, entry_offset)
            if offset:
                parts.append(view[index.start + _MPF_HEADER_OFFSET + offset :][:size])
    return parts


def _list_png_parts(data: bytes) -> list[Part]:
    """Return the chunks that are not metadata, and the trailer."""
    view = memoryview(data)
    parts: list[Part] = []
    offset, chunk_type = len(PNG_SIGNATURE), b""
    while chunk_type != b"IEND":
        length, chunk_type = struct.unpack_from(">L4s", data, offset)
        end = offset + length + 12  # with the length, the type and the checksum
        if chunk_type not in _PNG_METADATA_CHUNKS:
            parts.append(view[offset:end])
        offset = end
    return [*parts, view[offset:]]


def _list_webp_parts(data: bytes) -> list[Part]:
    """Return the chunks that are not metadata, the trailer, and whether the header declares alpha."""
    view = memoryview(data)
    parts: list[Part] = []
    offset, riff_end = 12, 8 + struct.unpack_from("<4xL", data)[0]
    while offset < riff_end:
        chunk_type, length = struct.unpack_from("<4sL", data, offset)
        if chunk_type not in (b"VP8X", b"EXIF", b"XMP "):
            parts.append(view[offset : offset + 8 + length])
        offset += 8 + length + length % 2
    return [*parts, view[offset:], _has_webp_alpha_flag(data)]


def _has_webp_alpha_flag(data: bytes) -> bool:
    """Return whether `data` is a WebP that declares alpha. The flag of VP8X overrides that of VP8L."""
    flags_offset = _WEBP_FLAGS_OFFSETS.get(data[12:16]) if data[8:12] == b"WEBP" else None
    return bool(flags_offset and data[flags_offset] & _WEBP_ALPHA_FLAG)


def _list_boxes(data: bytes, start: int, end: int) -> list[_Chunk]:
    """Return the ISO base media boxes between two byte offsets. Any remainder is a box of type b""."""
    boxes = [
        _Chunk(box.type, start + box.start, start + box.end)
        for box in headers.iter_boxes(data[start:end])
        if start + box.end <= end
    ]
    remainder_start = boxes[-1].end if boxes else start
    return [*boxes, _Chunk(b"", remainder_start, end)] if remainder_start < end else boxes


def _list_jxl_parts(data: bytes) -> list[Part]:
    """Return the codestream, and the boxes that are not metadata."""
    if data.startswith(b"\xff"):  # a codestream without a container
        return [data]
    boxes = _list_boxes(data, 0, len(data))
    if any(box.type == b"jbrd" for box in boxes):
        raise TaggerError("it holds a JPEG that could no longer be restored")
    view = memoryview(data)
    return [
        view[box.start : box.end] for box in boxes if box.type not in (b"JXL ", b"ftyp", b"Exif", b"xml ")
    ]


def _list_heif_parts(data: bytes) -> list[Part]:
    """Return the items that are not metadata, their properties, the other boxes, and the trailer."""
    data, trailer = split_heif_trailer(data)
    view = memoryview(data)
    parts: list[Part] = [trailer]
    for box in _list_boxes(data, 0, len(data)):
        if box.type == b"meta":
            children = {child.type: child for child in _list_boxes(data, box.start + 4, box.end)}
            for child_type in sorted(children.keys() - {b"iinf", b"iloc", b"iref"}):  # these list all items
                parts.append(view[children[child_type].start : children[child_type].end])
            parts += _list_heif_items(data, children)
        elif box.type != b"mdat":
            parts.append(view[box.start : box.end])
    return parts


def _list_heif_items(data: bytes, boxes_by_type: dict[bytes, _Chunk]) -> list[Part]:
    """Return the description and the data of each item that is not EXIF or XMP, and their references."""
    if not {b"iinf", b"iloc"} <= boxes_by_type.keys():
        raise struct.error("the meta box has no iinf or no iloc box")
    extents_by_id = _parse_item_locations(data, boxes_by_type[b"iloc"])
    parts: list[Part] = []
    metadata_ids = set()
    item_info = boxes_by_type[b"iinf"]
    for entry in _list_boxes(data, item_info.start + (8 if data[item_info.start] else 6), item_info.end):
        entry_format = struct.Struct(">4xL2x" if data[entry.start] > 2 else ">4xH2x")
        (item_id,) = entry_format.unpack_from(data, entry.start)
        if _HEIF_METADATA_ITEM.match(data, entry.start + entry_format.size, entry.end):
            metadata_ids.add(item_id)
        else:
            parts += [data[entry.start : entry.end], *extents_by_id.get(item_id, [])]
    if references := boxes_by_type.get(b"iref"):
        id_format = ">L" if data[references.start] else ">H"
        for reference in _list_boxes(data, references.start + 4, references.end):
            if struct.unpack_from(id_format, data, reference.start)[0] not in metadata_ids:
                parts.append(reference.type + data[reference.start : reference.end])
    return parts


def _parse_item_locations(data: bytes, box: _Chunk) -> dict[int, list[memoryview]]:
    """Return, by item id, the extents in the file that the `iloc` `box` lists (ISO 14496-12, 8.11.3)."""
    position = box.start

    def read_integer(size: int) -> int:
        """Consume an unsigned integer of `size` bytes."""
        nonlocal position
        position += size
        if position > box.end:
            raise struct.error("the iloc box is truncated")
        return int.from_bytes(data[position - size : position])

    version = read_integer(4) >> 24
    offset_size, length_size = divmod(read_integer(1), 16)
    base_offset_size, index_size = divmod(read_integer(1), 16)
    id_size = 4 if version > 1 else 2
    extents_by_id: dict[int, list[memoryview]] = {}
    for _ in range(read_integer(id_size)):
        extents = extents_by_id[read_integer(id_size)] = []
        construction_method = read_integer(2) % 16 if version else 0  # 0: the offsets are in the file
        read_integer(2)  # the data reference index
        base_offset = read_integer(base_offset_size)
        for _ in range(read_integer(2)):
            read_integer(index_size if version else 0)
            start = base_offset + read_integer(offset_size)
            length = read_integer(length_size)
            if construction_method == 0:
                extents.append(memoryview(data)[start:][: length or None])
    return extents_by_id
