"""The main window. It creates the widgets and controllers, lays them out and connects them."""

from itertools import pairwise
from pathlib import Path

from PySide6.QtCore import QByteArray, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QBoxLayout, QMainWindow, QMessageBox, QStackedWidget, QWidget

from tagger_app.errors import CatalogDamagedError, TaggerError
from tagger_app.jobs.retrain import TrainingRun
from tagger_app.jobs.scheduler import Activity
from tagger_app.ui import theme
from tagger_app.ui.browser.details_panel import DetailsPanel
from tagger_app.ui.browser.search_box import SearchBox
from tagger_app.ui.browser.search_controller import SearchController
from tagger_app.ui.browser.sidebar import Sidebar
from tagger_app.ui.browser.view import Browser
from tagger_app.ui.browser.viewer import Viewer
from tagger_app.ui.browser.workspace import Workspace
from tagger_app.ui.dialogs.help import ShortcutsDialog
from tagger_app.ui.dialogs.settings import get_saved_theme
from tagger_app.ui.menus import Menus
from tagger_app.ui.models.download_banner import DownloadBanner
from tagger_app.ui.models.retrain_button import RetrainButton
from tagger_app.ui.navigator import Navigator
from tagger_app.ui.operations import Operations
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import create_tool_button
from tagger_app.ui.widgets.layouts import create_column, create_frame, create_row
from tagger_app.ui.widgets.message_boxes import ask_confirmation, show_message
from tagger_app.ui.widgets.status_bar import StatusBar
from tagger_app.ui.widgets.toast import Toast

DEFAULT_SIZE = QSize(1440, 900)
MAX_SCREEN_FRACTION = 0.9  # if the default size needs more of the screen, the window opens maximized
BACKGROUND_START_DELAY_MS = 200  # lets the first thumbnails load before the sidebar counts and the scan
GEOMETRY_PREFERENCE = "geometry"  # a key in window.ini
RESTORE_BUTTON_TEXT = "Restore the backup"


def format_restore_prompt(error: CatalogDamagedError) -> str:
    """Return the text that asks whether to restore the damaged catalog from its backup."""
    return (
        f"The catalog in {error.directory} is damaged. Your photos are not affected.\n\n"
        "Restore its latest backup? Edits made since then are lost. The damaged file is kept beside it."
    )


class MainWindow(QMainWindow):
    """The application's window: menu bar, toolbar, workspace or page, and status bar.

    Dropping a directory on it adds that directory. Closing it closes `session`.
    """

    restore_requested = Signal()  # the user agreed to restore the damaged catalog's backup

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setWindowTitle("Tagger")
        self.setAcceptDrops(True)
        theme.apply_theme(get_saved_theme(session))
        self.session = session
        self._error_box: QMessageBox | None = None

        self.search_box = SearchBox(session)
        self.retrain_button = RetrainButton(session)
        self.download_banner = DownloadBanner(session)
        self.sidebar = Sidebar(session)
        self.browser = Browser(session)
        self.viewer = Viewer(session, self.browser.grid)
        self.details_panel = DetailsPanel(session)
        self.status_bar = StatusBar(session)
        self.toast = Toast(self)
        self.workspace = Workspace(session, self.sidebar, self.browser, self.viewer, self.details_panel)
        self.page_stack = QStackedWidget()  # shows the workspace, or the page that covers it
        self.page_stack.addWidget(self.workspace)

        # Dialogs are children of `page_stack`, which unlike the workspace is never disabled.
        self.operations = Operations(session, self.page_stack)
        self.search_controller = SearchController(session, self.search_box, self.workspace, self.page_stack)
        self.navigator = Navigator(session, self.page_stack, self.workspace, self.search_box)
        self.menus = Menus(
            session,
            self.menuBar(),
            workspace=self.workspace,
            retrain_button=self.retrain_button,
            status_bar=self.status_bar,
            operations=self.operations,
            search_controller=self.search_controller,
            navigator=self.navigator,
        )

        self._build_layout()
        self._connect_signals()
        self.workspace.apply_sidebar_filter()

    def show_error(self, error: TaggerError) -> None:
        """Show `error` in a message box, which offers the backup if the catalog is damaged.

        A disconnected disk fails every query, so only one box opens at a time. Other errors become toasts.
        """
        if self._error_box:
            if str(error) not in self._error_box.text():
                self.toast.show_message(str(error))
            return
        if isinstance(error, CatalogDamagedError):
            prompt = format_restore_prompt(error)
            self._error_box = ask_confirmation(self, prompt, RESTORE_BUTTON_TEXT, self.restore_requested.emit)
        else:
            self._error_box = show_message(self, str(error))
        self._error_box.finished.connect(self._on_error_box_closed)

    def shut_down(self) -> None:
        """Save the layout, hide the window, stop any download and close the session. Idempotent."""
        if self.session.is_closed:
            return
        self.workspace.close_viewer()  # the viewer hides the sidebar, whose width has to be saved
        self.session.preferences.setValue(GEOMETRY_PREFERENCE, self.saveGeometry())
        self.workspace.save_layout()
        self.hide()
        self.download_banner.stop_download()
        self.session.close()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            _accept_as_copy(event)

    def dropEvent(self, event: QDropEvent) -> None:
        for url in event.mimeData().urls():
            if url.isLocalFile():
                self.operations.add_root(Path(url.toLocalFile()))
        _accept_as_copy(event)

    def closeEvent(self, _event: QCloseEvent) -> None:
        self.shut_down()

    def _build_layout(self) -> None:
        """Arrange the widgets, restore the saved sizes and set the tab order."""
        page_button_row = create_row(spacing=6)
        toolbar = self._create_toolbar(page_button_row)
        layout = create_column(toolbar, self.download_banner, self.page_stack, self.status_bar, spacing=0)
        layout.setStretchFactor(self.page_stack, 1)
        self.setCentralWidget(create_frame("", layout))
        self._restore_geometry()
        self.workspace.restore_pane_widths()
        self._set_tab_order()
        self.browser.grid.setFocus()

        # Qt appends a widget to the tab order when it joins the window, and these belong at the end.
        self.browser.insert_below_header(self.search_box.status_line)
        status_layout = self.status_bar.layout()
        assert status_layout is not None
        status_layout.addWidget(self.navigator.history_button)
        for action in self.menus.page_actions:
            page_button_row.addWidget(create_tool_button(action, has_text=True))

    def _create_toolbar(self, page_button_row: QBoxLayout) -> QWidget:
        self.search_box.setMaximumWidth(640)
        layout = create_row(
            create_tool_button(self.menus.add_directory_action, has_text=True),
            create_tool_button(self.menus.undo_action),
            create_tool_button(self.menus.redo_action),
            None,
            self.search_box,
            None,
            page_button_row,
            self.retrain_button,
            spacing=6,
        )
        layout.setContentsMargins(8, 6, 10, 7)
        layout.setStretchFactor(self.search_box, 12)
        return create_frame("bar", layout)

    def _restore_geometry(self) -> None:
        """Apply the default size, maximized on a small screen, and then any saved geometry."""
        self.resize(DEFAULT_SIZE.boundedTo(self.screen().availableSize() * MAX_SCREEN_FRACTION))
        if self.size() != DEFAULT_SIZE:
            self.setWindowState(Qt.WindowState.WindowMaximized)
        saved_geometry = self.session.preferences.value(GEOMETRY_PREFERENCE)
        if isinstance(saved_geometry, QByteArray):
            self.restoreGeometry(saved_geometry)

    def _set_tab_order(self) -> None:
        tag_editor = self.details_panel.tag_editor
        widgets = (
            self.search_box,
            self.sidebar,
            self.browser.grid,
            self.viewer,
            tag_editor.tag_list,
            tag_editor.tag_input,
            self.details_panel.review_button,
        )
        for widget, next_widget in pairwise(widgets):
            self.setTabOrder(widget, next_widget)

    def _connect_signals(self) -> None:
        self.session.message_posted.connect(self.toast.show_message)
        self.session.error_occurred.connect(self.show_error)
        self.session.activity_changed.connect(self._offer_restore_if_damaged)
        self.operations.root_removed.connect(self.workspace.on_root_removed)
        self.operations.photos_removed.connect(self.browser.reload_photos)
        self.operations.edit_undone.connect(self.navigator.on_edit_undone)
        self.browser.empty_state.add_directory_requested.connect(self.operations.choose_root)
        self.browser.photos_listed.connect(
            self._schedule_background_work, Qt.ConnectionType.SingleShotConnection
        )
        self.retrain_button.job_changed.connect(self.status_bar.set_cancellable_job)
        self.retrain_button.finished.connect(self._show_training_outcome)
        self.retrain_button.finished.connect(self.navigator.on_training_finished)
        self.navigator.finetune_job_changed.connect(self.status_bar.set_cancellable_job)
        self.menus.quit_requested.connect(self.close)
        self.menus.full_screen_toggled.connect(self._toggle_full_screen)
        self.menus.shortcut_help_requested.connect(self._show_shortcut_help)

    def _schedule_background_work(self) -> None:
        QTimer.singleShot(BACKGROUND_START_DELAY_MS, self, self._start_background_work)

    def _start_background_work(self) -> None:
        """Load the sidebar, check for the base model, and start scanning and tagging."""
        if not self.session.is_closed:
            self.sidebar.refresh()
            self.download_banner.check_model()
            self.session.library.scheduler.start()

    def _toggle_full_screen(self) -> None:
        self.setWindowState(self.windowState() ^ Qt.WindowState.WindowFullScreen)

    def _show_shortcut_help(self) -> None:
        ShortcutsDialog(self).open()

    def _show_training_outcome(self, run: TrainingRun) -> None:
        self.toast.show_message(run.outcome.message)

    def _offer_restore_if_damaged(self, activity: Activity) -> None:
        """Open the restore prompt for damage found in the background. Other errors stay in the status bar."""
        if isinstance(activity.error, CatalogDamagedError):
            self.show_error(activity.error)

    def _on_error_box_closed(self) -> None:
        self._error_box = None


def _accept_as_copy(event: QDropEvent) -> None:
    """Accept a drag as a copy. After a move, the file manager would delete the dropped directory."""
    event.setDropAction(Qt.DropAction.CopyAction)
    event.accept()
