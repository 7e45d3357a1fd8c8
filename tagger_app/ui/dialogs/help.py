"""The keyboard shortcuts dialog and the About box."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QDialog, QGridLayout, QMainWindow, QMenu, QWidget

from tagger_app import paths
from tagger_app.ui.icons import load_app_icon
from tagger_app.ui.widgets.factories import create_button, create_label
from tagger_app.ui.widgets.layouts import create_column, create_row
from tagger_app.ui.widgets.message_boxes import show_message

type DescriptionsByKey = dict[str, str]

COLUMN_COUNT = 3
# The platform's text for the modifier: "Ctrl+", or "⌘" on macOS.
CONTROL_PREFIX = QKeySequence("Ctrl+1").toString(QKeySequence.SequenceFormat.NativeText).removesuffix("1")
# The keys that widgets handle themselves. The shortcuts of menu items are read from the menus.
WIDGET_KEYS_BY_GROUP: dict[str, DescriptionsByKey] = {
    "Grid": {
        "Arrows, Home, End": "Move",
        "Shift+arrows": "Extend the selection",
        f"{CONTROL_PREFIX}click": "Add to the selection",
        "Space, Enter": "View at full size",
    },
    "Tags": {
        "1 … 9": "Reject an applied tag, or add another",
        f"{CONTROL_PREFIX}1 … 9": "Confirm that tag",
        "T": "Add a tag",
        "R": "Looks right, and on to the next",
        "Tab": "Go to the list of tags, then:",
        "Y, N": "Confirm, reject",
        "Backspace": "Leave it to the model again",
    },
    "Viewer": {
        "Left, Right": "Previous, next photo",
        "Z, double click": "Fit, or actual pixels",
        "+, -, wheel": "Zoom",
        "Esc": "Back to the grid",
    },
    "Review by tag": {
        "Click, Space": "Change an answer (Shift: a run)",
        "Delete": "Not sure",
        "Y, N": "All yes, all no",
        "Z": "Enlarge",
        "Enter, S": "Save, or skip, the sheet",
        f"T, {CONTROL_PREFIX}Right": "Another tag, the next tag",
    },
    "Review by photo": {
        "1 … 9, T, Z": "Switch a tag, add one, zoom",
        "Enter": "Looks right, and on to the next",
        "Left, Right": "Go back, skip",
    },
    "Manage tags": {f"{CONTROL_PREFIX}N, F2, Delete": "New, rename, delete"},
}


class ShortcutsDialog(QDialog):
    """A table of the widgets' keys and of the shortcuts in the menus of `window`."""

    def __init__(self, window: QMainWindow) -> None:
        super().__init__(window)
        self.setWindowTitle("Keyboard shortcuts")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        keys_by_group = dict(WIDGET_KEYS_BY_GROUP)
        for menu_action in window.menuBar().actions():
            menu = menu_action.menu()
            if isinstance(menu, QMenu):
                keys_by_group[menu_action.iconText()] = _list_menu_shortcuts(menu)

        grids = [QGridLayout() for _ in range(COLUMN_COUNT)]
        for group_name, descriptions_by_key in keys_by_group.items():
            if descriptions_by_key:
                shortest_grid = min(grids, key=QGridLayout.rowCount)
                _append_group(shortest_grid, group_name, descriptions_by_key)
        columns = [create_column(grid, None) for grid in grids]
        close_button = create_button("Close", self.accept, "primary")
        self.setLayout(
            create_column(create_row(*columns, spacing=32), create_row(None, close_button), margin=20)
        )


def show_about_box(parent: QWidget, catalog_directory: Path) -> None:
    """Show the program's version and the paths of the catalog and the log."""
    from importlib.metadata import version  # imported here to keep the launch fast

    text = (
        f"Tagger {version('tagger')}\n\nTags your photos on this computer, and learns from you.\n\n"
        f"Catalog: {catalog_directory}\nLog: {paths.get_log_path()}"
    )
    show_message(parent, text).setIconPixmap(load_app_icon().pixmap(64, 64))


def _list_menu_shortcuts(menu: QMenu) -> DescriptionsByKey:
    """Return the text of each item of `menu` that has a shortcut, by that shortcut.

    A trailing ellipsis is removed, and so is a variable part after a colon, as in "Undo: Add dog".
    """
    descriptions_by_key = {}
    for action in menu.actions():
        if not action.shortcut().isEmpty():
            key = action.shortcut().toString(QKeySequence.SequenceFormat.NativeText)
            descriptions_by_key[key] = action.iconText().partition(":")[0].rstrip("…")
    return descriptions_by_key


def _append_group(grid: QGridLayout, group_name: str, descriptions_by_key: DescriptionsByKey) -> None:
    """Append a heading to `grid`, and below it one row for each key."""
    grid.setHorizontalSpacing(14)
    grid.setVerticalSpacing(5)
    heading_label = create_label(group_name, "heading")
    heading_label.setContentsMargins(0, 12 if grid.count() else 0, 0, 0)
    grid.addWidget(heading_label, grid.rowCount(), 0, 1, 2)
    for row_index, (key, description) in enumerate(descriptions_by_key.items(), start=grid.rowCount()):
        grid.addWidget(create_label(key, "section"), row_index, 0)
        grid.addWidget(create_label(description), row_index, 1)
