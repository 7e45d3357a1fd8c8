"""Reading the EXIF, IPTC and XMP metadata that is embedded in photo files."""

import struct

import pytest
from PIL.ExifTags import IFD, Base
from PIL.PngImagePlugin import PngInfo

from tagger_app.files.reader import read_photo
from tagger_app.files.types import KeywordField
from tests.support.images import (
    create_exif,
    create_random_image,
    create_xmp,
    requires_exiftool,
    run_exiftool,
    save_image,
    write_dng,
)
from tests.support.keywords import import_keywords


def save_and_read(path, **save_options):
    """Save a random image with Pillow's `save_options`, and return its `ImageInfo`."""
    return read_photo(save_image(create_random_image(1), path, **save_options)).image_info


def write_jpeg_with_iptc(path, encoded_keywords):
    """Write a JPEG whose APP13 segment has IPTC keywords and declares no character set."""
    datasets = b"".join(
        b"\x1c\x02\x19" + struct.pack(">H", len(keyword)) + keyword for keyword in encoded_keywords
    )
    payload = b"Photoshop 3.0\08BIM\x04\x04\0\0" + struct.pack(">L", len(datasets)) + datasets
    segment = b"\xff\xed" + struct.pack(">H", len(payload) + 2) + payload
    jpeg = save_image(create_random_image(1), path).read_bytes()
    path.write_bytes(jpeg[:2] + segment + jpeg[2:])


def test_capture_data_and_rating_are_read(tmp_path):
    exif = create_exif(taken_at="2020:01:02 03:04:05", model="Acme One")
    exif.get_ifd(IFD.Exif).update({Base.FNumber: 2.8, Base.ExposureTime: 0.004})
    image_info = save_and_read(tmp_path / "a.jpg", exif=exif, xmp=create_xmp())
    assert (image_info.taken_at, image_info.camera, image_info.rating) == (1577934245, "Acme One", 4)
    assert image_info.exif == {"Aperture": "f/2.8", "Exposure": "1/250 s"}


def test_all_zero_capture_time_is_ignored(tmp_path):
    exif = create_exif(taken_at="0000:00:00 00:00:00")
    assert save_and_read(tmp_path / "a.jpg", exif=exif).taken_at is None


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_exif_text_encoding_is_detected(tmp_path, encoding):
    exif = create_exif(model="Caméra".encode(encoding))
    assert save_and_read(tmp_path / "a.jpg", exif=exif).camera == "Acme Caméra"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("keywords", [["Größe", "café", "cœur"], ["café", "Paulo"], ["€5"], ["©2020"]])
def test_undeclared_iptc_encoding_is_detected(tmp_path, keywords, encoding):
    path = tmp_path / "a.jpg"
    write_jpeg_with_iptc(path, [keyword.encode(encoding) for keyword in keywords])
    assert read_photo(path).image_info.keywords == {KeywordField.IPTC: keywords}


def test_png_with_megabytes_of_compressed_xmp_is_read(tmp_path):
    chunks = PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", create_xmp(["Lima"], extra_xml=" " * 2_000_000).decode(), zip=True)
    assert save_and_read(tmp_path / "a.png", pnginfo=chunks).keywords == {KeywordField.SUBJECT: ["Lima"]}


@requires_exiftool
def test_keywords_are_read_from_every_format(tmp_path):
    image = create_random_image(1)
    for extension in ("jpg", "png", "gif", "tif", "webp", "avif", "heic"):
        save_image(image, tmp_path / f"a.{extension}")
    save_image(image, tmp_path / "a.jxl", use_container=True)
    write_dng(tmp_path / "a.dng", image, preview=image)
    paths = list(tmp_path.iterdir())
    run_exiftool("-overwrite_original", "-HierarchicalSubject=Orte|東京", "-IPTC:Keywords=Größe", *paths)
    for path in paths:
        supports_iptc = path.suffix in (".jpg", ".tif", ".dng", ".png")
        expected = {"Orte|東京", "Größe"} if supports_iptc else {"Orte|東京"}
        assert import_keywords(read_photo(path).image_info.keywords) == expected, path.name
