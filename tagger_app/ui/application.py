"""The Qt application: opening or restoring the catalog, running the event loop, and reporting crashes."""

import gc
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from types import TracebackType

from PySide6.QtCore import QMessageLogContext, QTimer, QtMsgType, qInstallMessageHandler
from PySide6.QtWidgets import QApplication, QMessageBox

from tagger_app import paths
from tagger_app.errors import CatalogDamagedError, TaggerError
from tagger_app.library import Library, restore_catalog
from tagger_app.text import escape_control_characters
from tagger_app.ui import theme
from tagger_app.ui.icons import load_app_icon
from tagger_app.ui.main_window import RESTORE_BUTTON_TEXT, MainWindow, format_restore_prompt
from tagger_app.ui.session import Session
from tagger_app.ui.system_packages import DEBIAN_PACKAGES
from tagger_app.ui.widgets.message_boxes import create_message_box

# While another thread computes, the UI thread waits this long for the GIL at each call from Qt into Python.
GIL_SWITCH_INTERVAL_SECONDS = 0.0002
SIGNAL_POLL_INTERVAL_MS = 500

log = logging.getLogger(__name__)


def run_application(catalog_directory: Path | None, photo_directory: Path | None) -> int:
    """Show the main window until it is closed. Return the exit code: 1 if the catalog cannot be opened.

    `photo_directory`, if given, is added to the catalog. If the user asks to restore a damaged catalog, the
    window closes, the backup is restored and a new window opens.
    """
    app = create_application()
    should_restore = False
    while library := _open_library(catalog_directory, should_restore):
        window = create_main_window(library)
        if photo_directory:
            window.operations.add_root(photo_directory)
        should_restore = _run_event_loop(app, window)
        if not should_restore:
            return 0
    return 1


def create_application() -> QApplication:
    """Configure and return the process's `QApplication`, creating it if there is none."""
    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    qInstallMessageHandler(_log_qt_message)
    app = QApplication.instance() or QApplication(["tagger"])
    assert isinstance(app, QApplication)
    app.setApplicationName("Tagger")
    app.setDesktopFileName("tagger")
    app.setWindowIcon(load_app_icon())
    return app


def create_main_window(library: Library) -> MainWindow:
    """Create and show a main window, which closes `library` when it is closed."""
    window = MainWindow(Session(library))
    window.session.setParent(window)  # otherwise the garbage collector could delete it, on any thread
    window.show()
    gc.freeze()  # a full collection would otherwise traverse every imported module and stall the UI thread
    return window


def _open_library(catalog_directory: Path | None, should_restore: bool) -> Library | None:
    """Open the catalog, after restoring its latest backup if `should_restore`. Return None on failure.

    The error is also shown in a message box, because a desktop launcher has no terminal. For a damaged
    catalog, that box offers to restore the backup.
    """
    try:
        if should_restore:
            restore_catalog(catalog_directory)
        return Library(catalog_directory)
    except (TaggerError, OSError) as error:
        log.error("%s", error)
        print(escape_control_characters(f"tagger: {error}"), file=sys.stderr)
        theme.apply_theme()
        if should_restore or not isinstance(error, CatalogDamagedError):
            create_message_box(None, str(error)).exec()
            return None
        restore_prompt = format_restore_prompt(error)
    # This is outside the `except` block, so that the traceback of the failed attempt has been released.
    if _confirm_restore(restore_prompt):
        return _open_library(catalog_directory, should_restore=True)
    return None


def _confirm_restore(prompt: str) -> bool:
    """Show `prompt` in a modal box, and return whether the user chose to restore instead of quitting."""
    message_box = create_message_box(None, prompt)
    restore_button = message_box.addButton(RESTORE_BUTTON_TEXT, QMessageBox.ButtonRole.AcceptRole)
    message_box.addButton("Quit", QMessageBox.ButtonRole.RejectRole)
    message_box.exec()
    return message_box.clickedButton() is restore_button


def _run_event_loop(app: QApplication, window: MainWindow) -> bool:
    """Run the event loop and then shut `window` down. Return whether the user asked to restore the backup."""
    is_restore_requested = False

    def on_restore_requested() -> None:
        nonlocal is_restore_requested
        is_restore_requested = True
        app.exit()

    _install_exception_hooks(window)
    _install_signal_handlers(app, window)
    window.restore_requested.connect(on_restore_requested)
    try:
        app.exec()
    finally:
        window.shut_down()
        window.deleteLater()  # with its timers and dialogs, before another window replaces it
    return is_restore_requested


def _install_exception_hooks(window: MainWindow) -> None:
    """Log uncaught exceptions from any thread, and show them in `window`."""

    def report_exception(_type: type, error: BaseException | None, _traceback: TracebackType | None) -> None:
        log.error("Uncaught exception", exc_info=error)
        message = f"Something went wrong: {error!r}. The details are in {paths.get_log_path()}."
        displayed_error = error if isinstance(error, TaggerError) else TaggerError(message)
        window.session.call_on_ui_thread(lambda: window.show_error(displayed_error))

    sys.excepthook = report_exception
    threading.excepthook = lambda args: report_exception(args.exc_type, args.exc_value, args.exc_traceback)


def _install_signal_handlers(app: QApplication, window: MainWindow) -> None:
    """Leave the event loop on SIGINT and SIGTERM."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: app.exit())
    # Python runs signal handlers only while it executes bytecode, so an idle event loop has to call into it.
    poll_timer = QTimer(window, interval=SIGNAL_POLL_INTERVAL_MS)
    poll_timer.timeout.connect(lambda: None)
    poll_timer.start()


def _log_qt_message(message_type: QtMsgType, _context: QMessageLogContext, text: str) -> None:
    """Log a message from Qt. If Qt cannot load its Linux platform plugin, print the remedy and exit."""
    log.warning("Qt: %s", text)
    if sys.platform == "linux" and message_type == QtMsgType.QtFatalMsg and "platform plugin" in text:
        print(
            f"tagger: The window could not reach the display (see {paths.get_log_path()}). "
            f"On Debian or Ubuntu, it needs these packages: {DEBIAN_PACKAGES}",
            file=sys.stderr,
            flush=True,
        )
        os._exit(1)  # Qt aborts the process when this handler returns
