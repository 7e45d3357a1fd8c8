"""The "What changed" page: the effect of the last switch of models, and the list of all models."""

from datetime import datetime
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QFrame,
    QHeaderView,
    QLayout,
    QPushButton,
    QScrollArea,
    QStackedWidget,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from tagger_app.catalog.database import Change
from tagger_app.catalog.models.diff import TagDiff
from tagger_app.catalog.models.registry import ModelRecord
from tagger_app.text import format_count
from tagger_app.ui import theme
from tagger_app.ui.grid.gallery import create_gallery
from tagger_app.ui.live_query import LiveQuery
from tagger_app.ui.models.history_summary import (
    ModelHistory,
    find_rollback_model_id,
    load_model_history,
    summarize_history,
)
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import ElidedLabel, create_label, format_tooltip
from tagger_app.ui.widgets.layouts import create_column, create_frame, create_row
from tagger_app.ui.widgets.page import Page
from tagger_app.ui.widgets.placeholder import Placeholder

LABELS_BY_MODEL_KIND = {
    "base": "Built-in model",
    "quick": "Retrain",
    "deep": "Deep retrain",
    "imported": "Imported model",
}
COLUMN_TITLES = ("Tag", "Before", "After", "Gained", "Lost")
NAME_COLUMN, GAINED_COLUMN, LOST_COLUMN = 0, 3, 4
TAG_ID_ROLE = Qt.ItemDataRole.UserRole  # in `NAME_COLUMN`
GALLERY_CELL_WIDTH = 150  # in pixels
LATER_EDITS_TEXT = "\nTags have been edited since then, and the figures include what that changed."


class ModelHistoryPage(Page):
    """Lists the tags and photos whose suggestions changed, and lets the user activate any saved model."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "What changed")
        self.history: ModelHistory | None = None
        self.use_buttons_by_model_id: dict[int, QPushButton] = {}

        self.headline_label = create_label(role="heading", should_wrap=True)
        self.reason_label = create_label(should_wrap=True)
        self.rollback_button = self.create_button("Roll back", self._roll_back_model, icon_name="undo")
        self.review_button = self.create_button(
            "Review this tag", self.run_default_action, "R", icon_name="review"
        )
        self.placeholder = Placeholder()
        self.tag_table = _create_tag_table()
        self.tag_table.currentItemChanged.connect(self._show_changed_photos)
        self.gained_grid = create_gallery(session, "Gained", GALLERY_CELL_WIDTH)
        self.lost_grid = create_gallery(session, "Lost", GALLERY_CELL_WIDTH)
        self.gained_label = ElidedLabel("section")
        self.lost_label = ElidedLabel("section")
        self._model_list = _create_scroll_area()
        self._diff_view = self._create_diff_view()
        self.body = QStackedWidget()
        self.body.addWidget(self.placeholder)
        self.body.addWidget(self._diff_view)
        self.build_layout([None, self.review_button], self._create_content_layout())

        self.placeholder.show_loading("Comparing the models…")
        self.rollback_button.hide()
        self.review_button.hide()
        LiveQuery(
            session,
            self,
            Change.MODELS,
            build_request=lambda: partial(load_model_history, self.library),
            on_result=self._on_history_loaded,
        ).refresh()

    def run_default_action(self) -> None:
        """Request a review of the tag that is selected in the table."""
        if tag_diff := self._get_selected_tag_diff():
            self.review_requested.emit(tag_diff.tag_id)

    def _create_diff_view(self) -> QWidget:
        """Lay out the table of changed tags beside the photos that gained and lost the selected tag."""
        photos = create_column(
            self.gained_label, self.gained_grid, self.lost_label, self.lost_grid, spacing=6
        )
        return create_frame("canvas", create_row(self.tag_table, photos, margin=12, spacing=16))

    def _create_content_layout(self) -> QLayout:
        """Lay out the summary banner above `body`, with the list of models on the right."""
        summary = create_column(self.headline_label, self.reason_label, margin=4, spacing=4)
        banner_layout = create_row(summary, self.rollback_button, margin=8)
        banner_layout.setStretch(0, 1)
        main_column = create_column(create_frame("banner", banner_layout), self.body, spacing=0)
        main_column.setStretch(1, 1)
        sidebar = create_frame(
            "", create_column(create_label("History", "section"), self._model_list, margin=12)
        )
        sidebar.setFixedWidth(290)
        return create_row(main_column, sidebar, spacing=0)

    def _on_history_loaded(self, history: ModelHistory) -> None:
        self.history = history
        self._show_summary(history)
        self._show_models(history)
        self._show_tag_diffs(history)

    def _show_summary(self, history: ModelHistory) -> None:
        """Fill the banner, and show the rollback button if there is an older model to return to."""
        headline, reason = summarize_history(history)
        if history.diff and history.diff.has_later_tag_edits:
            reason += LATER_EDITS_TEXT
        self.headline_label.setText(headline)
        self.reason_label.setText(reason)
        rollback_id = find_rollback_model_id(history)
        self.rollback_button.setVisible(rollback_id is not None)
        self.rollback_button.setText(f"Roll back to model {rollback_id}")

    def _show_tag_diffs(self, history: ModelHistory) -> None:
        """Fill the table and select its first row, or explain in the placeholder why it would be empty."""
        tag_diffs = history.diff.tag_diffs if history.diff else []
        items = [self._create_tag_item(diff) for diff in tag_diffs if diff.tag_id in self.session.tag_tree]
        self.review_button.setVisible(bool(items))
        self.tag_table.clear()
        self.tag_table.addTopLevelItems(items)
        self.body.setCurrentWidget(self._diff_view if items else self.placeholder)
        if items:
            self.tag_table.setCurrentItem(items[0])
            self.tag_table.setFocus()
        elif history.is_switching:
            self.placeholder.show_loading("The present suggestions stay until the new ones are ready.")
        elif history.diff:
            self.placeholder.show_message(
                "", "No suggestion changed, other than on photos that you had corrected yourself."
            )
        else:
            self.placeholder.show_message(
                "", "After a retrain, the photos that gained or lost a tag show here."
            )

    def _create_tag_item(self, tag_diff: TagDiff) -> QTreeWidgetItem:
        """Create the table row of one changed tag, with the cells of `COLUMN_TITLES`."""
        tree, colors = self.session.tag_tree, theme.get_colors()
        item = QTreeWidgetItem(
            [
                tree[tag_diff.tag_id].name,
                f"{tag_diff.previous_count:,}",
                f"{tag_diff.current_count:,}",
                f"+{len(tag_diff.gained_ids):,}" if tag_diff.gained_ids else "",
                f"−{len(tag_diff.lost_ids):,}" if tag_diff.lost_ids else "",
            ]
        )
        item.setData(NAME_COLUMN, TAG_ID_ROLE, tag_diff.tag_id)
        item.setToolTip(NAME_COLUMN, format_tooltip(" › ".join(tree.get_path(tag_diff.tag_id))))
        for column in range(NAME_COLUMN + 1, len(COLUMN_TITLES)):
            item.setTextAlignment(column, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        item.setForeground(GAINED_COLUMN, colors.positive)
        item.setForeground(LOST_COLUMN, colors.negative)
        return item

    def _get_selected_tag_diff(self) -> TagDiff | None:
        """Return the diff of the tag that is selected in the table, if any."""
        item = self.tag_table.currentItem()
        if not item or not self.history or not self.history.diff:
            return None
        tag_id = item.data(NAME_COLUMN, TAG_ID_ROLE)
        return next((tag_diff for tag_diff in self.history.diff.tag_diffs if tag_diff.tag_id == tag_id), None)

    def _show_changed_photos(self) -> None:
        """Show the photos that gained and lost the selected tag. An empty grid is hidden."""
        tag_diff = self._get_selected_tag_diff()
        if tag_diff is None:
            return
        tag_name = self.session.tag_tree.tags_by_id[tag_diff.tag_id].name
        for label, grid, verb, photo_ids in (
            (self.gained_label, self.gained_grid, "gained", tag_diff.gained_ids),
            (self.lost_label, self.lost_grid, "lost", tag_diff.lost_ids),
        ):
            label.setText(f"{format_count(len(photo_ids), 'photo')} {verb} “{tag_name}”")
            grid.set_photos(photo_ids)
            label.setVisible(bool(photo_ids))
            grid.setVisible(bool(photo_ids))

    def _show_models(self, history: ModelHistory) -> None:
        """Rebuild the list of models, the newest first."""
        self.use_buttons_by_model_id = {}
        cards = [
            self._create_model_card(model, is_active=model == history.active_model)
            for model in reversed(history.models)
        ]
        self._model_list.setWidget(create_frame("", create_column(*cards, None)))

    def _create_model_card(self, model: ModelRecord, *, is_active: bool) -> QFrame:
        """Create a card with the model's kind, date and outcome, and a Use button unless it is active."""
        created_at = datetime.fromtimestamp(model.created_at)
        subtitle = f"{created_at.day} {created_at:%b %Y, %H:%M}"
        if not model.is_adopted:
            subtitle += " · not adopted"
        titles = create_column(
            create_label(f"{model.id} · {LABELS_BY_MODEL_KIND[model.kind]}", "section"),
            create_label(subtitle, "dim"),
            spacing=0,
        )
        status_widget = create_label("In use") if is_active else self._create_use_button(model.id)
        layout = create_column(
            create_row(titles, None, status_widget), create_label(model.message, should_wrap=True), margin=10
        )
        return create_frame("banner" if is_active else "toast", layout)

    def _create_use_button(self, model_id: int) -> QPushButton:
        """Create the button that activates a model, and add it to `use_buttons_by_model_id`."""
        button = self.create_button("Use", partial(self._activate_model, model_id))
        button.setAccessibleName(f"Use model {model_id}")
        self.use_buttons_by_model_id[model_id] = button
        return button

    def _roll_back_model(self) -> None:
        """Activate the model that was in use before the active one, if it is older."""
        rollback_id = find_rollback_model_id(self.history) if self.history else None
        if rollback_id is not None:
            self._activate_model(rollback_id)

    def _activate_model(self, model_id: int) -> None:
        self.session.submit_edit(partial(self.library.models.activate_model, model_id))


def _create_tag_table() -> QTreeWidget:
    """Create an empty table with the columns of `COLUMN_TITLES`, in which the name column stretches."""
    table = QTreeWidget()
    table.setAccessibleName("Changed tags")
    table.setRootIsDecorated(False)
    table.setUniformRowHeights(True)
    table.setHeaderLabels(COLUMN_TITLES)
    table.setObjectName("tags")
    table.setFixedWidth(350)
    table.headerItem().setTextAlignment(NAME_COLUMN, Qt.AlignmentFlag.AlignLeft)
    header = table.header()
    header.setDefaultAlignment(Qt.AlignmentFlag.AlignRight)
    header.setStretchLastSection(False)
    header.setSectionsMovable(False)
    header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
    header.setSectionResizeMode(NAME_COLUMN, QHeaderView.ResizeMode.Stretch)
    return table


def _create_scroll_area() -> QScrollArea:
    """Create a frameless area that scrolls only vertically and does not take the focus."""
    scroll_area = QScrollArea(widgetResizable=True)
    scroll_area.setFrameShape(QFrame.Shape.NoFrame)
    scroll_area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    return scroll_area
