"""The main window as a whole: its minimum size, accessibility and handling of background errors."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QApplication,
    QComboBox,
    QLabel,
    QLineEdit,
    QSlider,
)

from tagger_app.errors import CatalogDamagedError, TaggerError
from tagger_app.jobs.scheduler import Activity
from tagger_app.ui.dialogs.help import ShortcutsDialog


def test_minimum_size_fits_small_screen(driver):
    driver.select_photo("cat")
    assert driver.window.minimumSizeHint().width() <= 1100
    assert driver.window.minimumSizeHint().height() <= 600


def test_visible_controls_have_accessible_names_and_labels_are_plain_text(driver):
    driver.select_photo("cat")
    for control_class in (QAbstractButton, QAbstractItemView, QLineEdit, QComboBox, QSlider):
        for control in driver.window.findChildren(control_class):
            is_part_of_line_edit = isinstance(control.parent(), QLineEdit)
            if control.isVisible() and not is_part_of_line_edit:
                is_labeled_button = control_class is QAbstractButton and control.text()
                assert control.accessibleName() or is_labeled_button, control
    labels = [label for label in driver.window.findChildren(QLabel) if label.text()]
    assert {label.textFormat() for label in labels} == {Qt.TextFormat.PlainText}


def test_shortcuts_dialog_lists_menu_shortcuts(driver):
    driver.select_photo("cat")
    driver.press_keys("F1")
    dialog = driver.wait_for_dialog(ShortcutsDialog)
    assert {"Ctrl+R", "Retrain"} <= {label.text() for label in dialog.findChildren(QLabel)}


def test_restore_prompt_depends_on_error_type_not_message(driver):
    damage_error = CatalogDamagedError(driver.library.directory)
    activity_changed = driver.window.session.activity_changed

    activity_changed.emit(Activity(error=TaggerError(str(damage_error))))
    assert QApplication.activeModalWidget() is None

    activity_changed.emit(Activity(error=damage_error))
    assert "Restore its latest backup?" in driver.answer_message_box("Cancel")


def test_menu_shortcuts_toggle_full_screen_and_quit(driver):
    driver.press_keys("F11")
    assert driver.window.isFullScreen()
    driver.press_keys("Ctrl+Q")
    assert driver.window.session.is_closed
