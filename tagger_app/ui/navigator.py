"""Opens pages and dialogs. Their modules are imported on first use, to keep the launch fast."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QStackedWidget

from tagger_app.catalog.undo import UndoStep
from tagger_app.jobs.retrain import TrainingRun
from tagger_app.ui.browser.search_box import SearchBox
from tagger_app.ui.browser.sidebar_nodes import (
    NodeKey,
    NodeKind,
    SidebarNode,
    SidebarSection,
    build_tag_nodes,
)
from tagger_app.ui.browser.workspace import Workspace
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import create_action, create_button

if TYPE_CHECKING:
    from tagger_app.ui.models.finetune_dialog import FinetuneDialog
    from tagger_app.ui.widgets.page import Page


class Navigator(QObject):
    """Keeps a stack of `pages` on top of `workspace`. Closing a page uncovers the one below it.

    `page_stack` displays the top of that stack, and owns the navigator and its dialogs.
    """

    workspace_visibility_changed = Signal(bool)  # False while a page covers the workspace
    finetune_job_changed = Signal(object)  # the running `Job`, or None

    def __init__(
        self, session: Session, page_stack: QStackedWidget, workspace: Workspace, search_box: SearchBox
    ) -> None:
        super().__init__(page_stack)
        self.pages: list[Page] = []  # the last one is on top
        self.finetune_dialog: FinetuneDialog | None = None  # created on first use, and then reused
        self.history_button = create_button("See what changed", self.open_model_history, "flat", "history")
        self.history_button.hide()
        self._session = session
        self._page_stack = page_stack
        self._workspace = workspace
        self._search_box = search_box
        workspace.sidebar.context_menu_requested.connect(self._extend_sidebar_menu)
        search_box.query_submitted.connect(self._close_pages_for_search)

    def create_page_actions(self, menu: QMenu) -> list[QAction]:
        """Append the actions that open the review, teaching and tag pages to `menu`, and return them."""
        add_action = partial(create_action, menu)
        tag_review_action = add_action("Review by &tag", self.open_tag_review, "Ctrl+T", icon_name="grid")
        photo_review_action = add_action(
            "Review by p&hoto", self.open_photo_review, "Ctrl+P", icon_name="review"
        )
        few_shot_action = add_action("T&each a tag…", self.open_few_shot_page, "Ctrl+K", icon_name="teach")
        few_shot_action.setIconText("Teach")
        tag_manager_action = add_action(
            "&Manage tags", self.open_tag_manager, "Ctrl+Shift+K", icon_name="tag"
        )
        return [tag_review_action, photo_review_action, few_shot_action, tag_manager_action]

    def create_model_actions(self, menu: QMenu) -> list[QAction]:
        """Append the actions for fine-tuning and the model history to `menu`, and return them."""
        return [
            create_action(menu, "&Deep retrain…", self.open_finetune_dialog),
            create_action(menu, "&What changed, and history", self.open_model_history, "Ctrl+Shift+H"),
        ]

    def create_import_export_actions(self, menu: QMenu) -> list[QAction]:
        """Append the actions for sidecars and CSV files to `menu`, and return them."""
        return [
            create_action(menu, "&Write tags to files…", self.open_sidecar_dialog, "Ctrl+S"),
            create_action(menu, "&Export verdicts to CSV…", self.open_csv_export_dialog),
            create_action(menu, "&Import verdicts from CSV…", self.open_csv_import_dialog),
        ]

    def create_selection_actions(self, menu: QMenu) -> list[QAction]:
        """Append the actions that open a page for the selected photos to `menu`, and return them."""
        return [create_action(menu, "Teach a tag from these…", self.open_few_shot_page)]

    def open_photo_review(self) -> None:
        from tagger_app.ui.review.photo_page import PhotoReviewPage

        self._push_page(PhotoReviewPage(self._session))

    def open_tag_review(self, tag_id: int | None = None) -> None:
        """Open the review page for `tag_id`, by default the tag of the current page or filter."""
        from tagger_app.ui.review.tag_page import TagReviewPage

        self._push_page(TagReviewPage(self._session, tag_id or self._get_current_tag_id()))

    def open_few_shot_page(self) -> None:
        """Close all pages, and open the one that learns a tag from the selected photos."""
        from tagger_app.ui.review.few_shot_page import FewShotPage

        self.close_all_pages()
        if example_ids := self._workspace.browser.grid.get_selected_ids():
            self._push_page(FewShotPage(self._session, example_ids))
        else:
            self._session.message_posted.emit("Select a few photos that show it, then choose Teach a tag.")

    def open_tag_manager(self, tag_id: int | None = None) -> None:
        """Open the tag manager at `tag_id`, by default the tag of the current page or filter."""
        from tagger_app.ui.tag_manager.page import TagManagerPage

        self._push_page(TagManagerPage(self._session, tag_id or self._get_current_tag_id()))

    def open_model_history(self) -> None:
        from tagger_app.ui.models.history_page import ModelHistoryPage

        self.history_button.hide()
        self._push_page(ModelHistoryPage(self._session))

    def open_finetune_dialog(self) -> None:
        """Import pyqtgraph off the UI thread, as that takes a third of a second, and then show the dialog."""
        self._session.submit_read(
            partial(import_module, "pyqtgraph"), lambda _module: self._show_finetune_dialog(), owner=self
        )

    def open_sidecar_dialog(self) -> None:
        """Open the "Write tags to files" dialog, and pass it the selected photos."""
        from tagger_app.ui.dialogs.import_export import XmpExportDialog

        selected_ids = self._workspace.browser.grid.get_selected_ids()
        XmpExportDialog(self._session, self._page_stack, selected_ids).open()

    def open_csv_export_dialog(self) -> None:
        from tagger_app.ui.dialogs.import_export import export_annotations

        export_annotations(self._session, self._page_stack)

    def open_csv_import_dialog(self) -> None:
        from tagger_app.ui.dialogs.import_export import import_annotations

        import_annotations(self._session, self._page_stack)

    def open_settings_dialog(self) -> None:
        from tagger_app.ui.dialogs.settings import SettingsDialog

        SettingsDialog(self._session, self._page_stack).open()

    def open_about_box(self) -> None:
        from tagger_app.ui.dialogs.help import show_about_box

        show_about_box(self._page_stack, self._session.library.directory)

    def close_all_pages(self) -> None:
        for page in self.pages[::-1]:
            self._close_page(page)

    def on_edit_undone(self, step: UndoStep) -> None:
        """Tell the top page, if there is one, that `step` was undone."""
        if self.pages:
            self.pages[-1].on_undone(step)

    def on_training_finished(self, run: TrainingRun) -> None:
        """Show `history_button` if `run` saved a model. No page opens, as that could interrupt the user."""
        self.history_button.setVisible(run.model_id is not None)

    def _show_finetune_dialog(self) -> None:
        from tagger_app.ui.models.finetune_dialog import FinetuneDialog

        if self.finetune_dialog is None:
            self.finetune_dialog = FinetuneDialog(self._session, self._page_stack)
            self.finetune_dialog.job_changed.connect(self.finetune_job_changed)
            self.finetune_dialog.run_finished.connect(self.on_training_finished)
            self.finetune_dialog.history_requested.connect(self.open_model_history)
        self.finetune_dialog.show_and_activate()

    def _extend_sidebar_menu(self, menu: QMenu, key: NodeKey) -> None:
        """Add the review, manage and mute actions to the context menu of a tag."""
        if key.kind is not NodeKind.TAG or key.value not in self._session.tag_tree:
            return
        tag_id = key.value
        is_muted = self._session.tag_tree[tag_id].is_muted
        toggle_muted = partial(self._session.library.tags.set_muted, tag_id, not is_muted)
        mute_text = "Suggest it again" if is_muted else "Stop suggesting it"
        menu.addAction("Review this tag", partial(self.open_tag_review, tag_id))
        menu.addAction("Rename, merge, tune…", partial(self.open_tag_manager, tag_id))
        menu.addAction(mute_text, partial(self._session.submit_edit, toggle_muted))

    def _get_current_tag_id(self) -> int | None:
        """Return the top page's tag or, without a page, the first tag of the filter, if it still exists."""
        tag_ids = [self.pages[-1].tag_id] if self.pages else self._workspace.browser.photo_filter.tag_ids
        return next((tag_id for tag_id in tag_ids if tag_id in self._session.tag_tree), None)

    def _push_page(self, page: Page) -> None:
        """Put `page` on top of the stack, closing any other page of the same class."""
        replaced_pages = [other for other in self.pages if type(other) is type(page)]
        self.pages.append(page)
        page.closed.connect(partial(self._close_page, page))
        page.review_requested.connect(self.open_tag_review)
        page.photos_requested.connect(self._show_photos_with_tag)
        initial_focus_widget = page.focusWidget() or page
        self._page_stack.addWidget(page)
        for replaced_page in replaced_pages:
            self._close_page(replaced_page)
        self._show_top_page()
        initial_focus_widget.setFocus()

    def _close_page(self, page: Page) -> None:
        """Remove `page` from the stack and delete it."""
        self.pages.remove(page)
        self._show_top_page()
        self._page_stack.removeWidget(page)
        page.deleteLater()

    def _show_top_page(self) -> None:
        """Show the top page, or the workspace if there is none, and disable everything below it."""
        top_widget = self.pages[-1] if self.pages else self._workspace
        top_widget.setEnabled(True)
        self._page_stack.setCurrentWidget(top_widget)
        for widget in (self._workspace, *self.pages):
            widget.setEnabled(widget is top_widget)  # a widget that is only hidden can still take the focus
        self.workspace_visibility_changed.emit(not self.pages)
        if not self.pages:
            self._workspace.focus_photos()

    def _close_pages_for_search(self) -> None:
        """Uncover the workspace when the user submits a query, keeping the focus in the search box."""
        if self.pages and self._search_box.hasFocus():
            self.close_all_pages()
            self._search_box.setFocus()

    def _show_photos_with_tag(self, tag_id: int) -> None:
        """Return to the grid, clear the search and filter by `tag_id`."""
        sidebar = self._workspace.sidebar

        def select_tag(tag_nodes: list[SidebarNode]) -> None:
            sidebar.set_section_nodes(SidebarSection.TAGS, tag_nodes)  # a new tag may not be listed yet
            sidebar.select_node(NodeKey(NodeKind.TAG, tag_id))

        self.close_all_pages()
        self._workspace.close_viewer()
        self._search_box.submit_query("")
        self._session.submit_read(partial(build_tag_nodes, self._session.library), select_tag, owner=self)
