"""Reads a photo file once, and derives its hashes, thumbnail and model input from one reduced decode.

The functions are thread-safe. A native decoder can crash on a malformed file, so call them in a child
process.
"""

import io
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import xxhash
from PIL import Image, UnidentifiedImageError

from tagger_app.files.cloud import CloudPlaceholderError, raise_if_cloud_placeholder
from tagger_app.files.filenames import has_raw_extension
from tagger_app.files.images import headers
from tagger_app.files.images.color import convert_to_8_bit, convert_to_srgb
from tagger_app.files.images.decoder import (
    DecodedImage,
    TargetSize,
    check_pixel_count,
    decode_image,
    open_image,
)
from tagger_app.files.images.frames import compute_frames_digest, is_animated_png, iter_sample_frames
from tagger_app.files.images.similarity import compute_signature
from tagger_app.files.metadata.blocks import PNG_SIGNATURE, read_blocks
from tagger_app.files.metadata.image_metadata import ImageMetadata
from tagger_app.files.types import (
    FileMetadata,
    ImageInfo,
    OfflineFileError,
    ReadResult,
    UnreadableFileError,
    get_mtime_ns,
)
from trainer.model_config import STANDARD_MODEL

THUMBNAIL_SIZE = 352  # the longest side, in pixels
MAX_PHOTO_BYTES = 2 * 10**9

_THUMBNAIL_JPEG_QUALITY = 70
# The minimum longest side of a decode, in pixels. An iPhone's HEIC embeds a 320 x 240 thumbnail, which
# can then be decoded instead of the full image.
_MIN_DECODED_SIDE = 320
_LARGE_FILE_BYTES = 10**8  # above this, the header is checked before the file is read into memory
_HEADER_BYTES = 1 << 22
# The formats that can be decoded even if damaged metadata makes Pillow refuse their header.
_METADATA_FIRST_SIGNATURES = (headers.JPEG_START, PNG_SIGNATURE)
_HASH_STRIP_HEIGHT = 256  # in pixels
_TRANSPOSES_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_photo(
    path: Path, skip_hashes: Collection[str] = (), *, model_image_size: int = STANDARD_MODEL.image_size
) -> ReadResult:
    """Hash and decode the photo at `path`, or only hash it if its content hash is in `skip_hashes`.

    The result's `pixels` are the upright sRGB image, resized without cropping to a square of
    `model_image_size` pixels. Raises `UnreadableFileError`.
    """
    with _translate_errors():
        data, mtime_ns = _read_bytes_and_mtime(path)
        content_hash = xxhash.xxh3_128_hexdigest(data)
        if content_hash in skip_hashes:
            return ReadResult(content_hash, len(data), mtime_ns, metadata=None, image_info=None, pixels=None)
        target_size = TargetSize(longest_side=_MIN_DECODED_SIDE, shortest_side=model_image_size)
        decoded = _decode_photo(path, data, target_size)
        image = _convert_to_upright_srgb(decoded, target_size)
        model_input = image.resize((model_image_size, model_image_size), Image.Resampling.BILINEAR)
        width, height = decoded.upright_size
        is_raw = _is_raw(path, data)
        frames_digest = "" if is_raw else compute_frames_digest(data, decoded.image)
        sample_frames = iter_sample_frames(data) if frames_digest else ()
        image_info = ImageInfo(
            **vars(_summarize_metadata(decoded.metadata, is_raw)),
            image_hash=_compute_image_hash(decoded) + frames_digest,
            signature=b"".join(map(compute_signature, chain([model_input], sample_frames))),
            width=width,
            height=height,
            thumbnail=_encode_thumbnail(image),
        )
        return ReadResult(content_hash, len(data), mtime_ns, image_info, image_info, np.asarray(model_input))


def reread_photo(path: Path, content_hash: str) -> ReadResult:
    """Read a photo that an older reader decoded when its bytes had `content_hash`.

    An unchanged still image needs only its metadata, so a JPEG or PNG is not decoded. Raises
    `UnreadableFileError`.
    """
    with _translate_errors():
        if not path.exists():  # no scan need have seen it since its drive was unplugged
            raise OfflineFileError("it is no longer there")
        data, mtime_ns = _read_bytes_and_mtime(path)
        is_unchanged = xxhash.xxh3_128_hexdigest(data) == content_hash
        blocks = read_blocks(io.BytesIO(data)) if is_unchanged and not is_animated_png(data) else None
        if blocks is not None:
            metadata = ImageMetadata()
            metadata.update_from_blocks(blocks)
            summary = _summarize_metadata(metadata, _is_raw(path, data))
            return ReadResult(content_hash, len(data), mtime_ns, summary, image_info=None, pixels=None)
    return replace(read_photo(path), pixels=None)


def render_photo(path: Path, longest_side: int) -> tuple[int, int, bytes]:
    """Decode the photo at `path` for display, upright and reduced to at most `longest_side` pixels.

    Returns the width, the height and the packed 8-bit sRGB pixels. Raises `UnreadableFileError`.
    """
    with _translate_errors():
        target_size = TargetSize(longest_side)
        data, _ = _read_bytes_and_mtime(path)
        image = _convert_to_upright_srgb(_decode_photo(path, data, target_size), target_size)
        image = image.resize(target_size.scale_size(image.size), Image.Resampling.BICUBIC)
        return image.width, image.height, image.tobytes()


def decode_smallest_image(path: Path) -> DecodedImage:
    """Decode the photo at `path` at the smallest size of its format. Raises `UnreadableFileError`."""
    with _translate_errors():
        data, _ = _read_bytes_and_mtime(path)
        return _decode_photo(path, data, TargetSize(longest_side=1))


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert any exception in the block to an `UnreadableFileError` with a message for the user."""
    try:
        yield
    except UnreadableFileError:
        raise
    except CloudPlaceholderError as error:
        raise OfflineFileError(error.strerror) from None
    except MemoryError:
        raise UnreadableFileError("there is not enough memory to decode it") from None
    except UnidentifiedImageError:
        raise UnreadableFileError("it is damaged, or not a picture in a supported format") from None
    except Exception as error:  # the decoders raise arbitrary exception types on malformed input
        if isinstance(error, OSError) and error.strerror:
            raise UnreadableFileError(error.strerror) from error
        detail = " ".join(str(error).split()) or type(error).__name__
        message = headers.TRUNCATED_MESSAGE if "truncated" in detail.lower() else f"it is damaged ({detail})"
        raise UnreadableFileError(message) from error


def _read_bytes_and_mtime(path: Path) -> tuple[bytes, int]:
    """Return the content of `path` and its modification time in nanoseconds. Refuse empty or huge files.

    The time is taken before the read, so a file that changes meanwhile is read again by the next scan.
    """
    raise_if_cloud_placeholder(path)
    with path.open("rb") as file:
        stat_result = os.fstat(file.fileno())
        if stat_result.st_size > MAX_PHOTO_BYTES:
            raise UnreadableFileError(f"it is larger than the limit of {MAX_PHOTO_BYTES // 10**9} GB")
        if stat_result.st_size > _LARGE_FILE_BYTES:
            _check_header(path, file)
            file.seek(0)
        data = file.read()
    if not data:
        raise UnreadableFileError("the file is empty")
    return data, get_mtime_ns(stat_result)


def _check_header(path: Path, file: IO[bytes]) -> None:
    """Raise if the start of `file`, opened from `path`, declares too many pixels or is not an image."""
    header = file.read(_HEADER_BYTES)
    if declared_size := headers.read_declared_size(header):
        check_pixel_count(declared_size)
    elif not _is_raw(path, header):
        try:
            open_image(file)  # checks the pixel count
        except OSError, ValueError:
            if not header.startswith(_METADATA_FIRST_SIGNATURES):
                raise


def _summarize_metadata(metadata: ImageMetadata, is_raw: bool) -> FileMetadata:
    """Return the values in `metadata` that the catalog stores."""
    return FileMetadata(
        taken_at=metadata.get_capture_time(),
        camera=metadata.exif.camera,
        rating=metadata.get_rating(),
        is_raw=is_raw,
        exif=metadata.exif.format_capture_settings(),
        keywords=metadata.get_keyword_fields(),
        warnings=metadata.list_warnings(),
    )


def _is_raw(path: Path, data: bytes) -> bool:
    """Return whether the extension of `path`, or its content `data`, indicates a camera RAW file."""
    return has_raw_extension(path.name) or headers.is_raw(data)


def _decode_photo(path: Path, data: bytes, target_size: TargetSize) -> DecodedImage:
    """Decode `data`, the content of `path`, with the RAW decoder or the general one."""
    if _is_raw(path, data):
        from tagger_app.files.images.raw import decode_raw  # loads LibRaw, which most photos do not need

        return decode_raw(data, target_size)
    return decode_image(data, target_size)


def _convert_to_upright_srgb(decoded: DecodedImage, target_size: TargetSize) -> Image.Image:
    """Return the image upright and as 8-bit sRGB, reduced if it far exceeds `target_size`."""
    image = convert_to_8_bit(decoded.image)
    # Box reduction by an integer factor is fast. It leaves twice the target size for the final resize.
    reduction_factor = max(image.size) // (2 * max(target_size.scale_size(image.size)))
    if reduction_factor > 1:
        image = image.reduce(reduction_factor)
    image = convert_to_srgb(image, decoded.color_space)
    transpose = _TRANSPOSES_BY_ORIENTATION.get(decoded.orientation)
    return image if transpose is None else image.transpose(transpose)


def _compute_image_hash(decoded: DecodedImage) -> str:
    """Return a hex digest of the image's size, orientation and content, excluding all other metadata."""
    image = decoded.image
    digest = xxhash.xxh3_128(repr((decoded.full_size, decoded.orientation)).encode())
    if decoded.compressed_data is not None:
        # Hash the JPEG's scan data, because the pixels of a reduced decode lack fine detail.
        quantization_tables = getattr(image, "quantization", {})
        digest.update(repr(sorted(quantization_tables.items())).encode())
        digest.update(decoded.compressed_data)
    else:
        digest.update(bytes(image.getpalette() or ()))
        # Hash in strips, to avoid a second full copy of a very large image.
        for top in range(0, image.height, _HASH_STRIP_HEIGHT):
            bottom = min(top + _HASH_STRIP_HEIGHT, image.height)
            digest.update(image.crop((0, top, image.width, bottom)).tobytes())
    return digest.hexdigest()


def _encode_thumbnail(image: Image.Image) -> bytes:
    """Return `image` as a JPEG whose longest side is at most `THUMBNAIL_SIZE`."""
    thumbnail = image.resize(TargetSize(THUMBNAIL_SIZE).scale_size(image.size), Image.Resampling.HAMMING)
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=_THUMBNAIL_JPEG_QUALITY, optimize=True, comment=b"")
    return buffer.getvalue()
