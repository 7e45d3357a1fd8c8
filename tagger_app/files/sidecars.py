"""Reads XMP sidecar files, and writes the keywords in them."""

from collections.abc import Callable, Collection
from pathlib import Path

from tagger_app.errors import TaggerError
from tagger_app.files.atomic_write import write_atomically
from tagger_app.files.cloud import raise_if_cloud_placeholder
from tagger_app.files.filenames import DirectoryListing, Sidecar, get_extension, get_stem
from tagger_app.files.metadata.exif import format_camera_name
from tagger_app.files.metadata.image_metadata import UNDECODABLE_XMP_WARNING, parse_capture_time
from tagger_app.files.metadata.sidecar_template import build_sidecar_packet
from tagger_app.files.metadata.xml_parsing import check_xml_size
from tagger_app.files.metadata.xmp import ALL_XMP_FIELDS, XmpPacket
from tagger_app.files.types import (
    SECONDARY_XMP_FIELDS,
    KeywordField,
    KeywordsByField,
    SidecarContent,
    UnreadableFileError,
)

_EXTENSION_PROPERTY = "photoshop:SidecarForExtension"
_IMAGE_MARKER_PROPERTY = "tagger:Image"
# Lists the values that a new sidecar got from its photo. While they are unchanged they are not the sidecar's
# own, and so do not override a later change in the photo.
_COPIED_VALUES_PROPERTY = "tagger:Copied"
_CANONICAL_EXTENSIONS = {
    "jfif": "jpg",
    "jpe": "jpg",
    "jpeg": "jpg",
    "tiff": "tif",
    "heif": "heic",
    "hif": "heic",
}


def read_sidecar(photo_path: Path, sidecar: Sidecar) -> SidecarContent | None:
    """Return the content of a `sidecar` of `photo_path`, or None if it may be another file's.

    Raises `OSError` or `UnreadableFileError`.
    """
    packet = _read_packet(photo_path.with_name(sidecar.name))
    if not _is_own_sidecar(photo_path, sidecar, packet):
        return None
    copied_values = packet.get_values(_COPIED_VALUES_PROPERTY)

    def get_own_value[T](get_value: Callable[[XmpPacket], T], name: str) -> T | None:
        value = get_value(packet)
        return None if f"{name}={value}" in copied_values else value

    return SidecarContent(
        keywords=packet.get_keyword_fields(),
        rating=get_own_value(XmpPacket.get_rating, "rating"),
        taken_at=get_own_value(_get_capture_time, "time"),
        camera=get_own_value(_get_camera, "camera"),
        warnings=(UNDECODABLE_XMP_WARNING,) if packet.has_undecodable_text else (),
        image_marker=packet.get_text(_IMAGE_MARKER_PROPERTY) or None,
    )


def select_sidecars_to_write(
    photo_name: str,
    listing: DirectoryListing,
    same_photo_names: Collection[str],
    excluded_sidecars: Collection[Sidecar],
    use_lightroom_names: bool,
) -> list[Sidecar]:
    """Return the existing or new sidecars in which to write the keywords of the file `photo_name`.

    `same_photo_names` are the files in `listing` that belong to the same photo, such as a RAW and its JPEG.
    A sidecar that also describes another photo is never selected, nor are `excluded_sidecars`. A new sidecar
    is named `a.jpg.xmp` or, with `use_lightroom_names` and where it is unambiguous, `a.xmp`.
    """
    own_names = set(same_photo_names)

    def list_writable_sidecars(name: str) -> list[Sidecar]:
        """Return the existing sidecars of the file `name` that describe no other photo."""
        return [
            sidecar
            for sidecar in listing.list_sidecars(name)
            if sidecar not in excluded_sidecars
            and own_names.issuperset(listing.list_described_photos(sidecar.name))
        ]

    existing_sidecars = list_writable_sidecars(photo_name)
    same_stem_names = listing.list_same_stem_photos(photo_name)
    if own_names.issuperset(same_stem_names):  # no other photo shares the stem
        if any(
            sidecar.has_short_name for name in same_stem_names for sidecar in list_writable_sidecars(name)
        ):
            return existing_sidecars  # `a.xmp` serves both a RAW file and its JPEG
        short_sidecar = Sidecar(f"{get_stem(photo_name)}.xmp", has_short_name=True, is_ambiguous=False)
        is_short_name_taken = listing.has_sidecar(short_sidecar.name) or listing.has_same_stem_media(
            photo_name
        )
        if use_lightroom_names and not is_short_name_taken:
            if photo_name in listing.list_described_photos(short_sidecar.name):
                return [*existing_sidecars, short_sidecar]
            return existing_sidecars  # the short sidecar is created for the RAW file of the pair
    return existing_sidecars or [Sidecar(f"{photo_name}.xmp", has_short_name=False, is_ambiguous=False)]


def update_sidecar(
    photo_path: Path,
    sidecar: Sidecar,
    expected_fields: KeywordsByField | None,
    edit_fields: Callable[[KeywordsByField], KeywordsByField],
    has_embedded_keywords: bool,
    image_marker: str | None = None,
) -> KeywordsByField:
    """Apply `edit_fields` to the keywords in a `sidecar` of `photo_path`, and return the resulting fields.

    `expected_fields` is the content that the caller last merged, or None if the sidecar should not exist
    yet; if the file differs from it, `TaggerError` is raised. A new sidecar starts with the photo's own
    metadata and permissions. With `has_embedded_keywords`, empty fields are written too, so that other
    programs do not fall back on the keywords in the photo file. `image_marker` is recorded if the file
    is written.
    """
    path = photo_path.with_name(sidecar.name)
    try:
        packet = _read_packet(path)
    except FileNotFoundError:
        packet = None
    if packet and packet.has_undecodable_text:
        raise TaggerError("some of its text is not valid Unicode, and writing would damage that text")
    if (packet.get_keyword_fields() if packet else None) != expected_fields:
        raise TaggerError("another program has just changed it")

    packet = packet or _create_packet(photo_path, sidecar)
    old_fields = packet.get_keyword_fields()
    new_fields = edit_fields(old_fields)
    if new_fields == expected_fields:
        return new_fields
    for field in ALL_XMP_FIELDS:
        if field in old_fields or field not in SECONDARY_XMP_FIELDS:
            keep_empty = has_embedded_keywords and field != KeywordField.SUGGESTED
            packet.set_keyword_field(field, new_fields.get(field, []), keep_empty=keep_empty)
    if image_marker:
        packet.set_text(_IMAGE_MARKER_PROPERTY, image_marker)
    content = packet.to_bytes()
    written_fields = XmpPacket(content).get_keyword_fields()  # raises if it would be unreadable
    with write_atomically(path, permission_template=photo_path) as file:
        file.write(content)
    return written_fields


def _read_packet(path: Path) -> XmpPacket:
    """Parse the sidecar at `path`. Raises `OSError` or `UnreadableFileError`."""
    raise_if_cloud_placeholder(path)
    check_xml_size(path.stat().st_size)
    content = path.read_bytes()
    if not content:  # another program may be in the middle of writing it
        raise UnreadableFileError("the file is empty")
    return XmpPacket(content)


def _is_own_sidecar(photo_path: Path, sidecar: Sidecar, packet: XmpPacket) -> bool:
    """Return whether the name of `sidecar`, or the extension that its `packet` declares, means the photo."""
    if not sidecar.has_short_name:
        return True
    declared_extension = packet.get_text(_EXTENSION_PROPERTY).removeprefix(".").lower()
    extension = get_extension(photo_path.name)
    if not declared_extension:
        return not sidecar.is_ambiguous
    return _get_canonical_extension(declared_extension) == _get_canonical_extension(extension)


def _get_canonical_extension(extension: str) -> str:
    """Return the usual spelling of a lowercase `extension`, such as "jpg" for "jpeg"."""
    return _CANONICAL_EXTENSIONS.get(extension, extension)


def _create_packet(photo_path: Path, sidecar: Sidecar) -> XmpPacket:
    """Return the initial content of a new `sidecar`. Raises `OSError` or `UnreadableFileError`."""
    from tagger_app.files.metadata_reader import read_metadata  # loads the decoders, which reads do not need

    packet = build_sidecar_packet(read_metadata(photo_path))
    values_by_name = {
        "rating": packet.get_rating(),
        "time": _get_capture_time(packet),
        "camera": _get_camera(packet),
    }
    copied_values = [f"{name}={value}" for name, value in values_by_name.items() if value is not None]
    packet.add_property(_COPIED_VALUES_PROPERTY, copied_values, "rdf:Bag")
    if sidecar.has_short_name:
        packet.set_text(_EXTENSION_PROPERTY, get_extension(photo_path.name).upper())
    return packet


def _get_capture_time(packet: XmpPacket) -> float | None:
    """Return the capture time in `packet` as Unix time, treating it as UTC."""
    return parse_capture_time(packet.get_capture_times())


def _get_camera(packet: XmpPacket) -> str | None:
    """Return the camera's brand and model in `packet`."""
    return format_camera_name(packet.get_text("tiff:Make"), packet.get_text("tiff:Model"))
