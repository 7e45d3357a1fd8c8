"""Reads the metadata of a photo file as a scan does, but without decoding its pixels where possible."""

from pathlib import Path
from typing import IO

from tagger_app.files.cloud import raise_if_cloud_placeholder
from tagger_app.files.filenames import has_raw_extension
from tagger_app.files.images import headers
from tagger_app.files.images.decoder import open_image
from tagger_app.files.metadata.blocks import read_blocks
from tagger_app.files.metadata.image_metadata import ImageMetadata
from tagger_app.files.metadata.parse_errors import suppress_parse_errors
from tagger_app.files.reader import decode_smallest_image

_SIGNATURE_BYTES = 4096


def read_metadata(path: Path) -> ImageMetadata:
    """Return the metadata that is embedded in the photo at `path` now.

    Raises `OSError` or `UnreadableFileError`.
    """
    raise_if_cloud_placeholder(path)
    metadata = None
    if not has_raw_extension(path.name):
        with path.open("rb") as file, suppress_parse_errors():  # decoding then recovers, or names the cause
            metadata = _read_header_metadata(file)
    return metadata or decode_smallest_image(path).metadata


def _read_header_metadata(file: IO[bytes]) -> ImageMetadata | None:
    """Return the metadata of `file`, or None if only the decoder of its format finds all of it."""
    metadata = ImageMetadata()
    signature = file.read(_SIGNATURE_BYTES)
    if (blocks := read_blocks(file)) is not None:
        metadata.update_from_blocks(blocks)
        return metadata
    if headers.is_raw(signature) or headers.is_jxl(signature) or signature.startswith(b"GIF"):
        return None
    file.seek(0)
    if headers.is_heif(signature) and not headers.is_avif(signature):
        from pillow_heif import HeifImageFile  # imported on demand, like the other native decoders

        metadata.update_from_image(HeifImageFile(file))
    else:
        metadata.update_from_image(open_image(file))
    return metadata
