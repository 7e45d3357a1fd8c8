"""Builds the initial content of a new sidecar.

digiKam and darktable read a sidecar instead of the photo's own metadata, so it must start as a copy of that.
"""

import re
from collections.abc import Iterable

from PIL.ExifTags import Base

from tagger_app.files.metadata.image_metadata import ImageMetadata
from tagger_app.files.metadata.keywords import make_xml_safe
from tagger_app.files.metadata.xmp import XmpPacket, expand_name

# Prefixes of the expanded names of properties that describe the photo file's bytes, not the photo.
_CONTAINER_PROPERTY_PREFIXES = (
    # Motion-photo video, depth maps, second images and audio
    *(
        f"{{http://ns.google.com/photos/1.0/{name}/"
        for name in ("audio", "camera", "container", "depthmap", "focus", "image")
    ),
    "{http://ns.google.com/photos/dd/",
    "{http://ns.leiainc.com/photos/1.0/image/",
    "{http://ns.apple.com/depthData/",
    "{http://ns.apple.com/pixeldatainfo/",
    # HDR gain maps
    "{http://ns.adobe.com/hdr-gain-map/",
    "{http://ns.apple.com/HDRGainMap/",
    # Pointers, previews and checksums
    *map(
        expand_name,
        (
            "xmpNote:", "xmp:Thumbnails", "xmp:PageInfo", "exif:NativeDigest", "tiff:NativeDigest",
            "photoshop:DocumentAncestors", "photoshop:EmbeddedXMPDigest", "photoshop:LegacyIPTCDigest",
            "photoshop:SidecarForExtension", "tagger:Copied", "tagger:Image",
        ),
    ),
)  # fmt: skip
# Camera Raw and darktable store edits as encoded binary data too.
_EDIT_PROPERTY_PREFIXES = ("{http://ns.adobe.com/camera-raw-settings/", "{http://darktable.sf.net/")
_MIN_BLOB_LENGTH = 2048
_BASE64_TEXT = re.compile(r"\s*+(?:[A-Za-z0-9+/=_-]{60,}+\s*+)++[A-Za-z0-9+/=_-]*+\s*+")
# XMP property -> its array type, and its IPTC dataset and EXIF tag, as the Metadata Working Group maps them.
_LEGACY_SOURCES_BY_PROPERTY = {
    "dc:title": ("rdf:Alt", 5, None),
    "dc:description": ("rdf:Alt", 120, Base.ImageDescription),
    "dc:creator": ("rdf:Seq", 80, Base.Artist),
    "dc:rights": ("rdf:Alt", 116, Base.Copyright),
    "photoshop:Instructions": (None, 40, None),
    "photoshop:AuthorsPosition": (None, 85, None),
    "photoshop:City": (None, 90, None),
    "Iptc4xmpCore:Location": (None, 92, None),
    "photoshop:State": (None, 95, None),
    "Iptc4xmpCore:CountryCode": (None, 100, None),
    "photoshop:Country": (None, 101, None),
    "photoshop:TransmissionReference": (None, 103, None),
    "photoshop:Headline": (None, 105, None),
    "photoshop:Credit": (None, 110, None),
    "photoshop:Source": (None, 115, None),
    "photoshop:CaptionWriter": (None, 122, None),
}


def build_sidecar_packet(metadata: ImageMetadata) -> XmpPacket:
    """Return a packet with the descriptive XMP, IPTC and EXIF of `metadata`, whose XMP it consumes."""
    rating = metadata.get_rating()
    packet = XmpPacket()  # the embedded packet may lack the wrapper by which programs recognize a sidecar
    packet.merge_packet(metadata.xmp)
    packet.remove_properties(_is_container_property)
    packet.remove_unused_namespaces()
    if rating is not None:
        packet.add_property("xmp:Rating", [str(rating)])
    for name, (array_type, dataset_number, exif_tag) in _LEGACY_SOURCES_BY_PROPERTY.items():
        texts = metadata.iptc.get_texts(dataset_number)
        if not texts and exif_tag and (text := metadata.exif.get_text(exif_tag)):
            texts = [text]
        if array_type != "rdf:Seq":
            texts = texts[:1]
        packet.add_property(name, list(map(make_xml_safe, texts)), array_type)
    return packet


def _is_container_property(name: str, texts: Iterable[str]) -> bool:
    """Return whether the property with the expanded `name` and `texts` describes the file or is a blob."""
    if name.startswith(_CONTAINER_PROPERTY_PREFIXES):
        return True
    return not name.startswith(_EDIT_PROPERTY_PREFIXES) and any(
        len(text) >= _MIN_BLOB_LENGTH and _BASE64_TEXT.fullmatch(text) for text in texts
    )
