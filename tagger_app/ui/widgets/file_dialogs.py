"""File dialogs that return immediately and pass the chosen path to a callback.

The callback is not called if the user cancels.
"""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QWidget

type PathCallback = Callable[[Path], object]


def choose_directory(parent: QWidget, title: str, on_chosen: PathCallback) -> None:
    """Let the user choose an existing directory."""
    _open_file_dialog(parent, title, on_chosen, QFileDialog.FileMode.Directory)


def choose_existing_file(parent: QWidget, title: str, on_chosen: PathCallback, name_filter: str = "") -> None:
    """Let the user choose an existing file. `name_filter` has Qt's syntax: "CSV files (*.csv)"."""
    _open_file_dialog(parent, title, on_chosen, QFileDialog.FileMode.ExistingFile, name_filter)


def choose_output_file(parent: QWidget, title: str, on_chosen: PathCallback, default_name: str) -> None:
    """Let the user name a file to write, with the suffix of `default_name`. Overwriting is confirmed."""
    name_filter = f"*{Path(default_name).suffix}"
    _open_file_dialog(parent, title, on_chosen, QFileDialog.FileMode.AnyFile, name_filter, default_name)


def _open_file_dialog(
    parent: QWidget,
    title: str,
    on_chosen: PathCallback,
    file_mode: QFileDialog.FileMode,
    name_filter: str = "",
    default_name: str = "",
) -> None:
    """Open a file dialog in the last visited directory. A `default_name` makes it a save dialog."""
    dialog = QFileDialog(parent, title, filter=name_filter, fileMode=file_mode)
    if default_name:
        dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
        dialog.setDefaultSuffix(Path(default_name).suffix)
        dialog.selectFile(default_name)
    dialog.setOption(QFileDialog.Option.ShowDirsOnly, file_mode == QFileDialog.FileMode.Directory)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.fileSelected.connect(lambda path: on_chosen(Path(path)))
    dialog.open()
