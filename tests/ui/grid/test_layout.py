"""The division of a viewport into grid cells."""

import pytest
from PySide6.QtCore import QSize

from tagger_app.ui.grid.layout import FIT_ALL, GridLayout, compute_layout

VIEWPORT_SIZE = QSize(806, 600)  # 800 pixels remain between the margins


def test_columns_fill_width_with_cells_closest_to_preferred_width():
    layout = compute_layout(VIEWPORT_SIZE, photo_count=10, preferred_cell_width=180, caption_height=20)
    assert layout == GridLayout(row_count=3, column_count=4, cell_size=QSize(200, 180))


@pytest.mark.parametrize("photo_count", [0, 1, 7, 48])
def test_fit_all_keeps_every_cell_inside_viewport(photo_count):
    layout = compute_layout(VIEWPORT_SIZE, photo_count, FIT_ALL, caption_height=0)
    assert layout.row_count * layout.column_count >= photo_count
    assert layout.column_count * layout.cell_size.width() <= VIEWPORT_SIZE.width()
    assert layout.row_count * layout.cell_size.height() <= VIEWPORT_SIZE.height()
