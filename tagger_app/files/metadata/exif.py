"""Reads capture data, the rating and Windows keywords from EXIF."""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from PIL import Image
from PIL.ExifTags import IFD, Base, Interop

from tagger_app.files.metadata.legacy_keywords import decode_legacy_text
from tagger_app.files.metadata.parse_errors import suppress_parse_errors

_USED_TAGS = (
    Base.Orientation, Base.Make, Base.Model, Base.Rating, Base.XPKeywords, Base.DateTimeOriginal,
    Base.DateTimeDigitized, Base.ExposureTime, Base.FNumber, Base.ISOSpeedRatings, Base.FocalLength,
    Base.LensModel, Base.ExifImageWidth, Base.ExifImageHeight, Base.ImageDescription, Base.Artist,
    Base.Copyright,
)  # fmt: skip
_ADOBE_RGB_INTEROP_INDEX = "R03"
_TIFF_SIGNATURE = re.compile(rb"II\*\0|MM\0\*")
_MAX_PREFIX_BYTES = 32  # before the signature there may be an offset field, "Exif" with two NULs, or both


def format_camera_name(make: str, model: str) -> str | None:
    """Return a camera's brand and `model` without repeating the brand, or None if both are empty."""
    brand = make.partition(" ")[0]  # the make "NIKON CORPORATION" goes with the model "NIKON D750"
    name = model if brand.lower() in model.lower() else f"{brand} {model}".strip()
    return name or None


@dataclass
class ExifData:
    """The EXIF tags that the app uses. Damaged or missing tags are treated as absent."""

    values_by_tag: dict[int, Any] = field(default_factory=dict)  # from IFD0 and the Exif IFD
    is_adobe_rgb: bool = False  # cameras mark Adobe RGB with a tag instead of an ICC profile
    is_damaged: bool = False  # the main directory, which has the Windows keywords, is not completely readable

    def update_from_image(self, image: Image.Image) -> None:
        """Add the tags of an opened `image`, overwriting existing values."""
        with suppress_parse_errors():
            self._update(image.getexif())

    def update_from_block(self, block: bytes | None) -> None:
        """Add the tags of a file's EXIF `block`, and note whether it is damaged, as None is."""
        match = _TIFF_SIGNATURE.search(block or b"", endpos=_MAX_PREFIX_BYTES)
        tiff_data = match.string[match.start() :] if match else b""
        self.update_from_tiff(tiff_data)
        try:
            value_counts_by_tag = _read_main_directory(tiff_data)
        except KeyError, struct.error:
            self.is_damaged = True
        else:  # Pillow gives an empty value for one that is out of bounds
            has_keywords = bool(value_counts_by_tag.get(Base.XPKeywords))
            self.is_damaged |= has_keywords and self.values_by_tag.get(Base.XPKeywords) in (None, b"")

    def update_from_tiff(self, tiff_data: bytes) -> None:
        """Add the tags in `tiff_data`, a TIFF header with its directories, overwriting existing values."""
        with suppress_parse_errors():
            exif = Image.Exif()
            exif.load(tiff_data)
            self._update(exif)

    def clear_orientation(self) -> None:
        """Remove the orientation tag, for pixels to which it has already been applied."""
        self.values_by_tag.pop(Base.Orientation, None)

    @property
    def orientation(self) -> int:
        """The orientation, 1 to 8. The default, 1, is upright."""
        value = self.values_by_tag.get(Base.Orientation, 1)
        return int(value) if value in range(1, 9) else 1

    @property
    def pixel_dimensions(self) -> tuple[Any, Any]:
        """The recorded (width, height), unvalidated. Each is None if absent."""
        return self.values_by_tag.get(Base.ExifImageWidth), self.values_by_tag.get(Base.ExifImageHeight)

    @property
    def rating(self) -> Any:
        """The recorded star rating, unvalidated, or None."""
        return self.values_by_tag.get(Base.Rating)

    @property
    def camera(self) -> str | None:
        """The camera's brand and model, without repeating the brand."""
        return format_camera_name(self.get_text(Base.Make), self.get_text(Base.Model))

    def get_text(self, tag: int) -> str:
        """Return the text of `tag` up to its first NUL, or "" if it is absent."""
        value = self.values_by_tag.get(tag)
        text = value.partition("\0")[0] if isinstance(value, str) else ""
        # Pillow decodes EXIF text as Latin-1, but it is usually UTF-8.
        return decode_legacy_text(text.encode("latin-1", "replace")).strip()

    def get_capture_times(self) -> list[str]:
        """Return the original time and the digitization time as text. Each is "" if absent."""
        return [self.get_text(Base.DateTimeOriginal), self.get_text(Base.DateTimeDigitized)]

    def get_windows_keywords(self) -> list[str]:
        """Return the keywords that Windows Explorer writes to the XPKeywords tag."""
        value = self.values_by_tag.get(Base.XPKeywords)
        text = value.decode("utf-16-le", "ignore") if isinstance(value, bytes) else ""
        return [keyword for keyword in text.partition("\0")[0].split(";") if keyword.strip()]

    def format_capture_settings(self) -> dict[str, str]:
        """Return the recorded lens and exposure settings as text, keyed by their display labels."""
        settings = {}
        if lens := self.get_text(Base.LensModel):
            settings["Lens"] = lens
        if focal_length := self._get_positive_number(Base.FocalLength):
            settings["Focal length"] = f"{focal_length:.4g} mm"
        if f_number := self._get_positive_number(Base.FNumber):
            settings["Aperture"] = f"f/{f_number:.2g}"
        if seconds := self._get_positive_number(Base.ExposureTime):
            settings["Exposure"] = f"1/{1 / seconds:.0f} s" if seconds < 0.3 else f"{seconds:.3g} s"
        if iso := self._get_positive_number(Base.ISOSpeedRatings):
            settings["ISO"] = f"{iso:.0f}"
        return settings

    def _update(self, exif: Image.Exif) -> None:
        """Copy the used tags from `exif`. Pillow parses lazily, so this raises on a damaged directory."""
        self._copy_used_tags(exif)
        exif_ifd = exif.get_ifd(IFD.Exif)
        self._copy_used_tags(exif_ifd)
        if IFD.Interop in exif_ifd:
            interop_index = exif.get_ifd(IFD.Interop).get(Interop.InteropIndex)
            self.is_adobe_rgb = interop_index == _ADOBE_RGB_INTEROP_INDEX

    def _copy_used_tags(self, directory: Mapping[int, Any]) -> None:
        """Copy the used tags of one `directory`, skipping those whose values are damaged."""
        for tag in _USED_TAGS:
            if tag in directory:
                with suppress_parse_errors():
                    self.values_by_tag[tag] = directory[tag]

    def _get_positive_number(self, tag: int) -> float | None:
        """Return the first number in `tag`, or None if it is absent or implausible."""
        value = self.values_by_tag.get(tag, 0)
        try:
            number = float(value[0] if isinstance(value, tuple) else value)
        except ArithmeticError, IndexError, TypeError, ValueError:
            return None
        return number if 0 < number < 1e9 else None


def _read_main_directory(tiff_data: bytes) -> dict[int, int]:
    """Return the value count of each tag in IFD0. Raises `KeyError` or `struct.error` if it is damaged."""
    byte_order = {b"II*\0": "<", b"MM\0*": ">"}[tiff_data[:4]]
    (offset,) = struct.unpack_from(f"{byte_order}L", tiff_data, 4)
    (entry_count,) = struct.unpack_from(f"{byte_order}H", tiff_data, offset)
    entry = struct.Struct(f"{byte_order}H2xL4x")  # tag, type, value count, value or offset
    return dict(entry.unpack_from(tiff_data, offset + 2 + index * entry.size) for index in range(entry_count))
