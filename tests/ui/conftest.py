"""Fixtures that open sessions, widgets and the main window on test libraries."""

from pathlib import Path

import pytest
from PySide6.QtCore import QPoint, Qt

from tagger_app.jobs.progress import JobControl
from tagger_app.ui import theme
from tagger_app.ui.main_window import MainWindow
from tagger_app.ui.session import Session
from tests.support.library_helpers import resolve_tag_id, scan_and_ingest
from tests.support.scripted_model import ScriptedModel
from tests.support.window_driver import WindowDriver

# Tag name -> photo name -> the margin that the `driver` fixture's model predicts. Positive is suggested.
SCRIPTED_MARGINS = {
    "animal": {"cat": 0.4, "grass": 0.2},
    "cat": {"cat": 0.3, "grass": 0.1},
    "dog": {"cat": -0.1},
    "person": {"cat": 0.05, "astronaut": 0.4},
}


@pytest.fixture
def open_session(qtbot):
    """A function that wraps a library in a `Session`, without starting its scheduler.

    Error messages collect in `session.errors`, and fail the test unless it removes them.
    """
    theme.apply_theme("light")
    sessions = []

    def create_session(library):
        session = Session(library)
        session.errors = []
        session.error_occurred.connect(lambda error: session.errors.append(str(error)))
        sessions.append(session)
        return session

    yield create_session
    for session in sessions:
        session.close()
    unexpected_errors = [error for session in sessions for error in session.errors]
    assert not unexpected_errors, "remove expected errors from `session.errors`"


@pytest.fixture
def ingested_library(library, sample_photos):
    """A library of the sample photos, with thumbnails but without predictions."""
    scan_and_ingest(library, sample_photos)
    return library


@pytest.fixture
def session(open_session, ingested_library):
    return open_session(ingested_library)


@pytest.fixture
def tagged_session(open_session, tagged_library):
    return open_session(tagged_library)


@pytest.fixture
def show_widget(qtbot):
    """A function that shows a widget as the active window, so that shortcuts reach it, and returns it."""

    def show_and_activate(widget, width=1280, height=720):
        qtbot.addWidget(widget)
        widget.resize(width, height)
        with qtbot.waitActive(widget):
            widget.show()
            widget.activateWindow()
        return widget

    return show_and_activate


@pytest.fixture
def open_window(qtbot, open_session, show_widget):
    """A function that opens the main window on a library and returns its driver once photos are listed."""

    def create_driver(library):
        window = MainWindow(open_session(library))
        window.setWindowState(Qt.WindowState.WindowNoState)
        with qtbot.waitSignal(window.browser.photos_listed, timeout=20_000):
            show_widget(window)
        driver = WindowDriver(qtbot, window)
        driver.move_pointer(window.status_bar, QPoint(1, 1))  # views defer updates while under the pointer
        return driver

    return create_driver


@pytest.fixture
def driver(open_window, ingested_library, worker):
    """The main window on the sample photos. `driver.model` predicts `SCRIPTED_MARGINS`."""
    model = ScriptedModel(ingested_library, worker)
    paths_by_id = ingested_library.photos.get_paths(ingested_library.photos.list_ids())
    photo_ids_by_name = {Path(path).stem: photo_id for photo_id, path in paths_by_id.items()}
    for tag_name, margins_by_name in SCRIPTED_MARGINS.items():
        margins_by_photo = {photo_ids_by_name[name]: margin for name, margin in margins_by_name.items()}
        model.margins[resolve_tag_id(ingested_library, tag_name)] = margins_by_photo
    ingested_library.refresh_predictions(JobControl())
    window_driver = open_window(ingested_library)
    window_driver.model = model
    return window_driver
