"""Keeps an export from overwriting a photo, a sidecar or a file of a catalog."""

import codecs
import os
from collections.abc import Sequence
from pathlib import Path

from tagger_app.errors import TaggerError
from tagger_app.files.cloud import raise_if_cloud_placeholder
from tagger_app.files.filenames import (
    CATALOG_DATABASE_NAME,
    PHOTO_EXTENSIONS,
    SIDECAR_EXTENSION,
    get_extension,
)

_HEAD_BYTES = 4096
_UTF16_BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CSV_EXPORT_PREFIX = codecs.BOM_UTF8 + b"path,"


def check_export_path(path: Path) -> None:
    """Raise `TaggerError` unless a CSV export may create or replace `path`.

    Both `path` and the target of its symlinks are judged by name, and an existing file also by its content,
    which covers hard links and misnamed files. Raises `OSError` if that file cannot be read.
    """
    if path.exists() and not path.is_file():  # such as /dev/stdout
        return
    spellings = (Path(os.path.realpath(path.parent), path.name), Path(os.path.realpath(path)))
    if cause := _find_conflict(path, spellings):
        raise TaggerError(f"Cannot export to {path}: {cause}. Choose another name, ending in .csv.")


def _find_conflict(path: Path, spellings: Sequence[Path]) -> str | None:
    """Return why `path`, whose absolute forms are `spellings`, must not be written, or else None."""
    # Windows ignores trailing dots and spaces.
    extensions = {get_extension(spelling.name.rstrip(". ")) for spelling in spellings}
    if extensions & PHOTO_EXTENSIONS:
        return "that is the name of a photo"
    if SIDECAR_EXTENSION in extensions:
        return "that is the name of a sidecar"
    head = _read_head(path)
    if head.startswith(_CSV_EXPORT_PREFIX):
        return None
    if any(map(_may_belong_to_catalog, spellings)):
        return "it is in the folder of a catalog"
    is_binary = b"\0" in head and not head.startswith(_UTF16_BYTE_ORDER_MARKS)
    if is_binary or head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<"):
        return "a file that is not CSV is there"
    return None


def _may_belong_to_catalog(path: Path) -> bool:
    """Return whether `path` is under a catalog's directory, where no file of the catalog ends in ".csv".

    `path` need not exist, because files such as SQLite's journal exist only at times.
    """
    return get_extension(path.name) != "csv" and any(
        (parent / CATALOG_DATABASE_NAME).exists() for parent in path.parents
    )


def _read_head(path: Path) -> bytes:
    """Return the first `_HEAD_BYTES` of `path`, or b"" if it does not exist."""
    if not path.exists():
        return b""
    raise_if_cloud_placeholder(path)
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)
