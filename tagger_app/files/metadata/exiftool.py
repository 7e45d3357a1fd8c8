"""Tells whether keywords can be embedded in a photo file, without importing `files.embedding`."""

import shutil
from pathlib import Path

from tagger_app.files.filenames import RAW_EXTENSIONS, get_extension

# Proprietary RAW formats are undocumented, and every program reads their sidecars. BMP has no metadata.
_UNWRITABLE_EXTENSIONS = (RAW_EXTENSIONS - {"dng"}) | {"bmp"}


def find_exiftool() -> str | None:
    """Return the path of the ExifTool executable, or None if it is not on the PATH."""
    return shutil.which("exiftool")


def can_embed_keywords(path: Path) -> bool:
    """Return whether the format of `path`, judged by its extension, is safe to write keywords into."""
    return get_extension(path.name) not in _UNWRITABLE_EXTENSIONS
