"""Decodes camera RAW files: from the embedded preview if it is usable, and otherwise from the sensor data."""

import io
from contextlib import suppress
from dataclasses import replace

import numpy as np
import rawpy
from PIL import Image

from tagger_app.files.images import headers
from tagger_app.files.images.decoder import (
    DecodedImage,
    TargetSize,
    check_pixel_count,
    decode_image,
    is_transposing,
    open_image,
)
from tagger_app.files.metadata.image_metadata import ImageMetadata
from tagger_app.files.types import UnreadableFileError

_EXIF_ORIENTATIONS_BY_LIBRAW_FLIP = {0: 1, 1: 2, 2: 4, 3: 3, 4: 5, 5: 8, 6: 6, 7: 7}
_TIFF_SIGNATURES_BY_BYTE_ORDER = {b"II": b"II*\0", b"MM": b"MM\0*"}
_SRGB_GAMMA = (2.4, 12.92)  # the exponent, and the slope of the linear segment
_MIN_PREVIEW_SCALE = 0.95  # a full-size preview is a few pixels smaller than the sensor
_MAX_BLANK_STANDARD_DEVIATION = 2  # in gray levels
_CR3_HEADER_BYTES = 1 << 16


def decode_raw(data: bytes, target_size: TargetSize) -> DecodedImage:
    """Decode the RAW file content `data`, reducing it at most to `target_size`.

    If LibRaw fails, the file may be another format with a RAW extension, so the general decoder is tried.
    Raises `UnreadableFileError`.
    """
    try:
        with rawpy.imread(io.BytesIO(data)) as raw:
            return _decode_opened_raw(raw, data, target_size)
    except rawpy.LibRawError as error:
        if not _is_tiff_based(data):  # Pillow would decode the tiny thumbnail of a TIFF-based RAW file
            with suppress(OSError):
                return decode_image(data, target_size)
        message = "it is damaged, cut short, or from a camera that is not supported"
        raise UnreadableFileError(message) from error


def _decode_opened_raw(raw: rawpy.RawPy, data: bytes, target_size: TargetSize) -> DecodedImage:
    """Return the preview of `raw`, which was opened from `data`, or else its demosaiced sensor data."""
    sizes = raw.sizes
    full_size = (sizes.crop_width or sizes.width, sizes.crop_height or sizes.height)
    check_pixel_count(full_size)
    orientation = _EXIF_ORIENTATIONS_BY_LIBRAW_FLIP.get(sizes.flip, 1)
    required_side = max(target_size.scale_size(full_size))

    preview = _decode_preview(raw, target_size)
    metadata = preview.metadata if preview else ImageMetadata()  # a Fujifilm RAF has no other metadata
    _add_container_metadata(metadata, data)
    if preview and _is_usable_preview(preview.image, required_side):
        if is_transposing(orientation) and _has_opposite_aspect(preview.full_size, full_size):
            full_size, orientation = full_size[::-1], 1  # the camera stored the preview upright
        return replace(preview, full_size=full_size, orientation=orientation)

    is_half_size_enough = required_side * 2 <= max(full_size)
    pixels = raw.postprocess(
        half_size=is_half_size_enough, use_camera_wb=True, user_flip=0, gamma=_SRGB_GAMMA
    )
    is_monochrome = pixels.shape[-1] == 1
    image = Image.fromarray(pixels[..., 0] if is_monochrome else pixels)
    return DecodedImage(image, full_size, orientation, color_space=None, metadata=metadata)


def _decode_preview(raw: rawpy.RawPy, target_size: TargetSize) -> DecodedImage | None:
    """Return the embedded JPEG or bitmap preview, or None if it is absent or damaged."""
    try:
        preview = raw.extract_thumb()
        if isinstance(preview.data, bytes):
            return decode_image(preview.data, target_size)
    except rawpy.LibRawError, OSError, UnreadableFileError:
        return None
    image = Image.fromarray(preview.data.squeeze())
    return DecodedImage(image, image.size, orientation=1, color_space=None, metadata=ImageMetadata())


def _is_usable_preview(preview: Image.Image, required_side: int) -> bool:
    """Return whether `preview` is not blank, and its longest side is about `required_side` pixels or more."""
    if max(preview.size) < _MIN_PREVIEW_SCALE * required_side:
        return False
    gray_levels = np.asarray(preview.resize((32, 32)).convert("L"))
    return bool(gray_levels.std() > _MAX_BLANK_STANDARD_DEVIATION)


def _has_opposite_aspect(size: tuple[int, int], other_size: tuple[int, int]) -> bool:
    """Return whether one size is landscape and the other is portrait."""
    return (size[0] - size[1]) * (other_size[0] - other_size[1]) < 0


def _is_tiff_based(data: bytes) -> bool:
    """Return whether `data` starts with a TIFF byte-order mark."""
    return data[:2] in _TIFF_SIGNATURES_BY_BYTE_ORDER


def _add_container_metadata(metadata: ImageMetadata, data: bytes) -> None:
    """Update `metadata` with the EXIF, IPTC and XMP that the RAW file `data` holds outside its preview."""
    if _is_tiff_based(data):
        # Restore the standard magic number, which Olympus and Panasonic change.
        metadata.exif.update_from_tiff(_TIFF_SIGNATURES_BY_BYTE_ORDER[data[:2]] + data[4:])
        with suppress(OSError, ValueError, UnreadableFileError):
            metadata.update_from_image(open_image(io.BytesIO(data)))
    else:
        for box_type in (b"CMT1", b"CMT2"):  # a Canon CR3 stores each EXIF directory in a separate box
            offset = data.find(box_type, 0, _CR3_HEADER_BYTES)
            if offset >= 0:
                metadata.exif.update_from_tiff(data[offset + len(box_type) : offset + _CR3_HEADER_BYTES])
    if not metadata.xmp_blocks:
        metadata.set_xmp(headers.find_xmp_packet(data))
