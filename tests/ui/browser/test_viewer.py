"""The single-photo viewer."""

MOTORCYCLE_WIDTH = 741  # of the original, in pixels


def test_viewer_shows_original_zooms_and_moves_grid_cursor(driver):
    viewer = driver.window.viewer
    image_view = viewer.image_view
    driver.select_photo("motorcycle")
    next_id = driver.grid.photo_ids[driver.grid.selection.current_index + 1]

    driver.press_keys("Space")
    driver.wait_until(lambda: image_view.image.width() == MOTORCYCLE_WIDTH)
    assert "741 × 500" in viewer.details_label.text()

    driver.press_keys("Z")
    assert image_view.get_image_rect().width() == MOTORCYCLE_WIDTH

    driver.press_keys("+", "Right")
    driver.wait_until(lambda: image_view.photo.id == next_id)
    assert image_view.zoom is None

    driver.press_keys("Esc")
    assert driver.grid.hasFocus()
    assert driver.grid.get_selected_ids() == [next_id]
