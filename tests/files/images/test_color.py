"""Conversion of bit depths, transparency, color spaces and HDR to opaque 8-bit sRGB."""

import numpy as np
import pytest
from PIL import Image, ImageCms
from PIL.ExifTags import IFD, Interop

from tagger_app.files.reader import read_photo
from tests.support.images import create_exif, save_image


def read_color(path):
    """Return the decoded [red, green, blue] of an image file that has one uniform color."""
    return read_photo(path).pixels[100, 100].tolist()


@pytest.fixture
def orange_image():
    return Image.new("RGB", (64, 64), (200, 100, 50))


@pytest.mark.parametrize("extension", ["png", "tif"])
def test_16_bit_grayscale_is_scaled_to_8_bits(tmp_path, extension):
    image = Image.fromarray(np.full((8, 8), 100 * 257, np.uint16))
    assert read_color(save_image(image, tmp_path / f"a.{extension}")) == [100, 100, 100]


@pytest.mark.parametrize(
    ("mode", "extension"), [("RGBA", "png"), ("LA", "png"), ("RGBA", "webp"), ("P", "gif")]
)
def test_transparent_pixels_become_white(tmp_path, mode, extension):
    options = {"transparency": 0} if mode == "P" else {}
    path = save_image(Image.new(mode, (8, 8)), tmp_path / f"a.{extension}", **options)
    assert read_color(path) == [255, 255, 255]


def test_icc_profile_is_applied(tmp_path, orange_image):
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_blue_swapped_profile = (
        srgb_profile.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    )
    path = save_image(orange_image, tmp_path / "a.png", icc_profile=red_blue_swapped_profile)
    assert read_color(path) == pytest.approx([50, 100, 200], abs=1)


def test_invalid_icc_profile_is_ignored(tmp_path, orange_image):
    assert read_color(save_image(orange_image, tmp_path / "a.png", icc_profile=b"broken")) == [200, 100, 50]


def test_adobe_rgb_is_detected_from_exif(tmp_path, orange_image):
    exif = create_exif()
    exif.get_ifd(IFD.Exif)[IFD.Interop] = {Interop.InteropIndex: "R03"}  # as a camera set to Adobe RGB writes
    path = save_image(orange_image, tmp_path / "a.jpg", exif=exif)
    assert read_color(path) == pytest.approx([227, 100, 42], abs=3)


def test_display_p3_is_detected_from_heif_color_codes(tmp_path, orange_image):
    path = save_image(
        orange_image, tmp_path / "a.heic", color_primaries=12, transfer_characteristics=13, quality=95
    )
    assert read_color(path) == pytest.approx([215, 93, 31], abs=4)


def test_hdr_is_tone_mapped(tmp_path):
    def decode_pq_gray(signal):
        """Return the sRGB level of a gray AVIF whose 8-bit `signal` is relabeled as BT.2020 with PQ."""
        path = save_image(Image.new("RGB", (64, 64), (signal,) * 3), tmp_path / "a.avif", quality=100)
        path.write_bytes(path.read_bytes().replace(b"nclx\0\x01\0\x0d", b"nclx\0\x09\0\x10"))
        return read_color(path)[1]

    middle_gray, reference_white, highlight = map(decode_pq_gray, (104, 148, 190))  # 36, 203 and 1,000 nits
    assert middle_gray == pytest.approx(118, abs=5)
    assert 215 < reference_white < highlight < 255
