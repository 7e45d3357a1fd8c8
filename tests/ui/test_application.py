"""Startup, catalog restore and crash reporting, with the application running in its own process."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tagger_app import paths
from tagger_app.library import Library

# Usage: python -c SCRIPT CATALOG_DIRECTORY [STATEMENT ...]
# It prints the text of each message box and clicks its first button. Whenever the main window is active, it
# executes the next statement, in which `window` and `app` are defined. It quits at the box after the last.
SCRIPT = """
import sys
from pathlib import Path
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication, QMainWindow
from tagger_app import logs
from tagger_app.errors import CatalogDamagedError
from tagger_app.ui.launcher import launch_window

def poll_windows():
    if message_box := app.activeModalWidget():
        print(message_box.text(), file=sys.__stdout__)
        message_box.buttons()[0].click()
        if not statements:
            app.closeAllWindows()
    elif statements and isinstance(window := app.activeWindow(), QMainWindow):
        exec(statements.pop(0), globals() | {"window": window})

app = QApplication([])
statements = sys.argv[2:]
timer = QTimer(interval=50)
timer.timeout.connect(poll_windows)
timer.start()
sys.stdout = sys.stderr = None  # as when started from a shortcut on Windows
logs.configure_logging()
sys.exit(launch_window(Path(sys.argv[1]), None))
"""


def run_application(catalog_directory, *statements):
    """Run `SCRIPT` in a child process, and return the completed process."""
    command = [sys.executable, "-c", SCRIPT, catalog_directory, *statements]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.fixture
def catalog_directory(library):
    """The directory of a closed catalog whose backup contains the tag "backed up"."""
    library.settings.update(model_directory=str(library.directory))  # prevents the model's download
    library.tags.add_tags(["backed up"])
    library.close()
    library.close = lambda: None  # the `library` fixture would close it again, after the test has damaged it
    return library.directory


def test_catalog_from_newer_release_is_refused(catalog_directory):
    with closing(sqlite3.connect(catalog_directory / "catalog.sqlite")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    process = run_application(catalog_directory)
    assert process.returncode == 1
    assert "newer release" in process.stdout


def test_damaged_catalog_is_restored_and_uncaught_exception_is_shown_and_logged(catalog_directory):
    (catalog_directory / "catalog.sqlite").write_bytes(b"not a database" * 999)
    report_damage_again = "window.show_error(CatalogDamagedError(window.session.library.directory))"
    assert_one_window_then_raise = (
        "assert sum(isinstance(widget, QMainWindow) for widget in app.topLevelWidgets()) == 1; 1 / 0"
    )
    process = run_application(catalog_directory, report_damage_again, assert_one_window_then_raise)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("Restore its latest backup?") == 2
    assert "ZeroDivisionError" in process.stdout
    assert "Traceback" in paths.get_log_path().read_text(encoding="utf-8")
    with Library(catalog_directory) as library:
        assert library.tags.get_tree().find_tags("backed up")


def test_main_window_module_imports_no_page_and_no_chart_library():
    script = "import sys, tagger_app.ui.application; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    lazy_modules = {
        "pyqtgraph",
        "tagger_app.ui.review",
        "tagger_app.ui.tag_manager",
        "tagger_app.ui.dialogs.import_export",
        "tagger_app.ui.models.finetune_dialog",
        "tagger_app.ui.models.history_page",
    }
    assert lazy_modules.isdisjoint(process.stdout.split())
