"""The highlight of the image region that determined a tag's score."""

import pytest
from PySide6.QtCore import QPoint, QRectF

from tagger_app.errors import TaggerError
from tagger_app.ui.widgets.image_view import ImageView, _compute_region_rect


@pytest.mark.parametrize(
    ("region_index", "expected_rect"),
    [(0, (10, 20, 100, 50)), (2, (190, 20, 100, 50)), (4, (90, 60, 100, 50)), (6, (10, 110, 100, 50))],
)
def test_region_rect_follows_model_patch_grid(region_index, expected_rect):
    image_rect = QRectF(10, 20, 280, 140)  # 14 x 14 patches of 20 x 10 pixels
    assert _compute_region_rect(image_rect, region_index).getRect() == pytest.approx(expected_rect)


def test_hovering_tag_darkens_image_outside_its_region(driver):
    driver.select_photo("cat")  # the scripted model scores every tag in the center region
    preview = driver.window.details_panel.preview
    driver.wait_until(lambda: not preview.image.isNull())
    image_rect = preview.get_image_rect().toRect()
    corner, center = image_rect.topLeft() + QPoint(9, 9), image_rect.center()

    def measure_brightness(position):
        return preview.grab().toImage().pixelColor(position).value()

    corner_brightness, center_brightness = measure_brightness(corner), measure_brightness(center)
    driver.move_pointer(driver.tag_list.viewport(), driver.tag_list.get_line_rect(0).center())
    assert measure_brightness(corner) < 0.6 * corner_brightness
    assert measure_brightness(center) == center_brightness


def test_failed_prefetch_is_not_reported_for_displayed_photo(session, show_widget, qtbot, monkeypatch):
    displayed_id, next_id = session.library.photos.list_ids()[:2]
    broken_path = session.library.photos.get_paths([next_id])[next_id]
    rendered_paths = []

    def render_unless_broken(path, longest_side):
        rendered_paths.append(path)
        if path == broken_path:
            raise TaggerError("it is damaged")
        return 1, 1, bytes(3)

    monkeypatch.setattr(session.library, "render_image", render_unless_broken)
    image_view = show_widget(ImageView(session))
    image_view.show_photo(displayed_id, next_id)
    qtbot.waitUntil(lambda: broken_path in rendered_paths and not image_view._is_decoding, timeout=20_000)
    assert image_view.error_message == ""
