"""Edits in place are told from different images that look alike."""

import pytest
from PIL import Image, ImageDraw, ImageEnhance

from tagger_app.files.images.edits import is_edited_version
from tagger_app.files.reader import read_photo
from tests.support.images import create_exif, create_screenshot, save_frames, save_image

TICKET = "Flight ticket to Lima, seat 14C, boarding at gate 7"
CAPTURE_TIME = "2020:01:02 12:00:00"
EDITS_BY_NAME = {
    "saved again": lambda image: image,
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.4),
    "downscaled": lambda image: image.reduce(2),
    "rotated": lambda image: image.rotate(90, expand=True),
    "cropped": lambda image: image.crop((20, 10, image.width * 3 // 4, image.height * 2 // 3)),
}


def is_file_edited(previous_path, current_path):
    previous, current = (read_photo(path).image_info for path in (previous_path, current_path))
    return is_edited_version(previous, current, previous.thumbnail, current.thumbnail)


@pytest.fixture
def is_image_edited(tmp_path):
    """A function that compares two images, each saved with a capture time or None."""

    def compare_images(previous, current, capture_times=(None, None)):
        previous_exif, current_exif = (create_exif(taken_at=taken_at) for taken_at in capture_times)
        return is_file_edited(
            save_image(previous, tmp_path / "a.png", exif=previous_exif, compress_level=1),
            save_image(current, tmp_path / "b.jpg", exif=current_exif),
        )

    return compare_images


@pytest.fixture
def cat_image(sample_photos):
    with Image.open(sample_photos / "cat.jpg") as image:
        return image.copy()


@pytest.mark.parametrize("edit_name", EDITS_BY_NAME)
def test_edits_of_photos_and_screenshots_match(is_image_edited, cat_image, edit_name):
    for image in (cat_image, create_screenshot(TICKET)):
        assert is_image_edited(image, EDITS_BY_NAME[edit_name](image))


@pytest.mark.parametrize("capture_time", [None, CAPTURE_TIME])
def test_screenshot_with_other_text_in_the_same_layout_does_not_match(is_image_edited, capture_time):
    statement = create_screenshot("Bank statement 2024: rent, salary, groceries and tax")
    assert not is_image_edited(create_screenshot(TICKET), statement, [capture_time] * 2)


def test_screenshot_with_one_more_line_does_not_match(is_image_edited):
    assert not is_image_edited(create_screenshot(TICKET, 12), create_screenshot(TICKET, 13))


def test_retouched_photo_matches(is_image_edited, cat_image):
    retouched = cat_image.copy()
    ImageDraw.Draw(retouched).text((20, 20), "Our cat", "white", font_size=40)
    assert is_image_edited(cat_image, retouched)


def test_next_second_of_a_burst_does_not_match(is_image_edited, cat_image):
    assert not is_image_edited(cat_image, cat_image, [CAPTURE_TIME, "2020:01:02 12:00:01"])


@pytest.mark.parametrize("size", [(1, 1), (2000, 3), (32, 32)])
def test_blank_images_of_any_shape_do_not_match(is_image_edited, size):
    assert not is_image_edited(Image.new("RGB", size, "red"), create_screenshot(TICKET))
    assert not is_image_edited(Image.new("RGB", size, "red"), Image.new("RGB", size, "blue"))


def test_without_the_previous_thumbnail_only_a_photo_can_match(tmp_path, cat_image):
    for image, expected in ((cat_image, True), (create_screenshot(TICKET), False)):
        previous, current = (
            read_photo(save_image(image, tmp_path / name)).image_info for name in ("a.png", "a.jpg")
        )
        assert is_edited_version(previous, current, b"", current.thumbnail) == expected


def test_multi_frame_file_matches_only_if_its_later_frames_do(tmp_path):
    original = save_frames(tmp_path / "a.tif", [1, 2, 3])
    assert is_file_edited(original, save_frames(tmp_path / "b.tif", [1, 2, 3], compression="tiff_lzw"))
    assert is_file_edited(original, save_frames(tmp_path / "b.tif", [1, 2, 3], size=(72, 48)))
    assert not is_file_edited(original, save_frames(tmp_path / "b.tif", [1, 2, 4]))
    assert not is_file_edited(original, save_frames(tmp_path / "b.tif", [1, 2, 4], size=(72, 48)))
    assert not is_file_edited(original, save_frames(tmp_path / "b.tif", [1]))
