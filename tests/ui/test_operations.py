"""Adding and removing root directories, forgetting missing photos, and opening files in other programs."""

import shutil
import sys
from pathlib import Path

from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication, QInputDialog

from tagger_app.catalog.search.filters import PhotoView
from tagger_app.files.scanner import ScannedFile
from tagger_app.ui import desktop
from tagger_app.ui.browser.sidebar_nodes import NodeKind, build_directory_nodes
from tests.support.library_helpers import scan_and_ingest


def drop_directory(window, directory):
    """Drag `directory` onto `window`, offering a move or a copy. Return the action that it accepts."""
    mime_data = QMimeData()
    mime_data.setUrls([QUrl.fromLocalFile(directory)])
    offered_actions = Qt.DropAction.MoveAction | Qt.DropAction.CopyAction
    for event_class in (QDragEnterEvent, QDropEvent):
        event = event_class(
            QPointF(500, 300),
            offered_actions,
            mime_data,
            Qt.MouseButton.LeftButton,
            Qt.KeyboardModifier.NoModifier,
        )
        QApplication.sendEvent(window, event)
    return event.dropAction()


def test_dropped_directory_is_added_and_unreadable_file_shows_its_error(driver, tmp_path):
    directory = tmp_path.resolve() / "more"
    directory.mkdir()
    empty_file = directory / "empty.jpg"
    empty_file.touch()
    driver.library._context.has_base_model = lambda: False  # the file is read, and no model is loaded

    assert drop_directory(driver.window, directory) == Qt.DropAction.CopyAction

    driver.click_sidebar_node(NodeKind.VIEW, PhotoView.UNREADABLE)
    driver.wait_until(lambda: len(driver.grid.photo_ids) == 1)
    driver.select_photo(driver.get_photo_names()[0])
    note_label = driver.window.details_panel.note_label
    driver.wait_for_value(note_label.text, f"Cannot be read: the file is empty\n{empty_file}")
    driver.wait_until(lambda: "the file is empty" in driver.grid.describe_cell(0))


def test_removing_root_needs_confirmation_that_states_impact(driver, sample_photos):
    driver.library.annotations.annotate_photos([driver.get_photo_id("cat")], add=["cat"], remove=["dog"])
    driver.click_sidebar_node(NodeKind.DIRECTORY, str(sample_photos))
    for button_text in ("Cancel", "Remove"):
        assert len(driver.library.photos.list_ids()) == 8
        driver.press_keys("Alt+F", "R", "Return")  # File > Remove folder > the first root
        prompt = driver.answer_message_box(button_text)
        assert "takes out 8 photos" in prompt
        assert "keeps 2 tags that you confirmed or rejected" in prompt
    driver.wait_until(driver.window.browser.empty_state.add_button.isVisible)
    assert driver.library.roots.list_roots() == []
    assert len(list(sample_photos.iterdir())) == 8


def test_missing_photos_are_removed_only_on_request(open_window, library, photo_directory):
    library.settings.update(model_directory=str(library.directory))  # it has no model, so none runs
    scan_and_ingest(library, photo_directory)
    cat_id = library.photos.get_id_by_path(photo_directory / "cat.jpg")
    library.annotations.annotate_photos([cat_id], add=["cat"])
    thumbnail_path = library.photos.get_photos([cat_id])[cat_id].thumbnail_path
    (photo_directory / "cat.jpg").unlink()
    driver = open_window(library)
    driver.click_sidebar_node(NodeKind.VIEW, PhotoView.MISSING)
    driver.wait_until(lambda: driver.grid.photo_ids == [cat_id])

    driver.press_keys("Alt+F", "M")  # File > Forget missing photos
    assert "forget 1 photo and 1 tag" in driver.answer_message_box("Forget")

    driver.wait_until(lambda: driver.grid.photo_ids == [])
    assert len(library.photos.list_ids()) == 7
    assert library.photos.get_photos([cat_id]) == {}
    assert not thumbnail_path.exists()


def test_disconnected_drive_is_forgotten_on_request(open_window, library, photo_directory):
    library.settings.update(model_directory=str(library.directory))  # it has no model, so none runs
    scan_and_ingest(library, photo_directory)
    shutil.rmtree(photo_directory)
    scan_and_ingest(library)
    driver = open_window(library)

    driver.press_keys("Alt+F", "D")  # File > Forget a drive
    driver.wait_until(lambda: driver.window.findChild(QInputDialog))
    driver.window.findChild(QInputDialog).accept()
    prompt = driver.answer_message_box("Forget")

    assert f"{photo_directory}?" in prompt
    assert "forget 8 photos" in prompt
    driver.wait_until(lambda: library.photos.list_ids(include_missing=True) == [])


def test_sidebar_tree_can_be_deeper_than_the_recursion_limit(library):
    root = library.roots.add_root(library.directory)
    paths = [str(Path(root.path, *"d" * depth, "a.jpg")) for depth in (0, 1, sys.getrecursionlimit())]
    library._catalog.file_records.save_files(root.id, None, [ScannedFile(path, 1, 1, "") for path in paths])
    (root_node,) = build_directory_nodes(library)
    assert (root_node.photo_count, root_node.children[0].photo_count) == (3, 2)


def test_reveal_falls_back_to_directory_and_open_with_asks_for_program(driver, sample_photos, monkeypatch):
    opened_paths, started_commands = [], []
    monkeypatch.setattr(desktop, "reveal_file", lambda path: False)
    monkeypatch.setattr(desktop, "open_file", opened_paths.append)
    monkeypatch.setattr(desktop, "open_with_program", lambda *command: started_commands.append(command))
    driver.select_photo("cat")

    driver.press_keys("Ctrl+Shift+O")
    driver.wait_until(lambda: opened_paths == [sample_photos])

    driver.press_keys("Ctrl+E")
    driver.choose_path(shutil.which(sys.executable))
    operations = driver.window.operations
    driver.wait_until(
        lambda: started_commands == [(operations.get_last_program(), sample_photos / "cat.jpg")]
    )
    assert opened_paths == [sample_photos]
