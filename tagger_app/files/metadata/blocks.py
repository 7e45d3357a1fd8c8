"""Extracts the metadata blocks of JPEG and PNG files, and removes those that make a decoder fail.

Pillow misses extended XMP and most kinds of PNG text, and refuses an image for one damaged block.
"""

import io
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from typing import IO, NamedTuple

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
MAX_PNG_TEXT_BYTES = 64 * 2**20  # of all metadata chunks together, after decompression


class BlockType(Enum):
    """The format of a metadata block."""

    EXIF = auto()
    IPTC = auto()  # bare datasets, or Photoshop image resources that contain them
    XMP = auto()
    XMP_PROFILE = auto()  # XMP in ImageMagick's PNG chunk, which viewers ignore
    EXTENDED_XMP = auto()  # one fragment, with its header


# The contents of a file's blocks, in file order. None stands for a damaged or oversized block.
type BlocksByType = dict[BlockType, list[bytes | None]]


class _Segment(NamedTuple):
    """A JPEG segment or a PNG chunk."""

    type: bytes
    start: int  # the byte offsets of the whole segment
    end: int


_JPEG_SIGNATURE = b"\xff\xd8\xff"
_JPEG_APP1, _JPEG_APP2, _JPEG_APP13, _JPEG_START_OF_SCAN = b"\xe1", b"\xe2", b"\xed", b"\xda"
_JPEG_HEADER_BYTES = 4
_BLOCK_TYPES_BY_JPEG_PREFIX = {
    b"Exif\0\0": BlockType.EXIF,
    b"Photoshop 3.0\0": BlockType.IPTC,
    b"http://ns.adobe.com/xap/1.0/\0": BlockType.XMP,
    b"http://ns.adobe.com/xmp/extension/\0": BlockType.EXTENDED_XMP,
}
_PNG_CHUNK_HEADER = struct.Struct(">L4s")  # length, type
_PNG_CRC_BYTES = 4
_PNG_METADATA_CHUNKS = (b"tEXt", b"zTXt", b"iTXt", b"eXIf")
_BLOCK_TYPES_BY_PNG_KEYWORD = {
    b"xml:com.adobe.xmp": BlockType.XMP,
    b"exif": BlockType.EXIF,
    b"raw profile type xmp": BlockType.XMP_PROFILE,
    b"raw profile type exif": BlockType.EXIF,
    b"raw profile type iptc": BlockType.IPTC,
    b"raw profile type 8bim": BlockType.IPTC,
}
_AVIF_EXIF_ITEM = re.compile(rb"(infe(?:\x02.{7}|\x03.{9}))Exif", re.DOTALL)


def read_blocks(file: IO[bytes]) -> BlocksByType | None:
    """Return the metadata blocks of a JPEG or PNG `file`, skipping its image data. None for other formats."""
    file.seek(0)
    signature = file.read(len(PNG_SIGNATURE))
    if signature.startswith(_JPEG_SIGNATURE):
        return _read_jpeg_blocks(file)
    return _read_png_blocks(file) if signature == PNG_SIGNATURE else None


def strip_metadata(data: bytes) -> bytes:
    """Return the content `data` of a JPEG, PNG or AVIF without the metadata that its decoder parses."""
    file = io.BytesIO(data)
    if data.startswith(_JPEG_SIGNATURE):
        segments = [
            segment
            for segment in _iter_jpeg_segments(file)
            if segment.type in (_JPEG_APP1, _JPEG_APP2, _JPEG_APP13)
        ]
    elif data.startswith(PNG_SIGNATURE):
        segments = [
            chunk
            for chunk in _iter_png_chunks(file)
            if chunk.type in _PNG_METADATA_CHUNKS
            or (chunk.type[:1].islower() and chunk.type != b"fdAT" and not _has_valid_crc(file, chunk))
        ]
    else:
        return _AVIF_EXIF_ITEM.sub(rb"\1skip", data, count=1)  # a decoder ignores items of unknown types
    if not segments:
        return data
    starts = [0, *(segment.end for segment in segments)]
    ends = [*(segment.start for segment in segments), len(data)]
    return b"".join(memoryview(data)[start:end] for start, end in zip(starts, ends, strict=True))


def _read_range(file: IO[bytes], start: int, end: int) -> bytes:
    """Return the bytes of `file` between two offsets."""
    file.seek(start)
    return file.read(end - start)


def _iter_jpeg_segments(file: IO[bytes]) -> Iterator[_Segment]:
    """Yield the segments before the first scan, skipping fill bytes and stray bytes between them."""
    start = 2
    while len(header := _read_range(file, start, start + _JPEG_HEADER_BYTES)) == _JPEG_HEADER_BYTES:
        marker = header[1:2]
        if header[0] != 0xFF or not 0xC0 <= header[1] < 0xFF or 0xD0 <= header[1] <= 0xD9:
            start += 1
        elif marker == _JPEG_START_OF_SCAN:
            return
        else:
            end = start + 2 + max(2, int.from_bytes(header[2:]))
            yield _Segment(marker, start, end)
            start = end


def _read_jpeg_blocks(file: IO[bytes]) -> BlocksByType:
    """Return the metadata blocks of a JPEG `file`. `BlockType.EXTENDED_XMP` is always among the keys."""
    contents_by_type: dict[BlockType, list[bytes]] = defaultdict(list, {BlockType.EXTENDED_XMP: []})
    for segment in _iter_jpeg_segments(file):
        if segment.type in (_JPEG_APP1, _JPEG_APP13):
            payload = _read_range(file, segment.start + _JPEG_HEADER_BYTES, segment.end)
            for prefix, block_type in _BLOCK_TYPES_BY_JPEG_PREFIX.items():
                if payload.startswith(prefix):
                    contents_by_type[block_type].append(payload.removeprefix(prefix))
    continued_types = (BlockType.EXIF, BlockType.IPTC)  # one block, which may span several segments
    return {
        block_type: [b"".join(contents)] if block_type in continued_types else [*contents]
        for block_type, contents in contents_by_type.items()
    }


def _iter_png_chunks(file: IO[bytes]) -> Iterator[_Segment]:
    """Yield the chunks of a PNG `file`, up to its end chunk or the first invalid chunk header."""
    file_size = file.seek(0, io.SEEK_END)
    start = len(PNG_SIGNATURE)
    while start + _PNG_CHUNK_HEADER.size <= file_size:
        header = _read_range(file, start, start + _PNG_CHUNK_HEADER.size)
        length, chunk_type = _PNG_CHUNK_HEADER.unpack(header)
        if chunk_type == b"IEND" or not chunk_type.isalpha():
            return
        end = min(start + _PNG_CHUNK_HEADER.size + length + _PNG_CRC_BYTES, file_size)
        yield _Segment(chunk_type, start, end)
        start = end


def _has_valid_crc(file: IO[bytes], chunk: _Segment) -> bool:
    """Return whether the checksum of a PNG `chunk` matches its type and payload."""
    checksum = zlib.crc32(_read_range(file, chunk.start + 4, chunk.end - _PNG_CRC_BYTES))
    return file.read(_PNG_CRC_BYTES) == checksum.to_bytes(_PNG_CRC_BYTES)


def _read_png_blocks(file: IO[bytes]) -> BlocksByType:
    """Return the metadata blocks of a PNG `file`, from before and after its image data."""
    blocks: BlocksByType = {}
    remaining_bytes = MAX_PNG_TEXT_BYTES
    for chunk in _iter_png_chunks(file):
        if chunk.type not in _PNG_METADATA_CHUNKS:
            continue
        start, end = chunk.start + _PNG_CHUNK_HEADER.size, chunk.end - _PNG_CRC_BYTES
        keyword = b"exif"
        if chunk.type != b"eXIf":
            keyword = _read_range(file, start, start + 80).partition(b"\0")[0].lower()
            start = min(start + len(keyword) + 1, end)
        block_type = _BLOCK_TYPES_BY_PNG_KEYWORD.get(keyword)
        if block_type is None:
            continue
        content = None
        if end - start < remaining_bytes and _has_valid_crc(file, chunk):
            content = _decode_png_payload(chunk.type, keyword, _read_range(file, start, end), remaining_bytes)
            # A failure halves the limit, which bounds the time that repeated oversized chunks take.
            remaining_bytes = remaining_bytes // 2 if content is None else remaining_bytes - len(content)
        blocks.setdefault(block_type, []).append(content)
    return blocks


def _decode_png_payload(chunk_type: bytes, keyword: bytes, payload: bytes, max_bytes: int) -> bytes | None:
    """Return the block in the `payload` after a chunk's `keyword`, or None if it is damaged or too large."""
    try:
        if chunk_type == b"zTXt":
            payload = _decompress(payload[1:], max_bytes)
        elif chunk_type == b"iTXt":
            _language, _translated_keyword, text = payload[2:].split(b"\0", 2)
            payload = _decompress(text, max_bytes) if payload[0] else text
        if keyword.startswith(b"raw profile"):
            _profile_name, _length, hex_digits = payload.split(maxsplit=2)
            return bytes.fromhex(hex_digits)
    except ValueError, zlib.error:
        return None
    if keyword == b"exif" or chunk_type == b"iTXt":
        return payload
    try:
        return payload.decode().encode()
    except UnicodeDecodeError:  # these chunks are Latin-1 by the standard, but most programs write UTF-8
        return payload.decode("latin-1").encode()


def _decompress(data: bytes, max_bytes: int) -> bytes:
    """Return zlib `data` decompressed. Raises `ValueError` if it is incomplete or exceeds `max_bytes`."""
    decompressor = zlib.decompressobj()
    content = decompressor.decompress(data, max_bytes)
    if not decompressor.eof:
        raise ValueError(f"the zlib stream does not end within {max_bytes} bytes")
    return content
