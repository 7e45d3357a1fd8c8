"""The arithmetic that divides a viewport into rows and columns of cells."""

import math
from typing import NamedTuple

from PySide6.QtCore import QSize

from tagger_app.ui.grid.painter import CELL_HEIGHT_RATIO, CELL_MARGIN

FIT_ALL = 0  # a preferred cell width that asks for the largest cells at which every photo is visible
MIN_CELL_SIDE = 24
MAX_FITTED_COLUMN_COUNT = 40


class GridLayout(NamedTuple):
    """The shape of a grid. `cell_size` is in logical pixels, and includes the caption."""

    row_count: int
    column_count: int
    cell_size: QSize


def compute_layout(
    viewport_size: QSize, photo_count: int, preferred_cell_width: int, caption_height: int
) -> GridLayout:
    """Return the layout that fills the viewport's width with cells closest to `preferred_cell_width`.

    If that is `FIT_ALL`, the rows also fit the viewport's height.
    """
    available_size = viewport_size - QSize(2 * CELL_MARGIN, 0)
    if preferred_cell_width == FIT_ALL:
        column_count = _choose_column_count_to_fit(available_size, photo_count)
    else:
        column_count = max(1, round(available_size.width() / preferred_cell_width))
    row_count = math.ceil(photo_count / column_count)
    cell_width = max(MIN_CELL_SIDE, available_size.width() // column_count)
    if preferred_cell_width == FIT_ALL:
        height_per_row = available_size.height() // max(row_count, 1)
        cell_height = max(MIN_CELL_SIDE + caption_height, min(cell_width, height_per_row))
    else:
        cell_height = int(cell_width * CELL_HEIGHT_RATIO) + caption_height
    return GridLayout(row_count, column_count, QSize(cell_width, cell_height))


def _choose_column_count_to_fit(available_size: QSize, photo_count: int) -> int:
    """Return the column count that gives the largest cells with `photo_count` of them in `available_size`."""

    def compute_cell_width(column_count: int) -> float:
        row_count = math.ceil(photo_count / column_count)
        width_limited_by_height = available_size.height() / row_count / CELL_HEIGHT_RATIO
        return min(available_size.width() / column_count, width_limited_by_height)

    column_counts = range(1, min(photo_count, MAX_FITTED_COLUMN_COUNT) + 1)
    return max(column_counts, key=compute_cell_width, default=1)
