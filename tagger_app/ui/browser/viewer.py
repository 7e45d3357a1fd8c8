"""The single-photo viewer, with zoom and camera metadata."""

from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QBoxLayout, QFrame

from tagger_app.ui.grid.view import PhotoGrid
from tagger_app.ui.photo_text import describe_unavailability, format_photo_details
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import ElidedLabel, create_action, create_tool_button, format_tooltip
from tagger_app.ui.widgets.image_view import ImageView
from tagger_app.ui.widgets.layouts import create_column, create_row

ZOOM_FACTOR = 1.5  # per key press or button click


class Viewer(QFrame):
    """Shows the photo under `grid`'s cursor. Its previous and next actions move that cursor."""

    closed = Signal()

    def __init__(self, session: Session, grid: PhotoGrid) -> None:
        super().__init__()
        self.setObjectName("canvas")
        self.setAccessibleName("Viewer")
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self._grid = grid
        self.image_view = ImageView(session, is_zoomable=True)
        self.position_label = ElidedLabel("dim")
        self.details_label = ElidedLabel("dim")
        self.details_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._toggle_zoom_action = create_action(
            self, "Fit, or actual pixels", self.image_view.toggle_zoom, "Z"
        )
        toolbar = self._create_toolbar()
        self.setLayout(create_column(toolbar, self.image_view, self.details_label, margin=8, spacing=6))
        self._update_zoom_text()
        self.image_view.loaded.connect(self._update_details)
        self.image_view.zoom_changed.connect(self._update_zoom_text)
        grid.selection_changed.connect(self._show_current_photo)

    def showEvent(self, _event: object) -> None:
        self._show_current_photo()

    def _create_toolbar(self) -> QBoxLayout:
        """Create the navigation and zoom buttons. Their shortcuts work only while the viewer has focus."""
        add_action = partial(create_action, self)
        zoom_by = self.image_view.zoom_by
        back_action = add_action(
            "Back to the grid", self.closed.emit, "Esc", "Space", "Return", "Enter", icon_name="grid"
        )
        previous_action = add_action(
            "Previous photo", partial(self._move_cursor, -1), "Left", "Up", "PgUp", icon_name="left"
        )
        next_action = add_action(
            "Next photo", partial(self._move_cursor, 1), "Right", "Down", "PgDown", icon_name="right"
        )
        zoom_out_action = add_action("Zoom out", partial(zoom_by, 1 / ZOOM_FACTOR), "-", icon_name="minus")
        zoom_in_action = add_action("Zoom in", partial(zoom_by, ZOOM_FACTOR), "+", "=", icon_name="plus")
        for action in self.actions():
            action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)
        toggle_zoom_button = create_tool_button(self._toggle_zoom_action)
        toggle_zoom_button.setMinimumWidth(56)
        return create_row(
            create_tool_button(back_action, has_text=True),
            None,
            create_tool_button(previous_action),
            self.position_label,
            create_tool_button(next_action),
            None,
            create_tool_button(zoom_out_action),
            toggle_zoom_button,
            create_tool_button(zoom_in_action),
            spacing=2,
        )

    def _show_current_photo(self) -> None:
        """Show the photo under the grid's cursor and prefetch the next one. Close if there is no cursor."""
        if not self.isVisible():
            return
        photo_ids, index = self._grid.photo_ids, self._grid.selection.current_index
        if index < 0:
            self.closed.emit()
            return
        next_id = photo_ids[index + 1] if index + 1 < len(photo_ids) else None
        self.image_view.show_photo(photo_ids[index], next_id)
        self.position_label.setText(f"{index + 1:,} of {len(photo_ids):,}")

    def _move_cursor(self, offset: int) -> None:
        self._grid.select_index(self._grid.selection.current_index + offset)

    def _update_zoom_text(self) -> None:
        zoom = self.image_view.zoom
        self._toggle_zoom_action.setIconText(f"{zoom:.0%}" if zoom else "Fit")

    def _update_details(self) -> None:
        """Show the photo's error, date, size, rating, camera and EXIF values in one line below it."""
        photo = self.image_view.photo
        if not photo:
            return
        exif = photo.exif or {}
        exif_texts = [f"ISO {value}" if name == "ISO" else value for name, value in exif.items()]
        error_message = describe_unavailability(photo) or self.image_view.error_message
        details = (error_message, *format_photo_details(photo), photo.camera, *exif_texts)
        self.details_label.setText("  ·  ".join(text for text in details if text))
        exif_lines = (f"{name}: {value}" for name, value in exif.items())
        self.details_label.setToolTip(format_tooltip("\n".join(exif_lines)))
