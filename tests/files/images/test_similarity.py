"""Recognition of edits and RAW files of the same shot."""

import pytest
from PIL import Image, ImageEnhance

from tagger_app.files.images.similarity import is_same_shot
from tagger_app.files.reader import read_photo
from tests.support.images import create_exif, write_dng

CAPTURE_TIME = "2020:01:02 12:00:00"
EDITS_BY_NAME = {
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.5),
    "grayscale": lambda image: image.convert("L"),
    "downscaled": lambda image: image.reduce(3),
    "rotated": lambda image: image.rotate(90, expand=True),
    "cropped": lambda image: image.crop((40, 50, 330, 240)),
}


def read_as_jpeg(directory, image, taken_at=None):
    """Return the `ImageInfo` of `image` saved as a JPEG. With `taken_at`, it also gets a camera name."""
    path = directory / "a.jpg"
    image.save(path, exif=create_exif(taken_at=taken_at, model="One" if taken_at else None))
    return read_photo(path).image_info


@pytest.fixture
def cat_image(sample_photos):
    with Image.open(sample_photos / "cat.jpg") as image:
        return image.copy()


@pytest.mark.parametrize("edit_name", EDITS_BY_NAME)
def test_edited_image_matches_with_and_without_capture_time(tmp_path, cat_image, edit_name):
    original = read_as_jpeg(tmp_path, cat_image, CAPTURE_TIME)
    edited_image = EDITS_BY_NAME[edit_name](cat_image)
    assert is_same_shot(original, read_as_jpeg(tmp_path, edited_image, CAPTURE_TIME))
    assert is_same_shot(original, read_as_jpeg(tmp_path, edited_image))


def test_different_image_with_equal_capture_time_does_not_match(tmp_path, cat_image, sample_photos):
    original = read_as_jpeg(tmp_path, cat_image, CAPTURE_TIME)
    for path in sample_photos.glob("*.jpg"):
        with Image.open(path) as other_image:
            other = read_as_jpeg(tmp_path, other_image, CAPTURE_TIME)
        assert is_same_shot(original, other) == (path.name == "cat.jpg")


def test_equal_image_with_different_capture_time_does_not_match(tmp_path, cat_image):
    original = read_as_jpeg(tmp_path, cat_image, CAPTURE_TIME)
    assert not is_same_shot(original, read_as_jpeg(tmp_path, cat_image, "2020:01:02 12:01:00"))


def test_blank_images_without_capture_time_do_not_match(tmp_path):
    red, blue = (read_as_jpeg(tmp_path, Image.new("RGB", (32, 32), color)) for color in ("red", "blue"))
    assert not is_same_shot(red, blue)


def test_raw_matches_its_jpeg(tmp_path, cat_image):
    write_dng(tmp_path / "a.dng", cat_image.resize((384, 256)), preview=cat_image.resize((24, 16)))
    raw = read_photo(tmp_path / "a.dng").image_info
    assert is_same_shot(raw, read_as_jpeg(tmp_path, cat_image, CAPTURE_TIME))
