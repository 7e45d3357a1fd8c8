"""Tells multi-frame files apart: animations, multi-page TIFFs and HEIF collections.

The frames' compressed bytes are located without decoding them. In every function, `data` is the complete
content of a file.
"""

import io
import struct
from collections.abc import Iterator
from itertools import takewhile

import xxhash
from PIL import Image
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import TiffImageFile

from tagger_app.files.images import headers
from tagger_app.files.images.color import convert_to_8_bit
from tagger_app.files.images.decoder import open_image
from tagger_app.files.images.heif_items import list_metadata_items
from tagger_app.files.metadata.blocks import PNG_SIGNATURE
from tagger_app.files.metadata.parse_errors import suppress_parse_errors

_MAX_SAMPLE_COUNT = 7
_MAX_SAMPLED_PIXELS = 20_000_000  # about 0.1 s; reaching a frame of an animation decodes all before it
_GIF_EXTENSION, _GIF_IMAGE = b"!,"
_GIF_HAS_COLOR_TABLE = 0x80
_TIFF_NOT_A_PAGE = 0b101  # the NewSubfileType flags of a reduced-resolution copy and of a mask
_TIFF_DATA_TAGS = ((Base.StripOffsets, Base.StripByteCounts), (Base.TileOffsets, Base.TileByteCounts))


def compute_frames_digest(data: bytes, first_frame: Image.Image) -> str:
    """Return a hex digest of the frames in `data`, without metadata, or "" if it has only `first_frame`."""
    digest = xxhash.xxh3_64()
    has_later_frames = False
    with suppress_parse_errors():  # the frames before a damaged one still count
        for frame_data in _iter_later_frame_data(data, first_frame):
            digest.update(frame_data)
            has_later_frames = True
    return digest.hexdigest() if has_later_frames else ""


def iter_sample_frames(data: bytes) -> Iterator[Image.Image]:
    """Yield in grayscale a few evenly spaced frames after the first, from the start of a large file.

    Yields none for JPEG XL, whose decoder cannot seek, and stops at a damaged frame.
    """
    with suppress_parse_errors():
        if headers.is_heif(data) and not headers.is_avif(data):
            from pillow_heif import HeifImageFile

            image: Image.Image = HeifImageFile(io.BytesIO(data))
        else:
            image = open_image(io.BytesIO(data))
        last_index = min(
            getattr(image, "n_frames", 1) - 1, _MAX_SAMPLED_PIXELS // (image.width * image.height)
        )
        sample_count = min(last_index, _MAX_SAMPLE_COUNT)
        for sample_number in range(1, sample_count + 1):
            image.seek(last_index * sample_number // sample_count)
            if image.width * image.height <= _MAX_SAMPLED_PIXELS:  # each page has its own size
                yield convert_to_8_bit(image).convert("L")


def is_animated_png(data: bytes) -> bool:
    """Return whether `data` is a PNG with an animation control chunk, which precedes the image data."""
    if not data.startswith(PNG_SIGNATURE):
        return False
    chunk_types = (chunk_type for chunk_type, _ in _iter_png_chunks(data))
    return b"acTL" in takewhile(lambda chunk_type: chunk_type != b"IDAT", chunk_types)


def _iter_later_frame_data(data: bytes, first_frame: Image.Image) -> Iterator[bytes]:
    """Yield compressed data that covers at least every frame after the first; nothing for a still image."""
    if first_frame.format == "GIF":
        frames = _iter_gif_frames(data)
        next(frames, None)
        yield from frames
    elif is_animated_png(data):
        yield from (payload for chunk_type, payload in _iter_png_chunks(data) if chunk_type == b"fdAT")
    elif first_frame.format == "WEBP" and getattr(first_frame, "is_animated", False):
        yield from _iter_webp_frames(data)
    elif first_frame.format == "TIFF":
        yield from _iter_later_tiff_strips(data)
    elif headers.is_heif(data):
        if getattr(first_frame, "is_animated", False) or _has_video_track(data):
            yield _read_heif_image_data(data)
    elif headers.is_jxl(data) and headers.is_jxl_animation(data):
        yield from _iter_jxl_codestream(data)


def _iter_gif_frames(data: bytes) -> Iterator[bytes]:
    """Yield each frame's descriptor, color table and compressed pixels."""
    offset = 13 + _get_gif_color_table_size(data[10])
    while (block_type := data[offset]) in (_GIF_EXTENSION, _GIF_IMAGE):
        start = offset
        offset += 11 + _get_gif_color_table_size(data[offset + 9]) if block_type == _GIF_IMAGE else 2
        while data[offset]:  # sub-blocks, each prefixed with its length
            offset += data[offset] + 1
        offset += 1
        if block_type == _GIF_IMAGE:
            yield data[start:offset]


def _get_gif_color_table_size(flags: int) -> int:
    """Return the size in bytes of the color table that the `flags` of a GIF descriptor declare."""
    return 6 << (flags & 7) if flags & _GIF_HAS_COLOR_TABLE else 0


def _iter_png_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the payload of each chunk."""
    offset = len(PNG_SIGNATURE)
    while offset + 8 <= len(data):
        length, chunk_type = struct.unpack_from(">L4s", data, offset)
        yield chunk_type, data[offset + 8 : offset + 8 + length]
        offset += length + 12  # with the length, the type and the checksum


def _iter_webp_frames(data: bytes) -> Iterator[bytes]:
    """Yield the payloads of the animation frame chunks."""
    offset = 12
    while offset < len(data):
        chunk_type, length = struct.unpack_from("<4sL", data, offset)
        if chunk_type == b"ANMF":
            yield data[offset + 8 : offset + 8 + length]
        offset += 8 + length + length % 2


def _iter_later_tiff_strips(data: bytes) -> Iterator[bytes]:
    """Yield the strips or tiles of each page after the first. Thumbnails and masks are not pages."""
    file = io.BytesIO(data)
    directory = TiffImageFile(file).tag_v2
    visited_offsets = {0}
    while directory.next not in visited_offsets:
        visited_offsets.add(directory.next)
        file.seek(directory.next)
        directory.load(file)
        if not directory.get(Base.NewSubfileType, 0) & _TIFF_NOT_A_PAGE:
            for offsets_tag, lengths_tag in _TIFF_DATA_TAGS:
                extents = zip(directory.get(offsets_tag, ()), directory.get(lengths_tag, ()), strict=False)
                yield from (data[offset : offset + length] for offset, length in extents)


def _has_video_track(data: bytes) -> bool:
    """Return whether a HEIF container holds an image sequence."""
    return any(box.type == b"moov" for box in headers.iter_boxes(data))


def _read_heif_image_data(data: bytes) -> bytes:
    """Return the media data of a HEIF container, without the EXIF and XMP that are stored among it."""
    media_data = b"".join(
        data[box.start : box.end] for box in headers.iter_boxes(data) if box.type == b"mdat"
    )
    with suppress_parse_errors():
        for metadata in list_metadata_items(data):
            media_data = media_data.replace(metadata, b"", 1)
    return media_data


def _iter_jxl_codestream(data: bytes) -> Iterator[bytes]:
    """Yield the parts of a JPEG XL codestream, which is the same with and without a container."""
    if data.startswith(b"\xff"):
        yield data
        return
    for box in headers.iter_boxes(data):
        if box.type in (b"jxlc", b"jxlp"):
            index_size = 4 if box.type == b"jxlp" else 0
            yield data[box.start + index_size : box.end]
