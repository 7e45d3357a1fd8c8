"""Reading photos of every format: orientation, image hashes, size limits and error messages."""

import io
import os
import struct
import subprocess
import sys
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tagger_app.files.reader import read_photo, render_photo
from tagger_app.files.types import UnreadableFileError
from tests.support.images import (
    UPRIGHT_QUADRANT_COLORS,
    create_exif,
    create_quadrant_image,
    create_random_image,
    create_xmp,
    get_quadrant_colors,
    save_image,
    write_dng,
)

# EXIF orientation -> the transpose that turns an upright image into the pixels that a camera stores.
STORAGE_TRANSPOSES = {
    2: Image.FLIP_LEFT_RIGHT,
    3: Image.ROTATE_180,
    4: Image.FLIP_TOP_BOTTOM,
    5: Image.TRANSPOSE,
    6: Image.ROTATE_90,
    7: Image.TRANSVERSE,
    8: Image.ROTATE_270,
}


def assert_upright(path, expected_size=(96, 64)):
    """Assert that the model input, thumbnail and rendering of a quadrant image file are all upright."""
    result = read_photo(path)
    assert (result.image_info.width, result.image_info.height) == expected_size
    assert result.pixels.shape == (224, 224, 3)
    assert get_quadrant_colors(result.pixels) == UPRIGHT_QUADRANT_COLORS

    thumbnail_pixels = np.asarray(Image.open(io.BytesIO(result.image_info.thumbnail)))
    assert get_quadrant_colors(thumbnail_pixels) == UPRIGHT_QUADRANT_COLORS

    width, height, rendered_bytes = render_photo(path, longest_side=48)
    assert (width, height) == (48, 32)
    rendered_pixels = np.frombuffer(rendered_bytes, np.uint8).reshape(height, width, 3)
    assert get_quadrant_colors(rendered_pixels) == UPRIGHT_QUADRANT_COLORS


def write_image_with_declared_size(path, width, height):
    """Write a small image whose header falsely declares `width` by `height` pixels, and return `path`."""
    data = save_image(create_random_image(1, (96, 64)), path).read_bytes()
    if path.suffix == ".png":
        header_chunk = b"IHDR" + struct.pack(">LL", width, height) + data[24:29]
        data = data[:12] + header_chunk + struct.pack(">L", zlib.crc32(header_chunk)) + data[33:]
    elif path.suffix == ".jpg":
        data = data.replace(struct.pack(">BHH", 8, 64, 96), struct.pack(">BHH", 8, height, width))
    elif path.suffix == ".jxl":
        size_header = 4 | (height - 1) << 3 | 2 << 24 | (width - 1) << 26  # two 18-bit dimensions
        data = b"\xff\x0a" + size_header.to_bytes(14, "little")
    else:
        data = data.replace(struct.pack(">LL", 96, 64), struct.pack(">LL", width, height))
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("extension", ["jpg", "png", "gif", "bmp", "tif", "webp", "avif", "heic", "jxl"])
def test_format_is_detected_from_content(tmp_path, extension):
    path = save_image(create_quadrant_image(), tmp_path / f"a.{extension}")
    assert_upright(path)
    assert_upright(path.rename(tmp_path / "misnamed.JPEG"))


def test_jpeg_variants_are_decoded(tmp_path):
    image = create_quadrant_image()
    cmyk_path = save_image(image.convert("CMYK"), tmp_path / "cmyk.jpg")
    assert_upright(cmyk_path)
    assert_upright(cmyk_path.rename(tmp_path / "not raw.cr2"))
    assert_upright(save_image(image, tmp_path / "progressive.jpg", progressive=True))
    assert_upright(
        save_image(image, tmp_path / "a.mpo", save_all=True, append_images=[create_random_image(1)])
    )
    assert_upright(save_image(create_quadrant_image(3000, 2000), tmp_path / "large.jpg"), (3000, 2000))


def test_jpeg_without_end_marker_equals_complete_jpeg(tmp_path):
    path = save_image(create_random_image(1), tmp_path / "a.jpg")
    expected_info = read_photo(path).image_info
    path.write_bytes(path.read_bytes()[:-2])
    assert read_photo(path).image_info == expected_info


def test_caller_sets_model_image_size(tmp_path):
    path = save_image(create_quadrant_image(3000, 2000), tmp_path / "a.jpg")
    pixels = read_photo(path, model_image_size=384).pixels
    assert pixels.shape == (384, 384, 3)
    assert get_quadrant_colors(pixels) == UPRIGHT_QUADRANT_COLORS


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp", "avif", "heic"])
def test_orientation_is_applied_exactly_once(tmp_path, extension):
    orientations = list(STORAGE_TRANSPOSES) if extension in ("jpg", "tif") else [2, 6]
    for orientation in orientations:
        stored_image = create_quadrant_image().transpose(STORAGE_TRANSPOSES[orientation])
        exif_bytes = create_exif(orientation).tobytes()
        assert_upright(save_image(stored_image, tmp_path / f"a.{extension}", exif=exif_bytes))


def test_heic_without_container_transform_uses_exif_orientation(tmp_path):
    upright_exif, rotated_exif = create_exif(orientation=1).tobytes(), create_exif(orientation=6).tobytes()
    stored_image = create_quadrant_image().transpose(STORAGE_TRANSPOSES[6])
    # Patch the EXIF afterwards, because the encoder would convert it to a container transform.
    path = save_image(stored_image, tmp_path / "a.heic", exif=upright_exif)
    assert path.read_bytes().count(upright_exif) == 1
    path.write_bytes(path.read_bytes().replace(upright_exif, rotated_exif))
    assert_upright(path)


@pytest.mark.parametrize("preview_kind", ["good", "upright", "black", "tiny"])
def test_raw_is_decoded_with_any_preview(tmp_path, preview_kind):
    sensor_image = create_quadrant_image(384, 256).transpose(STORAGE_TRANSPOSES[6])
    previews_by_kind = {
        "good": sensor_image,
        "upright": create_quadrant_image(384, 256),
        "black": Image.new("RGB", sensor_image.size),
        "tiny": create_random_image(1, (16, 24)),
    }
    path = tmp_path / "a.dng"
    write_dng(path, sensor_image, previews_by_kind[preview_kind], orientation=6)
    assert_upright(path, (384, 256))
    image_info = read_photo(path).image_info
    assert (image_info.is_raw, image_info.camera) == (True, "Acme One")
    assert_upright(path.rename(tmp_path / "misnamed.tif"), (384, 256))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_damaged_metadata_does_not_prevent_decoding(tmp_path):
    damaged_exif = b"Exif\0\0II*\0\xff\xff\xff\x7f"
    path = save_image(create_quadrant_image(), tmp_path / "a.jpg", exif=damaged_exif, xmp=b"<x:xmpmeta")
    assert_upright(path)
    image_info = read_photo(path).image_info
    assert {"dc:subject", "EXIF:XPKeywords"} <= set(image_info.keywords["tagger:Unreadable"])
    assert len(image_info.warnings) == 2


@pytest.mark.parametrize("extension", ["jpg", "png", "gif", "tif", "webp", "avif", "heic", "jxl", "dng"])
def test_truncated_file_is_unreadable(tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    image = create_random_image(1, (384, 256))
    if extension == "dng":
        write_dng(path, image, preview=create_random_image(1, (24, 16)))
    else:
        save_image(image, path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UnreadableFileError, match=r"cut short|damaged"):
        read_photo(path)


def test_error_message_names_the_cause(tmp_path):
    path = tmp_path / "a.jpg"
    complete_jpeg = save_image(create_random_image(1, (384, 256)), path).read_bytes()
    zero_padded_jpeg = complete_jpeg[:3000].ljust(len(complete_jpeg), b"\0")
    for content, expected_cause in [
        (b"", "empty"),
        (b"<html>", "not a picture"),
        (zero_padded_jpeg, "copied"),
    ]:
        path.write_bytes(content)
        with pytest.raises(UnreadableFileError, match=expected_cause):
            read_photo(path)
    with pytest.raises(UnreadableFileError, match="No such file"):
        read_photo(tmp_path / "nonexistent.jpg")


@pytest.mark.parametrize("extension", ["png", "jpg", "heic", "avif", "jxl"])
def test_pixel_limit_is_enforced_from_the_header(tmp_path, extension):
    with pytest.raises(UnreadableFileError, match="60,000 × 50,000 pixels, and the limit is 250 megapixels"):
        read_photo(write_image_with_declared_size(tmp_path / f"a.{extension}", 60_000, 50_000))


def test_200_megapixel_image_is_decoded(tmp_path):
    result = read_photo(save_image(Image.new("L", (16320, 12240), 90), tmp_path / "a.jpg"))
    assert (result.image_info.width, result.pixels.mean()) == (16320, 90)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_AS")
def test_memory_exhaustion_is_reported_and_jpeg_imports_no_other_decoder(tmp_path):
    script = """
import resource, sys, pathlib, psutil
from tagger_app.files.reader import read_photo
from tagger_app.files.types import UnreadableFileError
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8,) * 2)
for name in sys.argv[1:]:
    try:
        print(read_photo(pathlib.Path(name)).image_info.width)
    except UnreadableFileError as error:
        print(error)
print({"rawpy", "pillow_heif", "pillow_jxl"} & sys.modules.keys())
"""
    paths = [
        write_image_with_declared_size(tmp_path / "over memory limit.png", 15_000, 15_000),
        write_image_with_declared_size(tmp_path / "over pixel limit.png", 20_000, 20_000),
        save_image(create_random_image(1), tmp_path / "a.jpg"),
    ]
    process = subprocess.run(
        [sys.executable, "-c", script, *paths], capture_output=True, encoding="utf-8", check=True
    )
    memory_message, pixel_limit_message, jpeg_width, imported_decoders = process.stdout.splitlines()
    assert "not enough memory" in memory_message
    assert "limit" in pixel_limit_message
    assert (jpeg_width, imported_decoders) == ("96", "set()")


@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "tif"])
def test_image_hash_ignores_metadata(tmp_path, extension):
    image = create_random_image(1)
    plain_path = save_image(image, tmp_path / f"a.{extension}")
    metadata = {"exif": create_exif(model="One"), "xmp": create_xmp(["dog"])}
    without_metadata = read_photo(plain_path)
    with_metadata = read_photo(save_image(image, tmp_path / f"b.{extension}", **metadata))
    assert without_metadata.content_hash != with_metadata.content_hash
    assert without_metadata.image_info.image_hash == with_metadata.image_info.image_hash
    assert read_photo(plain_path, skip_hashes={without_metadata.content_hash}).image_info is None


@pytest.mark.parametrize("extension", ["jpg", "png"])
def test_image_hash_reflects_detail_that_a_reduced_decode_loses(tmp_path, extension):
    block = Image.new("L", (8, 8), 255)  # a reduced JPEG decode averages this to one pixel
    block.paste(0, (0, 0, 2, 8))
    image_hashes = set()
    for variant in (block, ImageOps.mirror(block)):
        image = Image.new("L", (2800, 2000), 255)
        image.paste(variant, (800, 1992))
        image_hashes.add(read_photo(save_image(image, tmp_path / f"a.{extension}")).image_info.image_hash)
    assert len(image_hashes) == 2


@pytest.mark.parametrize(
    ("header", "expected_cause"),
    [(b"no picture", "not a picture"), (b"RIFF\0\0\0\0WEBPVP8X" + b"\0" * 8 + b"\xff" * 6, "megapixels")],
)
def test_large_file_is_refused_by_its_header(tmp_path, header, expected_cause):
    path = tmp_path / "a.webp"
    path.write_bytes(header)
    os.truncate(path, 10**9)
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableFileError, match=expected_cause):
            read_photo(path)
        assert tracemalloc.get_traced_memory()[1] < 10**8
    finally:
        tracemalloc.stop()
