"""Multi-frame files are told apart by all of their frames, and still images keep their released hash."""

import numpy as np
import pytest
import tifffile
from PIL import GifImagePlugin

from tagger_app.files.images import frames
from tagger_app.files.images.headers import is_jxl_animation
from tagger_app.files.reader import read_photo
from tagger_app.files.types import FRAME_HASH_LENGTH
from tests.support.images import (
    create_random_image,
    requires_exiftool,
    run_exiftool,
    save_frames,
    save_image,
)

EXTENSIONS = ["gif", "png", "webp", "avif", "heic", "tif"]


def read_hash(path):
    return read_photo(path).image_info.image_hash


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_files_that_differ_only_in_the_last_frame_have_different_hashes(tmp_path, extension):
    first_hash = read_hash(save_frames(tmp_path / f"a.{extension}", [1, 2, 3]))
    second_hash = read_hash(save_frames(tmp_path / f"b.{extension}", [1, 2, 4]))
    assert first_hash != second_hash
    assert read_hash(save_frames(tmp_path / f"c.{extension}", [1, 2, 3])) == first_hash


@pytest.mark.parametrize("extension", [*EXTENSIONS, "jxl"])
def test_still_image_has_no_frames_digest(tmp_path, extension):
    path = save_image(create_random_image(1), tmp_path / f"a.{extension}")
    assert len(read_hash(path)) == FRAME_HASH_LENGTH


def test_tiff_thumbnail_is_not_a_page(tmp_path):
    image = create_random_image(1)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(np.asarray(image))
        file.write(np.asarray(image.reduce(4)), subfiletype=1)
    assert read_hash(tmp_path / "a.tif") == read_hash(save_image(image, tmp_path / "b.tif"))


@requires_exiftool
def test_hash_survives_a_metadata_edit(tmp_path):
    paths = [save_frames(tmp_path / f"a.{extension}", [1, 2, 3]) for extension in EXTENSIONS]
    expected_hashes = list(map(read_hash, paths))
    run_exiftool("-overwrite_original", "-XMP-dc:Subject=Anna", "-EXIF:Artist=Emma", *paths)
    assert all(b"Anna" in path.read_bytes() for path in paths)
    assert list(map(read_hash, paths)) == expected_hashes


def test_only_the_start_of_a_large_animation_is_decoded(tmp_path, monkeypatch):
    path = save_frames(tmp_path / "a.gif", range(30))
    monkeypatch.setattr(frames, "_MAX_SAMPLED_PIXELS", 3 * 96 * 64)
    decoded_indices = []
    load_end = GifImagePlugin.GifImageFile.load_end

    def record_decode(image):
        decoded_indices.append(image.tell())
        load_end(image)

    monkeypatch.setattr(GifImagePlugin.GifImageFile, "load_end", record_decode)
    read_hash(path)
    assert max(decoded_indices) == 3


def test_animation_with_a_truncated_last_frame_is_readable(tmp_path):
    path = save_frames(tmp_path / "a.gif", [1, 2, 3])
    path.write_bytes(path.read_bytes()[:-500])
    assert len(read_hash(path)) > FRAME_HASH_LENGTH


@pytest.mark.parametrize("has_animation", [False, True])
@pytest.mark.parametrize("preview_bits", ["0", "1" + "1" + "00" + "100"])
def test_jxl_animation_flag_follows_the_optional_sizes(preview_bits, has_animation):
    size_bits, leading_bits = "1" + "00000" + "100", "0" + "1" + "000" + "0"  # in stream order
    bits = f"{size_bits}{leading_bits}{preview_bits}{has_animation:d}"
    assert is_jxl_animation(b"\xff\x0a" + int(bits[::-1], 2).to_bytes(4, "little")) == has_animation
