"""Decoding image files into pixel tensors."""

import numpy as np
import pytest
from PIL import ExifTags, Image

pytest.importorskip("pillow_heif")

from trainer.datasets.images import load_pixels
from trainer.errors import TrainerError


def test_exif_orientation_is_applied_and_16_bit_values_are_rescaled(tmp_path):
    expected_rows = [[200, 200], [0, 0]]
    rotated_path, sixteen_bit_path = tmp_path / "rotated.png", tmp_path / "16-bit.png"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3  # rotated by 180 degrees
    Image.fromarray(np.array([[0, 0], [200, 200]], np.uint8)).save(rotated_path, exif=exif)
    Image.fromarray(np.array(expected_rows, np.uint16) * 257).save(sixteen_bit_path)

    pixels = load_pixels([rotated_path, sixteen_bit_path], image_size=2)
    assert pixels[..., 0].tolist() == [expected_rows, expected_rows]


def test_heic_is_decoded(tmp_path):
    Image.new("RGB", (64, 64), "red").save(tmp_path / "red.heic")
    pixels = load_pixels([tmp_path / "red.heic"], image_size=1)
    assert pixels.flatten().tolist() == pytest.approx([255, 0, 0], abs=8)


def test_decoding_error_names_file(tmp_path):
    (tmp_path / "broken.jpg").write_text("not an image")
    with pytest.raises(TrainerError, match=r"broken\.jpg cannot be read"):
        load_pixels([tmp_path / "broken.jpg"], image_size=8)
