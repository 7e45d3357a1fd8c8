"""Loading thumbnails and originals as `QImage`s. Loading blocks, so it belongs on a reader thread."""

from pathlib import Path

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QImage, QImageReader

from tagger_app.catalog.photos.store import Photo
from tagger_app.library import Library


def read_thumbnail(path: Path | None, target_size: QSize | None = None) -> tuple[QImage, int]:
    """Return the JPEG at `path`, scaled to fit `target_size` if given, and its unscaled width in pixels.

    The image is null if `path` is None or cannot be read.
    """
    if not path:
        return QImage(), 0
    reader = QImageReader(str(path), b"jpeg")
    stored_size = reader.size()
    if target_size and stored_size.isValid():
        # Unlike `QImage.scaled`, scaling in the reader releases the GIL.
        reader.setScaledSize(fit_size(stored_size, target_size))
    return reader.read(), stored_size.width()


def decode_original(library: Library, photo: Photo, max_side_pixels: int) -> QImage:
    """Decode the photo's original file as RGB888, with a longer side of at most `max_side_pixels`.

    The pixels are not copied: PySide keeps the buffer alive for as long as Qt uses it.
    Raises `TaggerError` if the file cannot be decoded.
    """
    width, height, pixels = library.render_image(photo.path, max_side_pixels)
    bytes_per_line = 3 * width
    return QImage(pixels, width, height, bytes_per_line, QImage.Format.Format_RGB888)


def decode_for_painting(library: Library, photo: Photo, max_side_pixels: int) -> QImage:
    """Decode like `decode_original`, and copy the result to RGB32, the format that Qt paints fastest."""
    return decode_original(library, photo, max_side_pixels).convertToFormat(QImage.Format.Format_RGB32)


def fit_size(size: QSize, target_size: QSize) -> QSize:
    """Scale `size` up or down to fit `target_size`, keeping its aspect ratio. The result is at least 1x1."""
    return size.scaled(target_size, Qt.AspectRatioMode.KeepAspectRatio).expandedTo(QSize(1, 1))
