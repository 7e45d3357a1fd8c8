"""The keys and values of window.ini, which must stay compatible with release 0.1.0."""

import configparser
import re
import shutil
from pathlib import Path
from string import Template

import pytest
from PySide6.QtCore import QPoint

from tagger_app import model_cache
from tagger_app.catalog.photos.store import Sort
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.library import Library
from tagger_app.ui import desktop, operations, theme
from tagger_app.ui.browser.sidebar_nodes import NodeKey, NodeKind, SidebarSection
from tagger_app.ui.dialogs.settings import SettingsDialog
from tests.support.library_helpers import resolve_tag_id, scan_and_ingest

# Written by release 0.1.0, with placeholders for the values that depend on the test's catalog.
RELEASED_INI_PATH = Path(__file__).with_name("released_window.ini")
PROGRAM = "gimp"


@pytest.fixture
def root_directory(sample_photos, tmp_path):
    """A directory whose subdirectory `2024` contains the photos "cat" and "astronaut"."""
    directory = tmp_path.resolve() / "photos"
    (directory / "2024").mkdir(parents=True)
    for filename in ("cat.jpg", "astronaut.jpg"):
        shutil.copy(sample_photos / filename, directory / "2024")
    return directory


@pytest.fixture
def download_calls(library, monkeypatch):
    """Makes the base model missing, and records attempts to download it instead of downloading."""
    calls = []
    monkeypatch.setattr(model_cache, "find_model_directory", lambda: None)
    monkeypatch.setattr(library, "download_model", calls.append)
    monkeypatch.setattr(library.scheduler, "start", lambda: None)
    return calls


@pytest.fixture
def released_ini(library, root_directory, download_calls):
    """The released window.ini for `library`, to which it adds `root_directory` with both photos as cats."""
    scan_and_ingest(library, root_directory)
    library.annotations.annotate_photos(library.photos.list_ids(), add=["cat"])
    return Template(RELEASED_INI_PATH.read_text(encoding="utf-8")).substitute(
        animal_tag_id=resolve_tag_id(library, "animal"),
        quoted_root_path=repr(str(root_directory)).replace("\\", "\\\\"),
        program=PROGRAM,
    )


def parse_ini(text):
    """Return the raw entries of a window.ini, without the details that vary between runs.

    `opened` becomes a set of its lines, and Qt's screen-dependent binary values become their type name.
    """
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    entries = dict(parser["General"])
    entries["opened"] = set(re.split(r"\\n(?=Key\()", entries["opened"].strip('"')))
    for key in ("geometry", "splitter"):
        entries[key] = entries[key].partition("(")[0]
    return entries


def wait_for_sidebar(driver):
    """Wait until the sidebar has loaded its directories and tags."""
    sidebar = driver.window.sidebar
    driver.wait_until(lambda: sidebar.get_section_nodes(SidebarSection.DIRECTORIES))
    driver.wait_until(lambda: sidebar.get_section_nodes(SidebarSection.TAGS))


def get_first_item(sidebar, section):
    """Return the first row under the heading of `section`, without expanding anything."""
    return sidebar.topLevelItem(list(SidebarSection).index(section)).child(0)


def test_released_preferences_take_effect_and_survive_closing(
    open_window, library, released_ini, download_calls
):
    ini_path = library.directory / "window.ini"
    ini_path.write_text(released_ini, encoding="utf-8")
    driver = open_window(library)
    window = driver.window
    wait_for_sidebar(driver)
    driver.wait_until(window.download_banner.download_button.isVisible)

    assert get_first_item(window.sidebar, SidebarSection.DIRECTORIES).isExpanded()
    assert get_first_item(window.sidebar, SidebarSection.TAGS).isExpanded()
    assert window.browser.photo_filter.sort is Sort.NAME
    assert driver.get_photo_names() == ["astronaut", "cat"]
    assert window.browser.cell_width_slider.value() == 260
    assert theme.get_colors() is theme.DARK_COLORS
    assert window.sidebar.isHidden()
    assert window.details_panel.isHidden()
    assert window.operations.get_last_program() == PROGRAM
    assert download_calls == []

    window.close()
    assert parse_ini(ini_path.read_text(encoding="utf-8")) == parse_ini(released_ini)


def test_preferences_are_written_in_released_format(
    open_window, library, root_directory, released_ini, download_calls, monkeypatch
):
    monkeypatch.setattr(desktop, "open_with_program", lambda program, path: None)
    monkeypatch.setattr(
        operations, "choose_existing_file", lambda parent, title, on_chosen: on_chosen(Path(PROGRAM))
    )
    driver = open_window(library)
    window, sidebar = driver.window, driver.window.sidebar
    wait_for_sidebar(driver)
    driver.wait_until(lambda: download_calls)
    assert not get_first_item(sidebar, SidebarSection.DIRECTORIES).isExpanded()
    assert not get_first_item(sidebar, SidebarSection.TAGS).isExpanded()

    get_first_item(sidebar, SidebarSection.DIRECTORIES).setExpanded(True)
    animal_item = get_first_item(sidebar, SidebarSection.TAGS)
    animal_item.setExpanded(True)
    animal_item.parent().setExpanded(False)
    animal_item.parent().setExpanded(True)
    window.browser.set_sort(Sort.NAME)
    window.browser.cell_width_slider.setValue(260)
    window.operations.open_with_chosen_program(root_directory)
    window.download_banner.cancel_button.click()
    driver.press_keys("F7", "F8", "Ctrl+,")
    dialog = driver.wait_for_dialog(SettingsDialog)
    driver.qtbot.keyClicks(dialog.theme_combo, "D")
    dialog.accept()
    window.close()

    written_ini = (library.directory / "window.ini").read_text(encoding="utf-8")
    assert parse_ini(written_ini) == parse_ini(released_ini)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (NodeKey(NodeKind.SECTION, SidebarSection.VIEWS), "Key(kind='section', value='Library')"),
        (NodeKey(NodeKind.SECTION, SidebarSection.DIRECTORIES), "Key(kind='section', value='Folders')"),
        (NodeKey(NodeKind.VIEW, PhotoView.UNTAGGED), "Key(kind='view', value=<View.UNTAGGED: 'untagged'>)"),
        (NodeKey(NodeKind.SAVED_SEARCH, "it's"), """Key(kind='search', value="it's")"""),
        (NodeKey(NodeKind.DIRECTORY, "/a/caf\udce9 é"), r"Key(kind='folder', value='/a/caf\udce9 é')"),
        (NodeKey(NodeKind.TAG, 24), "Key(kind='tag', value=24)"),
    ],
)
def test_node_key_is_stored_in_released_format(key, expected):
    assert key.to_stored_string() == expected


def test_settings_and_layout_are_restored_in_next_window(driver, open_window):
    driver.press_keys("Ctrl+=")
    driver.window.browser.set_sort(Sort.NAME)
    driver.window.workspace.setSizes([300, 600, 378])
    driver.press_keys("Ctrl+,")
    dialog = driver.wait_for_dialog(SettingsDialog)
    driver.qtbot.keyClicks(dialog.theme_combo, "D")
    driver.click_widget(dialog.checkboxes_by_setting["use_full_precision"], QPoint(8, 8))
    assert driver.window.palette().window().color() == theme.DARK_COLORS.window
    dialog.accept()
    driver.window.close()
    theme.apply_theme("light")

    reopened_library = Library(driver.library.directory)
    assert reopened_library.settings.load().use_full_precision
    # The directory has no model, so none runs.
    reopened_library.settings.update(model_directory=str(reopened_library.directory))
    next_driver = open_window(reopened_library)
    assert next_driver.get_photo_names()[0] == "astronaut"
    assert next_driver.window.browser.cell_width_slider.value() == 220
    assert next_driver.window.sidebar.width() == driver.window.sidebar.width() > 280
    assert theme.get_colors() is theme.DARK_COLORS
