"""Inspection of the XMP sidecars in a `LibraryFixture`'s photo directory."""

from tagger_app.files.metadata.xmp import XmpPacket
from tagger_app.files.types import KeywordField

PHOTO_SUFFIXES = (".jpg", ".png", ".dng")


def read_sidecar_keywords(library_fixture, sidecar_name):
    """Return the sorted hierarchical keywords, such as "animal|dog", in the sidecar's Lightroom field."""
    packet = XmpPacket((library_fixture.directory / sidecar_name).read_bytes())
    return sorted(packet.get_keyword_fields().get(KeywordField.LIGHTROOM, []))


def list_sidecar_names(library_fixture):
    """Return the sorted names of all files that are not photos, so a stray temporary file is listed too."""
    return sorted(
        path.name for path in library_fixture.directory.iterdir() if path.suffix not in PHOTO_SUFFIXES
    )
