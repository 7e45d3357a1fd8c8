"""Data types that describe photo files. This module imports no decoding library, so it loads quickly."""

import os
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from tagger_app.errors import TaggerError

if TYPE_CHECKING:
    import numpy as np

# Increase this when reading a file yields new or corrected data: the next scan then reads every file again.
READER_VERSION = 1
# The hex digits in the hash of a still image. A multi-frame file's hash starts with that of its first frame,
# which is all that reader 0 stored.
FRAME_HASH_LENGTH = 32


class UnreadableFileError(TaggerError):
    """A photo or sidecar cannot be decoded. The message is the cause only; the caller adds the path."""


class OfflineFileError(UnreadableFileError):
    """A photo's content is not available on this computer at present. The file itself is not at fault."""


def format_error_cause(error: Exception) -> str:
    """Return the message of `error`, without the errno and the path that an `OSError` includes."""
    return getattr(error, "strerror", None) or str(error)


def get_mtime_ns(stat_result: os.stat_result) -> int:
    """Return the modification time in nanoseconds, clamped to SQLite's signed 64-bit range.

    Windows reports the year 1601, which is outside that range, for a file that has no timestamp.
    """
    return max(-(2**63), min(stat_result.st_mtime_ns, 2**63 - 1))


class KeywordField(StrEnum):
    """A metadata field that holds keywords. The values are stored in catalogs as JSON keys."""

    SUBJECT = "dc:subject"
    LIGHTROOM = "lr:hierarchicalSubject"
    DIGIKAM = "digiKam:TagsList"
    IPTC = "IPTC:Keywords"
    WINDOWS = "EXIF:XPKeywords"
    SUGGESTED = "tagger:Suggested"  # lists the keywords of the other fields that are unconfirmed suggestions
    UNREADABLE = "tagger:Unreadable"  # in no file: lists the names of the fields that are damaged
    MICROSOFT_XMP = "MicrosoftPhoto:LastKeywordXMP"
    MICROSOFT_IPTC = "MicrosoftPhoto:LastKeywordIPTC"
    MEDIAPRO = "mediapro:CatalogSets"
    EXPRESSION_MEDIA = "expressionmedia:CatalogSets"
    ACDSEE_KEYWORDS = "acdsee:keywords"
    ACDSEE_CATEGORIES = "acdsee:categories"  # one entry: an XML document
    PDF = "pdf:Keywords"  # one entry: names joined by commas or semicolons


# Other programs' copies of the keywords. Tagger removes keywords from them, but never imports or adds any.
SECONDARY_XMP_FIELDS = (
    KeywordField.MICROSOFT_XMP, KeywordField.MICROSOFT_IPTC, KeywordField.MEDIAPRO,
    KeywordField.EXPRESSION_MEDIA, KeywordField.ACDSEE_KEYWORDS, KeywordField.ACDSEE_CATEGORIES,
    KeywordField.PDF,
)  # fmt: skip
XMP_FIELDS = (KeywordField.SUBJECT, KeywordField.LIGHTROOM, KeywordField.DIGIKAM, KeywordField.SUGGESTED)

# `KeywordField` value -> the field's entries, verbatim. Empty fields are omitted.
type KeywordsByField = dict[str, list[str]]
# A hierarchical keyword, with its levels from the top down: "Places|Peru|Lima".
type Keyword = str


@dataclass(frozen=True, kw_only=True)
class FileMetadata:
    """What a photo file says about its image, apart from the pixels."""

    taken_at: float | None  # Unix time of the camera's wall clock, interpreted as UTC
    camera: str | None
    rating: int | None  # 0 to 5 stars, or -1 for a rejected photo
    is_raw: bool
    exif: dict[str, str]  # display label -> formatted value, such as {"Aperture": "f/2.8"}
    keywords: KeywordsByField  # embedded in the file
    warnings: tuple[str, ...] = ()  # why some metadata could not be read, without the path


@dataclass(frozen=True, kw_only=True)
class ImageInfo(FileMetadata):
    """The metadata of a decoded photo file, with the hash, size and thumbnail of its image."""

    image_hash: str  # depends on the image content only, so it survives a metadata edit
    signature: bytes  # tiny grayscale copies of the first frame and a few others; see `similarity`
    width: int  # in pixels, at full size, after applying the orientation
    height: int
    thumbnail: bytes  # JPEG


@dataclass(frozen=True)
class SidecarContent:
    """What a sidecar says about its photo. The fields mean the same as those of `ImageInfo`."""

    keywords: KeywordsByField
    rating: int | None
    taken_at: float | None
    camera: str | None
    warnings: tuple[str, ...]
    image_marker: str | None  # identifies the image for which Tagger last wrote the sidecar


@dataclass(frozen=True)
class ReadResult:
    """The result of reading a photo file. `image_info` and `pixels` are None if decoding was skipped."""

    content_hash: str  # of all of the file's bytes
    size: int  # in bytes
    mtime_ns: int
    metadata: FileMetadata | None  # None if the file was only hashed
    image_info: ImageInfo | None
    pixels: np.ndarray | None  # the model's input: (image size, image size, 3) uint8 sRGB
