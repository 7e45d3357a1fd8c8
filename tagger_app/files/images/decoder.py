"""Decodes every supported format except camera RAW, at a reduced size where the format allows it."""

import io
import math
import struct
import warnings
from dataclasses import dataclass, replace
from typing import IO

from PIL import Image, PngImagePlugin
from PIL.ImageFile import ImageFile

from tagger_app.files.images import headers
from tagger_app.files.images.color import ADOBE_RGB, ColorSpace
from tagger_app.files.metadata.blocks import PNG_SIGNATURE, BlocksByType, read_blocks, strip_metadata
from tagger_app.files.metadata.image_metadata import ImageMetadata
from tagger_app.files.types import UnreadableFileError

MAX_PIXELS = 250_000_000

Image.MAX_IMAGE_PIXELS = None  # Pillow's default limit would refuse a phone's 200-megapixel photo
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # an ICC profile can exceed the default 1 MB
warnings.filterwarnings("ignore", module=r"PIL\.")  # Pillow warns about damaged metadata, which is common

_PILLOW_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF")
_MID_GRAY_VALUES = {127, 128}
_ZERO_PADDING_BYTES = 256  # a JPEG that ends in this many zeros is an unfinished copy


@dataclass(frozen=True)
class TargetSize:
    """The minimum side lengths, in pixels, to which an image may be reduced."""

    longest_side: int
    shortest_side: int = 1

    def scale_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Scale `size` down to the smallest size that meets both minimums. Never scale it up."""
        scale = min(1, max(self.longest_side / max(size), self.shortest_side / min(size)))
        width, height = size
        return max(1, math.floor(width * scale + 0.5)), max(1, math.floor(height * scale + 0.5))


@dataclass(frozen=True)
class DecodedImage:
    """The output of a decoder, before color conversion and rotation."""

    image: Image.Image  # in any mode, and possibly reduced
    full_size: tuple[int, int]  # (width, height) before reduction and rotation
    orientation: int  # the EXIF orientation, 1 to 8, that remains to be applied
    color_space: ColorSpace
    metadata: ImageMetadata
    compressed_data: memoryview | None = None  # a JPEG's scan data, which excludes its metadata

    @property
    def upright_size(self) -> tuple[int, int]:
        """The full (width, height) after applying the orientation."""
        return self.full_size[::-1] if is_transposing(self.orientation) else self.full_size


def is_transposing(orientation: int) -> bool:
    """Return whether applying the EXIF `orientation` swaps an image's width and height."""
    return orientation > 4


def check_pixel_count(size: tuple[int, int]) -> None:
    """Raise `UnreadableFileError` if an image of `size` has more than `MAX_PIXELS` pixels."""
    width, height = size
    if width * height > MAX_PIXELS:
        raise UnreadableFileError(
            f"it has {width:,} × {height:,} pixels, and the limit is {MAX_PIXELS // 10**6} megapixels"
        )


def open_image(file: IO[bytes]) -> ImageFile:
    """Parse the header of `file` with Pillow and check its pixel count, without decoding any pixels."""
    image = Image.open(file, formats=_PILLOW_FORMATS)
    check_pixel_count(image.size)
    return image


def decode_image(data: bytes, target_size: TargetSize) -> DecodedImage:
    """Detect the format of the file content `data` and decode it, reducing it at most to `target_size`."""
    if declared_size := headers.read_declared_size(data):
        check_pixel_count(declared_size)
    if headers.is_jxl(data):
        return _decode_jxl(data, target_size)
    if headers.is_heif(data):
        headers.check_heif_complete(data)
        return _decode_avif(data, target_size) if headers.is_avif(data) else _decode_heic(data, target_size)
    if data.startswith(headers.JPEG_START):
        return _decode_jpeg(data, target_size)
    decoded = _decode_with_pillow(data, target_size)
    if decoded.image.format == "GIF":
        decoded.metadata.set_xmp(headers.find_xmp_packet(data))
    return decoded


def _decode_with_pillow(data: bytes, target_size: TargetSize) -> DecodedImage:
    """Decode `data`, which must be in one of `_PILLOW_FORMATS`, even if its metadata is damaged."""
    blocks = read_blocks(io.BytesIO(data))
    # Pillow would decompress all of a PNG's text, and fail on it only after decoding the pixels.
    image_data = strip_metadata(data) if data.startswith(PNG_SIGNATURE) else data
    try:
        image = open_image(io.BytesIO(image_data))
    except OSError, RuntimeError, ValueError, struct.error:
        image = open_image(io.BytesIO(strip_metadata(image_data)))
        if blocks is None:  # an AVIF, which has lost its EXIF
            decoded = _load_image(image, target_size)
            decoded.metadata.exif.is_damaged = True
            return decoded
    return _load_image(image, target_size, blocks)


def _load_image(
    image: ImageFile, target_size: TargetSize, blocks: BlocksByType | None = None
) -> DecodedImage:
    """Load the pixels and metadata of an opened `image`, using a reduced decode if its format has one.

    The metadata is taken from `blocks` if they are given.
    """
    header_size = image.size
    is_reduced = bool(image.draft(None, target_size.scale_size(header_size)))
    metadata = ImageMetadata()
    if blocks is not None:
        image.load()
        metadata.update_from_blocks(blocks)
    elif image.format == "TIFF":
        # Loading a TIFF applies its orientation, and may release the buffer that holds its tags.
        metadata.update_from_image(image)
        image.load()
        metadata.exif.clear_orientation()
    else:
        image.load()
        metadata.update_from_image(image)
    color_space = image.info.get("icc_profile") or (ADOBE_RGB if metadata.exif.is_adobe_rgb else None)
    full_size = header_size if is_reduced else image.size
    return DecodedImage(image, full_size, metadata.exif.orientation, color_space, metadata)


def _decode_jpeg(data: bytes, target_size: TargetSize) -> DecodedImage:
    """Decode a JPEG. Raises `UnreadableFileError` if it is truncated."""
    scan_data = headers.find_jpeg_scan_data(data)
    if scan_data is not None:
        return replace(_decode_with_pillow(data, target_size), compressed_data=scan_data)

    # Some phones omit the end marker of a complete image, so append one and test for truncation otherwise.
    terminated_data = data + headers.JPEG_END
    decoded = _decode_with_pillow(terminated_data, target_size)
    image = decoded.image
    # Missing data decodes as mid-gray in a baseline JPEG, and cannot be detected in a progressive one.
    last_pixel = image.crop((image.width - 1, image.height - 1, *image.size)).tobytes()
    ends_in_gray = set(last_pixel) <= _MID_GRAY_VALUES
    # Windows and SMB allocate a copy at its full size and then overwrite the zeros.
    ends_in_zeros = not any(data[-_ZERO_PADDING_BYTES:])
    if ends_in_gray or ends_in_zeros or image.info.get("progressive"):
        raise UnreadableFileError(headers.TRUNCATED_MESSAGE)
    return replace(decoded, compressed_data=headers.find_jpeg_scan_data(terminated_data))


def _decode_avif(data: bytes, target_size: TargetSize) -> DecodedImage:
    """Decode an AVIF. Without an ICC profile, take the color space from the container's H.273 codes."""
    decoded = _decode_with_pillow(data, target_size)
    return replace(decoded, color_space=decoded.color_space or headers.read_heif_color_codes(data))


def _decode_heic(data: bytes, target_size: TargetSize) -> DecodedImage:
    """Decode a HEIC, and determine whether its EXIF orientation still has to be applied."""
    from pillow_heif import HeifImageFile  # imported on demand, like the other native decoders

    decoded = _load_image(HeifImageFile(io.BytesIO(data)), target_size)
    info = decoded.image.info
    # The standard says to ignore the EXIF orientation, but some phones record no other. If a converter has
    # rotated the pixels and kept the old EXIF, the EXIF dimensions are those of the image swapped.
    width, height = decoded.full_size
    has_stale_exif = width != height and decoded.metadata.exif.pixel_dimensions == (height, width)
    is_upright = headers.has_heif_transform(data) or has_stale_exif
    orientation = 1 if is_upright else info.get("original_orientation") or 1

    color_space = decoded.color_space
    if not color_space and (nclx_profile := info.get("nclx_profile")):
        color_space = (nclx_profile["color_primaries"], nclx_profile["transfer_characteristics"])
    return replace(decoded, orientation=orientation, color_space=color_space)


def _decode_jxl(data: bytes, target_size: TargetSize) -> DecodedImage:
    """Decode a JPEG XL at full size or, if it is a recompressed JPEG, decode the reconstructed JPEG."""
    from pillow_jxl import Decoder

    is_recompressed_jpeg, info, content, icc_profile, boxes = Decoder()(data)
    if is_recompressed_jpeg:
        return decode_image(bytes(content), target_size)
    metadata = ImageMetadata()
    for box in boxes:
        if box.box_type == b"Exif":
            metadata.exif.update_from_block(bytes(box.data))
        elif box.box_type == b"xml ":
            metadata.set_xmp(bytes(box.data))
    image = Image.frombytes(info.mode.replace("F;16", "F"), (info.width, info.height), content)
    # The decoder has already applied the orientation.
    return DecodedImage(
        image, image.size, orientation=1, color_space=bytes(icc_profile) or None, metadata=metadata
    )
