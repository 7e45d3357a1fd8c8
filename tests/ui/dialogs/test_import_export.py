"""XMP export, and CSV export and import, from the File menu."""

import pytest
from PySide6.QtCore import QPoint
from PySide6.QtWidgets import QInputDialog

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.files.annotation_csv import CODE_PAGE_NAMES
from tagger_app.files.metadata import exiftool
from tagger_app.ui.dialogs.import_export import XmpExportDialog
from tests.support.library_helpers import scan_and_ingest


@pytest.fixture
def driver(open_window, library, photo_directory):
    """The window on a writable copy of the sample photos, with "=Rex" confirmed on "cat" and "grass"."""
    scan_and_ingest(library, photo_directory)
    library.settings.update(is_paused=True)  # otherwise the real model would tag the photos
    driver = open_window(library)
    library.annotations.annotate_photos(
        [driver.get_photo_id("cat"), driver.get_photo_id("grass")], add=["=Rex"]
    )
    return driver


def open_export_dialog(driver):
    """Open the XMP export dialog, and return it when it is loaded and active."""
    driver.press_keys("Ctrl+S")
    dialog = driver.wait_for_dialog(XmpExportDialog)
    driver.wait_until(lambda: dialog.description_label.text() and dialog.isActiveWindow())
    return dialog


def test_sidecar_export_preserves_originals_and_lists_failures(driver, photo_directory):
    original_bytes = (photo_directory / "cat.jpg").read_bytes()
    (photo_directory / "grass.jpg.xmp").write_text("<broken")
    dialog = open_export_dialog(driver)
    assert not dialog.embed_checkbox.isChecked()

    driver.press_keys("Return")
    driver.wait_until(lambda: dialog.status_label.text().startswith("Wrote 1 sidecar."))
    assert "=Rex" in (photo_directory / "cat.jpg.xmp").read_text("utf-8")
    assert (photo_directory / "cat.jpg").read_bytes() == original_bytes
    assert "grass.jpg.xmp" in dialog.failure_list.toPlainText()


@pytest.mark.skipif(not exiftool.find_exiftool(), reason="needs ExifTool")
def test_embedding_keywords_requires_confirmation_and_modifies_only_selection(driver, photo_directory):
    driver.select_photo("cat")
    dialog = open_export_dialog(driver)
    dialog.scope_combo.setFocus()
    driver.press_keys("Down")
    driver.click_widget(dialog.embed_checkbox, QPoint(8, dialog.embed_checkbox.height() // 2))
    driver.click_widget(dialog.write_button)
    message_box = driver.wait_for_dialog()
    assert "1 selected photo" in message_box.text()
    assert b"=Rex" not in (photo_directory / "cat.jpg").read_bytes()

    driver.click_widget(
        next(button for button in message_box.buttons() if button.text() == "Change the files")
    )
    driver.wait_for_value(dialog.close_button.text, "Close")
    assert "Embedded keywords in 1 file" in dialog.status_label.text(), dialog.failure_list.toPlainText()
    assert b"=Rex" in (photo_directory / "cat.jpg").read_bytes()
    assert b"=Rex" not in (photo_directory / "grass.jpg").read_bytes()


def test_csv_round_trip_restores_annotations_and_invalid_row_is_reported(driver, tmp_path):
    file_menu, csv_path = driver.window.menus.file_menu, tmp_path / "mine.csv"
    driver.click_menu_item(file_menu, "Export verdicts to CSV…")
    driver.choose_path(tmp_path / "mine")  # the dialog appends the suffix
    driver.wait_until(lambda: "Wrote 2 verdicts to mine.csv" in driver.window.toast.text())

    driver.library.annotations.clear_annotations([driver.get_photo_id("cat")], driver.get_tag_id("=Rex"))
    driver.click_menu_item(file_menu, "Import verdicts from CSV…")
    driver.choose_path(csv_path)
    assert driver.answer_message_box("OK").startswith("Imported 2 verdicts")
    assert driver.get_stored_state("cat", "=Rex") is TagState.CONFIRMED

    csv_path.write_text("path,tag,verdict\ncat.jpg,dog,perhaps\n")
    driver.click_menu_item(file_menu, "Import verdicts from CSV…")
    driver.choose_path(csv_path)
    assert "line 2" in driver.answer_message_box("OK").lower()
    driver.window.session.errors.clear()


def test_csv_import_asks_for_code_page_of_file_that_is_not_utf8(driver, photo_directory):
    csv_path = photo_directory / "verdicts.csv"
    csv_path.write_text("path,tag,verdict\ncat.jpg,Мурка,yes\n", "cp1251")
    driver.click_menu_item(driver.window.menus.file_menu, "Import verdicts from CSV…")
    driver.choose_path(csv_path)
    dialog = driver.wait_for_dialog(QInputDialog)
    dialog.setTextValue(CODE_PAGE_NAMES["cp1251"])
    dialog.accept()
    assert driver.answer_message_box("OK").startswith("Imported 1 verdict")
    assert driver.get_stored_state("cat", "Мурка") is TagState.CONFIRMED
