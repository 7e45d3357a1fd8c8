"""A read-only photo grid, for pages that display example photos."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QSizePolicy

from tagger_app.ui.grid.view import PhotoGrid
from tagger_app.ui.session import Session


def create_gallery(session: Session, accessible_name: str, cell_width: int = 0) -> PhotoGrid:
    """Create a photo grid without selection or captions.

    `cell_width` is in pixels. If it is 0, the cells are sized so that all photos fit without scrolling.
    """
    grid = PhotoGrid(session, is_selectable=False, has_captions=False)
    grid.setAccessibleName(accessible_name)
    grid.set_cell_width(cell_width)
    if not cell_width:
        grid.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        grid.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        grid.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
    return grid
