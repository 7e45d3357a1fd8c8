"""Thumbnail files: one JPEG per image, named by its image hash."""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tagger_app.catalog.database import translate_write_errors
from tagger_app.files.filenames import CATALOG_THUMBNAILS_NAME
from trainer.directories import create_private_directory

_START_OF_IMAGE = b"\xff\xd8"
_END_OF_IMAGE = b"\xff\xd9"
# A thumbnail ends with a JPEG comment segment that holds a CRC-32, and then `_END_OF_IMAGE`.
_COMMENT_HEADER = b"\xff\xfe\x00\x06"
_TRAILER_BYTES = 10


class ThumbnailStore:
    """Saves and deletes the files in a catalog's thumbnail directory."""

    def __init__(self, catalog_directory: Path) -> None:
        self._directory = catalog_directory / CATALOG_THUMBNAILS_NAME

    def get_path(self, image_hash: str) -> Path:
        return self._directory / image_hash[:2] / f"{image_hash}.jpg"

    def is_intact(self, image_hash: str) -> bool:
        """Return whether the thumbnail exists and passes its checksum."""
        try:
            data = self.get_path(image_hash).read_bytes()
        except OSError:
            return False
        body, trailer = data[:-_TRAILER_BYTES], data[-_TRAILER_BYTES:]
        if trailer.startswith(_COMMENT_HEADER):
            return trailer == _build_trailer(image_hash, body)
        return data.startswith(_START_OF_IMAGE) and data.endswith(_END_OF_IMAGE)  # 0.1.0 wrote no checksum

    def load(self, image_hash: str) -> bytes:
        """Return the JPEG data of a thumbnail, or b"" if it cannot be read."""
        try:
            return self.get_path(image_hash).read_bytes()
        except OSError:
            return b""

    def save(self, image_hash: str, jpeg_data: bytes) -> None:
        """Write a thumbnail, unless an intact one is already there.

        Call this before `image_hash` is committed, so that no reader finds a partly written file.
        """
        if self.is_intact(image_hash):
            return
        path = self.get_path(image_hash)
        body = jpeg_data.removesuffix(_END_OF_IMAGE)
        with translate_write_errors(self._directory.parent):
            create_private_directory(path.parent)
            path.write_bytes(body + _build_trailer(image_hash, body))

    def delete(self, image_hashes: Iterable[str]) -> None:
        """Delete these thumbnails, skipping those that are absent or in use."""
        for image_hash in image_hashes:
            with suppress(FileNotFoundError, PermissionError):  # Windows cannot delete an open file
                self.get_path(image_hash).unlink()


def _build_trailer(image_hash: str, body: bytes) -> bytes:
    """Return the bytes that follow `body`. The checksum covers `image_hash`, to detect swapped files."""
    return _COMMENT_HEADER + zlib.crc32(image_hash.encode() + body).to_bytes(4) + _END_OF_IMAGE
