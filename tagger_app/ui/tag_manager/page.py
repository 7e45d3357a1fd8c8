"""The "Manage tags" page: the tag tree beside the details of the selected tag."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QDialog, QLineEdit, QMenu, QStackedWidget, QWidget

from tagger_app.errors import TaggerError
from tagger_app.tag_tree import SEPARATOR
from tagger_app.text import format_count
from tagger_app.ui.live_query import DISPLAYED_CHANGES, LiveQuery
from tagger_app.ui.session import Session
from tagger_app.ui.tag_manager.details import TagDetails
from tagger_app.ui.tag_manager.tree_view import TagTreeView
from tagger_app.ui.widgets.factories import (
    create_action,
    create_button,
    create_dim_label,
    create_label,
    show_context_menu,
)
from tagger_app.ui.widgets.layouts import create_column, create_frame, create_row
from tagger_app.ui.widgets.message_boxes import ask_confirmation
from tagger_app.ui.widgets.page import Page
from tagger_app.ui.widgets.placeholder import Placeholder
from tagger_app.ui.widgets.tag_input import TagInput

NEW_TAG_EXPLANATION = (
    f"Type dog{SEPARATOR}Rex to put it under another tag. An everyday word is suggested at once; "
    "for a name, use Teach a tag."
)


class PromptDialog(QDialog):
    """A dialog with one input field, which opens on construction and can display an error below the field."""

    def __init__(self, parent: QWidget, heading: str, explanation: str, text_input: QLineEdit) -> None:
        super().__init__(parent)
        self.setWindowTitle("Manage tags")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.text_input = text_input
        self.error_label = create_label(role="error", should_wrap=True)
        self.button_row = create_row(None, create_button("Cancel", self.reject))
        self.setLayout(
            create_column(
                create_label(heading, "heading", should_wrap=True),
                create_label(explanation, "dim", should_wrap=True),
                text_input,
                self.error_label,
                self.button_row,
                margin=20,
            )
        )
        self.setFixedWidth(440)
        self.open()
        text_input.setFocus()

    def show_error(self, error: TaggerError) -> None:
        """Display `error` and stay open, so that the user can correct the input."""
        self.error_label.setText(str(error))


class TagManagerPage(Page):
    """Creates, edits, moves, merges and deletes tags. It starts with `tag_id` selected, if given."""

    def __init__(self, session: Session, tag_id: int | None = None) -> None:
        super().__init__(session, "Manage tags")
        self._requested_tag_id = tag_id  # selected as soon as it is in the tree
        self.tree_view = TagTreeView()
        self.details = TagDetails(session)
        self.placeholder = Placeholder()
        self.placeholder.show_message(
            "Choose a tag", "Drag a tag onto another to move it there. Every change can be undone."
        )
        self.filter_input = QLineEdit(placeholderText="Find a tag", clearButtonEnabled=True)
        self.filter_input.setAccessibleName("Find a tag")
        self.path_label = create_dim_label()
        self.new_button = self.create_button(
            "New tag…", self._prompt_new_tag, QKeySequence.StandardKey.New, icon_name="plus"
        )
        self.photos_button = self.create_button(
            "Show photos", lambda: self.photos_requested.emit(self.tag_id), icon_name="photos"
        )
        self.review_button = self.create_button(
            "Review", lambda: self.review_requested.emit(self.tag_id), icon_name="review"
        )
        self.move_button = self.create_button("Move…", self._prompt_move)
        self.merge_button = self.create_button("Merge…", self._prompt_merge)
        self.delete_button = self.create_button("Delete", self._confirm_deletion)
        self._selected_tag_buttons = [
            self.photos_button,
            self.review_button,
            self.move_button,
            self.merge_button,
            self.delete_button,
        ]

        self.body = QStackedWidget()
        self.body.addWidget(self.placeholder)
        self.body.addWidget(self.details)
        sidebar = create_frame(
            "", create_column(self.filter_input, self.tree_view, self.new_button, margin=10)
        )
        sidebar.setFixedWidth(270)
        self.build_layout(
            [self.path_label, None, *self._selected_tag_buttons], create_row(sidebar, self.body, spacing=0)
        )

        self._add_shortcuts()
        self._connect_signals()
        LiveQuery(
            session,
            self,
            DISPLAYED_CHANGES,
            build_request=lambda: self.library.photos.count_by_tag,
            on_result=self.tree_view.show_counts,
        ).refresh()
        self._update_tree()
        focus_target = self.tree_view if tag_id else self.filter_input
        focus_target.setFocus()

    def hideEvent(self, _event: object) -> None:
        self.details.save_pending_changes()

    def _add_shortcuts(self) -> None:
        """Bind F2 to renaming, and Delete to deleting while the tree has the focus."""
        create_action(self.details, "Rename", self._focus_name_input, "F2")
        delete_action = create_action(
            self.tree_view, "Delete", self._confirm_deletion, QKeySequence.StandardKey.Delete
        )
        delete_action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)

    def _connect_signals(self) -> None:
        self.filter_input.textChanged.connect(self._on_filter_changed)
        self.filter_input.returnPressed.connect(self.tree_view.setFocus)
        self.tree_view.tag_selected.connect(self._show_tag)
        self.tree_view.tag_dropped.connect(self._on_tag_dropped)
        self.tree_view.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.tree_view.customContextMenuRequested.connect(self._show_tag_menu)
        self.session.tag_tree_changed.connect(self._update_tree)

    def _update_tree(self) -> None:
        """Display the current tag tree and restore the selection.

        The first of these that exists is selected: the requested tag, the displayed tag, the tag that
        it was merged into, its parent.
        """
        tree = self.session.tag_tree
        self.tree_view.show_tree(tree)
        candidate_ids = [self._requested_tag_id]
        if self.details.tag:
            displayed_tag = tree.tags_by_id[self.details.tag.id]  # deleted tags are included
            candidate_ids += [displayed_tag.id, displayed_tag.merged_into_id, displayed_tag.parent_id]
        if tag_id := next((tag_id for tag_id in candidate_ids if tag_id in tree), None):
            self.tree_view.select_tag(tag_id)
        else:
            self._show_tag(0)

    def _show_tag(self, tag_id: int) -> None:
        """Display the details of `tag_id`, or the placeholder if it is 0."""
        tree = self.session.tag_tree
        self.tag_id = tag_id
        if tag_id == self._requested_tag_id:
            self._requested_tag_id = None
        self.path_label.setText(" › ".join(tree.get_path(tag_id)) if tag_id else "")
        self.body.setCurrentWidget(self.details if tag_id else self.placeholder)
        for button in self._selected_tag_buttons:
            button.setEnabled(bool(tag_id))
        if tag_id:
            self.details.show_tag(tree[tag_id])

    def _on_filter_changed(self, text: str) -> None:
        """Filter the tree and select the top-ranked match. For an empty `text`, reveal the selected tag.

        Tags that `text` names in full rank above those that have a word starting with it.
        """
        if best_match_id := self.tree_view.filter_tags(text):
            self.tree_view.select_tag(best_match_id)
        elif not text and self.tag_id:
            self.tree_view.select_tag(self.tag_id)

    def _on_tag_dropped(self, tag_id: int, parent_id: int | None) -> None:
        self.session.submit_edit(partial(self.library.tags.move_tag, tag_id, parent_id))

    def _focus_name_input(self) -> None:
        self.details.name_input.setFocus()
        self.details.name_input.selectAll()

    def _show_tag_menu(self, position: QPoint) -> None:
        """Show the selected tag's actions in a context menu. `position` is in the tree's viewport."""
        if self.tag_id:
            menu = QMenu(self)
            menu.addAction("Rename", self._focus_name_input)
            for button in self._selected_tag_buttons:
                menu.addAction(button.text(), button.click)
            show_context_menu(menu, self.tree_view.viewport().mapToGlobal(position))

    def _submit_prompt_edit(self, prompt: PromptDialog, edit: Callable[[], object]) -> None:
        """Run `edit` in the background, then close `prompt`, or display the error in it."""
        self.session.submit_edit(edit, lambda _result: prompt.accept(), prompt.show_error, owner=prompt)

    def _prompt_new_tag(self) -> None:
        """Ask for the name of a new tag, create it and select it."""

        def add_tag() -> None:
            edit = partial(self.library.tags.add_tags, [name_input.text()])
            self.session.submit_edit(edit, on_tag_added, prompt.show_error, owner=prompt)

        def on_tag_added(tag_ids: list[int]) -> None:
            prompt.accept()
            self.filter_input.clear()
            self._requested_tag_id = tag_ids[0]
            self._update_tree()

        name_input = QLineEdit(placeholderText="Name")
        name_input.setAccessibleName("Name")
        prompt = PromptDialog(self, "A new tag", NEW_TAG_EXPLANATION, name_input)
        prompt.button_row.addWidget(create_button("Add", add_tag, "primary"))
        name_input.returnPressed.connect(add_tag)

    def _prompt_move(self) -> None:
        """Ask for a new parent, and move the selected tag under it or to the top level."""
        tag = self.session.tag_tree[self.tag_id]

        def move_tag(parent_id: int | None) -> None:
            self._submit_prompt_edit(prompt, partial(self.library.tags.move_tag, tag.id, parent_id))

        parent_input = TagInput(self.session, "Its new parent", can_create=False)
        prompt = PromptDialog(
            self, f"Move “{tag.name}” under…", "The tags under it go with it.", parent_input
        )
        parent_input.tag_chosen.connect(move_tag)
        if tag.parent_id:
            prompt.button_row.insertWidget(0, create_button("To the top level", partial(move_tag, None)))

    def _prompt_merge(self) -> None:
        """Ask for a target tag, and merge the selected tag into it."""
        tag = self.session.tag_tree[self.tag_id]

        def merge_tag(target_id: int) -> None:
            self._submit_prompt_edit(prompt, partial(self.library.tags.merge_tag, tag.id, target_id))

        target_input = TagInput(self.session, "The tag that stays", can_create=False)
        explanation = (
            f"That tag takes over your answers and the tags under “{tag.name}”, which becomes a synonym."
        )
        prompt = PromptDialog(self, f"Merge “{tag.name}” into…", explanation, target_input)
        target_input.tag_chosen.connect(merge_tag)

    def _confirm_deletion(self) -> None:
        """Delete the selected tag and its descendants if the user confirms."""
        if not self.tag_id:
            return
        tree = self.session.tag_tree
        subject = f"“{tree[self.tag_id].name}”"
        if descendant_count := len(tree.get_subtree_ids(self.tag_id)) - 1:
            subject += f" and the {format_count(descendant_count, 'tag')} under it"
        delete_tag = partial(self.library.tags.delete_tag, self.tag_id)
        ask_confirmation(
            self,
            f"Delete {subject} from every photo?\n\nUndo brings it back.",
            "Delete",
            lambda: self.session.submit_edit(delete_tag),
            is_destructive=True,
        )
