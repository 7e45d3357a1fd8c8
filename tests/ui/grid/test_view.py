"""Selection, keyboard navigation and lazy loading in the photo grid."""

import pytest
from PySide6.QtCore import Qt

from tagger_app.jobs.progress import JobControl
from tagger_app.ui.grid.view import PhotoGrid

SHIFT = Qt.KeyboardModifier.ShiftModifier
CONTROL = Qt.KeyboardModifier.ControlModifier


@pytest.fixture
def grid(open_session, library, show_widget):
    """A grid of four columns with the photo ids 1 to 1,000, so that each id is its index plus one."""
    photo_grid = show_widget(PhotoGrid(open_session(library)), 740, 500)
    photo_grid.set_photos(list(range(1, 1001)))
    return photo_grid


def click_cell(qtbot, grid, index, modifiers=Qt.KeyboardModifier.NoModifier):
    qtbot.mouseClick(
        grid.viewport(), Qt.MouseButton.LeftButton, modifiers, grid.get_cell_rect(index).center()
    )


def test_shift_click_selects_range_in_list_order_and_control_click_toggles(grid, qtbot):
    click_cell(qtbot, grid, 2)
    click_cell(qtbot, grid, 5, SHIFT)
    assert grid.get_selected_ids() == [3, 4, 5, 6]
    click_cell(qtbot, grid, 3, CONTROL)
    click_cell(qtbot, grid, 8, CONTROL)
    assert grid.get_selected_ids() == [3, 5, 6, 9]


def test_arrow_keys_wrap_between_rows_and_cursor_stays_visible(grid, qtbot):
    click_cell(qtbot, grid, 3)
    qtbot.keyClick(grid, Qt.Key.Key_Right)
    qtbot.keyClick(grid, Qt.Key.Key_Down, SHIFT)
    assert grid.get_selected_ids() == [5, 6, 7, 8, 9]
    qtbot.keyClick(grid, Qt.Key.Key_End)
    assert grid.get_selected_ids() == [1000]
    assert grid.viewport().rect().contains(grid.get_cell_rect(999))
    qtbot.keyClick(grid, Qt.Key.Key_Escape)
    assert grid.get_selected_ids() == []


def test_selection_and_scroll_position_follow_photos_into_new_list(grid):
    grid.select_index(500)
    grid.select_index(507, extend=True)
    expected_top = grid.get_cell_rect(507).top()
    grid.set_photos([*range(2001, 2038), *grid.photo_ids], keep_position=True)
    assert grid.get_selected_ids() == list(range(501, 509))
    assert grid.get_cell_rect(grid.photo_ids.index(508)).top() == expected_top


def test_million_photos_load_only_visible_tiles(grid, qtbot):
    grid.set_photos(list(range(1, 1_000_001)))
    qtbot.keyClick(grid, Qt.Key.Key_End)
    qtbot.keyClick(grid, Qt.Key.Key_A, CONTROL)
    qtbot.waitUntil(lambda: grid.thumbnail_cache.get_tile(1_000_000) is not None)
    assert len(grid.selection) == 1_000_000
    assert grid.get_visible_range().stop == 1_000_000
    assert grid.thumbnail_cache.get_tile(500_000) is None


def test_photo_without_thumbnail_is_decoded_from_original(
    open_session, library, sample_photos, show_widget, qtbot
):
    library.scan_roots([library.roots.add_root(sample_photos)], JobControl())
    grid = show_widget(PhotoGrid(open_session(library)))
    cat_id = library.photos.get_id_by_path(sample_photos / "cat.jpg")
    grid.set_photos([cat_id])

    def assert_cell_shows_brown_fur():
        color = grid.viewport().grab().toImage().pixelColor(grid.get_cell_rect(0).center())
        assert color.red() > color.blue() + 30

    qtbot.waitUntil(assert_cell_shows_brown_fur, timeout=30_000)
    assert library.photos.get_photos([cat_id])[cat_id].thumbnail_path is None
