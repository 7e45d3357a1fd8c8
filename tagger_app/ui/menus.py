"""The menu bar: its menus, their shortcuts, and the state of their actions."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QPoint, Signal
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenu, QMenuBar

from tagger_app import paths
from tagger_app.catalog.database import Change
from tagger_app.ui.browser.search_controller import SearchController
from tagger_app.ui.browser.sidebar_nodes import MISSING_PHOTOS_KEY, NodeKey, NodeKind, SidebarSection
from tagger_app.ui.browser.view import CELL_WIDTH_STEP, SORT_LABELS
from tagger_app.ui.browser.workspace import Workspace
from tagger_app.ui.live_query import LiveQuery
from tagger_app.ui.models.retrain_button import RetrainButton
from tagger_app.ui.navigator import Navigator
from tagger_app.ui.operations import Operations
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import create_action, escape_caption, format_tooltip
from tagger_app.ui.widgets.status_bar import StatusBar

StandardKey = QKeySequence.StandardKey

MAX_UNDO_LABEL_LENGTH = 60
DIRECTORIES_SECTION_KEY = NodeKey(NodeKind.SECTION, SidebarSection.DIRECTORIES)


class Menus(QObject):
    """Fills `menu_bar` and keeps its actions up to date. A shortcut works while its menu is enabled.

    `add_directory_action`, `undo_action`, `redo_action` and `page_actions` are also meant for the toolbar.
    Actions on the window itself are emitted as signals.
    """

    quit_requested = Signal()
    full_screen_toggled = Signal()
    shortcut_help_requested = Signal()

    def __init__(
        self,
        session: Session,
        menu_bar: QMenuBar,
        *,
        workspace: Workspace,
        retrain_button: RetrainButton,
        status_bar: StatusBar,
        operations: Operations,
        search_controller: SearchController,
        navigator: Navigator,
    ) -> None:
        super().__init__(menu_bar)
        self._session = session
        self._workspace = workspace
        self._retrain_button = retrain_button
        self._status_bar = status_bar
        self._operations = operations
        self._search_controller = search_controller
        self._navigator = navigator
        self.file_menu = menu_bar.addMenu("&File")
        self.edit_menu = menu_bar.addMenu("&Edit")
        self.view_menu = menu_bar.addMenu("&View")
        self.photo_menu = menu_bar.addMenu("&Photo")
        self.learn_menu = menu_bar.addMenu("&Learn")
        self.help_menu = menu_bar.addMenu("&Help")
        self._fill_file_menu()
        self._fill_edit_menu()
        self._fill_view_menu()
        self._fill_photo_menu()
        self._fill_learn_menu()
        self._fill_help_menu()
        self._update_photo_actions()
        workspace.browser.grid.selection_changed.connect(self._update_photo_actions)
        workspace.photo_menu_requested.connect(self._show_photo_menu)
        workspace.sidebar.context_menu_requested.connect(self._extend_sidebar_menu)
        # The Photo menu acts on the selection, which is not visible while a page is open.
        navigator.workspace_visibility_changed.connect(self.photo_menu.menuAction().setEnabled)
        LiveQuery(
            session,
            self,
            Change.ANNOTATIONS,
            lambda: session.library.undo_history.get_labels,
            self._update_undo_actions,
            min_cooldown_ms=0,
        ).refresh()

    def _fill_file_menu(self) -> None:
        menu, operations = self.file_menu, self._operations
        add_action = partial(create_action, menu)
        self.add_directory_action = add_action(
            "&Add folder…", operations.choose_root, "Ctrl+O", icon_name="add_folder"
        )
        self._remove_root_menu = menu.addMenu("&Remove folder")
        self._forget_missing_action = add_action("Forget &missing photos…", operations.forget_missing_photos)
        add_action("Forget a &drive…", operations.forget_drive)
        add_action("&Look for changes", self._session.library.scheduler.request_rescan, "Shift+F5")
        menu.addSeparator()
        self._navigator.create_import_export_actions(menu)
        menu.addSeparator()
        settings_action = add_action("&Settings…", self._navigator.open_settings_dialog, "Ctrl+,")
        settings_action.setMenuRole(QAction.MenuRole.PreferencesRole)
        quit_action = add_action("&Quit", self.quit_requested.emit, "Ctrl+Q")
        quit_action.setMenuRole(QAction.MenuRole.QuitRole)
        menu.aboutToShow.connect(self._update_file_menu)

    def _fill_edit_menu(self) -> None:
        menu, operations = self.edit_menu, self._operations
        add_action = partial(create_action, menu)
        self.undo_action = add_action("&Undo", operations.undo, StandardKey.Undo, icon_name="undo")
        self.redo_action = add_action(
            "&Redo", operations.redo, "Ctrl+Shift+Z", StandardKey.Redo, icon_name="redo"
        )
        menu.addSeparator()
        add_action("Select &all", self._workspace.select_all_photos, StandardKey.SelectAll)
        add_action("Select &none", self._workspace.browser.grid.clearSelection, "Ctrl+Shift+A")
        menu.addSeparator()
        self._search_controller.create_search_actions(menu)

    def _fill_view_menu(self) -> None:
        menu, browser = self.view_menu, self._workspace.browser
        add_action = partial(create_action, menu)
        sort_menu = menu.addMenu("&Sort")
        self._actions_by_sort = {
            sort: create_action(sort_menu, label, partial(browser.set_sort, sort))
            for sort, label in SORT_LABELS.items()
        }
        for sort_action in self._actions_by_sort.values():
            sort_action.setCheckable(True)
        sort_menu.aboutToShow.connect(self._update_sort_actions)
        enlarge_cells = partial(browser.adjust_cell_width, CELL_WIDTH_STEP)
        shrink_cells = partial(browser.adjust_cell_width, -CELL_WIDTH_STEP)
        add_action("&Larger thumbnails", enlarge_cells, StandardKey.ZoomIn, "Ctrl+=")
        add_action("S&maller thumbnails", shrink_cells, StandardKey.ZoomOut)
        add_action("&Refresh the list", browser.apply_pending_photos, "F5")
        menu.addSeparator()
        add_action("Show or hide the side&bar", self._workspace.toggle_sidebar, "F7")
        add_action("Show or hide the &tags", self._workspace.toggle_details_panel, "F8")
        add_action("&Full screen", self.full_screen_toggled.emit, "F11", StandardKey.FullScreen)

    def _fill_photo_menu(self) -> None:
        menu, workspace, operations = self.photo_menu, self._workspace, self._operations

        def add_file_action(text: str, operation: Callable[[Path], object], *keys: str) -> QAction:
            """Add an action that calls `operation` with the path of the photo under the grid's cursor."""

            def run_operation() -> None:
                operations.call_with_photo_path(workspace.browser.grid.get_current_id(), operation)

            return create_action(menu, text, run_operation, *keys)

        # The text after a tab only displays a key: the grid and the workspace bind these three.
        create_action(menu, "&View at full size\tSpace", workspace.open_viewer)
        create_action(menu, "Add a &tag\tT", workspace.focus_tag_input)
        create_action(menu, "Looks &right\tR", workspace.details_panel.review_photos)
        self._search_controller.create_selection_actions(menu)
        self._navigator.create_selection_actions(menu)
        menu.addSeparator()
        add_file_action("Show in the file &manager", operations.reveal_file, "Ctrl+Shift+O")
        add_file_action("&Open in the default program", operations.open_file)
        self._last_program_action = add_file_action(
            "Open with the last program", operations.open_with_last_program, "Ctrl+E"
        )
        add_file_action("Open &with…", operations.open_with_chosen_program)
        add_file_action("&Copy the path", operations.copy_path, "Ctrl+Shift+C")
        menu.aboutToShow.connect(self._update_last_program_action)

    def _fill_learn_menu(self) -> None:
        menu, status_bar = self.learn_menu, self._status_bar
        self.page_actions = self._navigator.create_page_actions(menu)
        menu.addSeparator()
        create_action(menu, "&Retrain", self._retrain_button.click, "Ctrl+R")
        self._navigator.create_model_actions(menu)
        menu.addSeparator()
        pause_action = create_action(
            menu, "&Pause tagging", lambda: status_bar.set_paused(not status_bar.is_paused)
        )
        pause_action.setCheckable(True)
        menu.aboutToShow.connect(lambda: pause_action.setChecked(status_bar.is_paused))

    def _fill_help_menu(self) -> None:
        add_action = partial(create_action, self.help_menu)
        add_action("&Keyboard shortcuts", self.shortcut_help_requested.emit, "F1", "?")
        add_action("Show the &log file", partial(self._operations.reveal_file, paths.get_log_path()))
        add_action("Add Tagger to the a&pplications menu", self._operations.install_launcher)
        about_action = add_action("&About Tagger", self._navigator.open_about_box)
        about_action.setMenuRole(QAction.MenuRole.AboutRole)

    def _show_photo_menu(self, global_position: QPoint) -> None:
        self.photo_menu.popup(global_position)

    def _extend_sidebar_menu(self, menu: QMenu, key: NodeKey) -> None:
        """Add the actions for a directory, the Folders heading or the Missing view to its context menu."""
        operations = self._operations
        if key.kind is NodeKind.DIRECTORY:
            menu.addAction("Show in the file manager", partial(operations.reveal_file, Path(key.value)))
            if key.value in self._list_root_paths():
                menu.addAction("Remove from the library…", partial(operations.remove_root, key.value))
        if key.kind is NodeKind.DIRECTORY or key == DIRECTORIES_SECTION_KEY:
            menu.addAction(self.add_directory_action)
        if key == MISSING_PHOTOS_KEY:
            menu.addAction(self._forget_missing_action.text(), operations.forget_missing_photos)

    def _list_root_paths(self) -> list[str]:
        """Return the root directories as the sidebar lists them, which needs no catalog read."""
        root_nodes = self._workspace.sidebar.get_section_nodes(SidebarSection.DIRECTORIES)
        return [node.key.value for node in root_nodes]

    def _update_file_menu(self) -> None:
        """List the roots under "Remove folder", and enable "Forget missing photos" if there are any."""
        self._remove_root_menu.clear()
        for root_path in self._list_root_paths():
            remove_root = partial(self._operations.remove_root, root_path)
            self._remove_root_menu.addAction(escape_caption(root_path), remove_root)
        self._remove_root_menu.setEnabled(not self._remove_root_menu.isEmpty())
        view_nodes = self._workspace.sidebar.get_section_nodes(SidebarSection.VIEWS)
        self._forget_missing_action.setEnabled(any(node.key == MISSING_PHOTOS_KEY for node in view_nodes))

    def _update_sort_actions(self) -> None:
        """Check the action of the browser's current sort order."""
        for sort, action in self._actions_by_sort.items():
            action.setChecked(sort is self._workspace.browser.photo_filter.sort)

    def _update_last_program_action(self) -> None:
        """Put the name of the last program into its action's text."""
        program_name = escape_caption(Path(self._operations.get_last_program()).stem)
        self._last_program_action.setText(f"Open with {program_name or 'the last program'}")

    def _update_undo_actions(self, labels: tuple[str | None, str | None]) -> None:
        undo_label, redo_label = labels
        _label_undo_action(self.undo_action, "Undo", undo_label)
        _label_undo_action(self.redo_action, "Redo", redo_label)

    def _update_photo_actions(self) -> None:
        """Enable the actions of the Photo menu only while photos are selected."""
        has_selection = bool(self._workspace.browser.grid.selection)
        for action in self.photo_menu.actions():
            action.setEnabled(has_selection)


def _label_undo_action(action: QAction, verb: str, edit_label: str | None) -> None:
    """Name the edit that `action` would undo or redo, or disable it if `edit_label` is None."""
    action.setEnabled(bool(edit_label))
    if edit_label:
        action.setText(f"&{verb}: {escape_caption(edit_label[:MAX_UNDO_LABEL_LENGTH])}")
        action.setToolTip(format_tooltip(f"{verb}: {edit_label}"))
    else:
        action.setText(f"&{verb}")
        action.setToolTip(format_tooltip(verb))
