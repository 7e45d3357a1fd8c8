"""A list of tags, each with its score, its threshold, and buttons to confirm and reject it."""

from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import QEvent, QPoint, QRect, Qt, Signal
from PySide6.QtGui import QContextMenuEvent, QFocusEvent, QHelpEvent, QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QListWidget, QMenu, QToolTip

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.ui.tag_editor.delegate import BUTTON_STATES, HoverTarget, TagRowDelegate
from tagger_app.ui.tag_editor.rows import TagRow, merge_rows
from tagger_app.ui.widgets.factories import format_tooltip, show_context_menu

BUTTON_SIZE = 24  # in pixels
NUMBERED_ROW_COUNT = 9  # the rows that the keys 1 to 9 toggle
# True confirms a tag, False rejects it, and None clears its annotation.
ANNOTATIONS_BY_MENU_TEXT = {"Confirm\tY": True, "Reject\tN": False, "Leave it to the model\tBackspace": None}
ANNOTATIONS_BY_KEY: dict[int, bool | None] = {
    Qt.Key.Key_Y: True,
    Qt.Key.Key_N: False,
    Qt.Key.Key_Backspace: None,
    Qt.Key.Key_Delete: None,
}
NAVIGATION_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_Home, Qt.Key.Key_End)


class TagListView(QListWidget):
    """A list of `TagRow`s that the user annotates by mouse or keyboard.

    It displays an annotation immediately. The receiver of `annotation_changed` must save it.
    """

    annotation_changed = Signal(int, object)  # a tag id, and True (confirm), False (reject) or None (clear)
    region_highlighted = Signal(object)  # the image region where the row's tag scores highest, or None
    menu_requested = Signal(QMenu, int)  # a context menu to add actions to, and the id of its tag

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Tags")
        self.setMouseTracking(True)
        self.rows: list[TagRow] = []
        self.hover_target = HoverTarget()
        self.setObjectName("tags")
        self.setItemDelegate(TagRowDelegate(self, parent=self))
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.currentRowChanged.connect(self._emit_highlighted_region)

    @property
    def is_hovered(self) -> bool:
        """Whether the pointer is over a row."""
        return self.hover_target.row_index >= 0

    def set_rows(self, rows: Sequence[TagRow], *, should_keep_order: bool = False) -> None:
        """Replace the rows.

        With `should_keep_order`, the tags that are already listed keep their order, and the current row
        and the scroll position are preserved. While the pointer is over a row, no row is removed either.
        """
        if should_keep_order:
            current_tag_id = self.rows[self.currentRow()].tag_id if self.currentRow() >= 0 else None
            self.rows = merge_rows(self.rows, rows, is_pinned=self.is_hovered)
        else:
            current_tag_id = None
            self.rows = list(rows)
        self._update_items()
        scroll_position = self.verticalScrollBar().value() if should_keep_order else 0
        self.doItemsLayout()
        self.setCurrentRow(next((i for i, row in enumerate(self.rows) if row.tag_id == current_tag_id), -1))
        self.verticalScrollBar().setValue(scroll_position)
        self._emit_highlighted_region()

    def toggle_row(self, row_index: int) -> None:
        """Reject the row's tag if it is applied, and confirm it otherwise. Ignores a row past the end."""
        if row_index < len(self.rows):
            self.annotate_row(row_index, not self.rows[row_index].is_applied)

    def confirm_row(self, row_index: int) -> None:
        """Confirm the row's tag. Ignores a row past the end."""
        if row_index < len(self.rows):
            self.annotate_row(row_index, True)

    def annotate_row(self, row_index: int, is_positive: bool | None) -> None:
        """Display the row as confirmed or rejected, and emit `annotation_changed`.

        None clears the annotation. The row then stays as it is until the next `set_rows`.
        """
        row = self.rows[row_index]
        if is_positive is not None:
            state = TagState.CONFIRMED if is_positive else TagState.REJECTED
            self.rows[row_index] = row._replace(state=state, is_annotated=True)
            self.viewport().update()
        self.annotation_changed.emit(row.tag_id, is_positive)

    def has_row_focus(self, row_index: int) -> bool:
        """Return whether the list has the keyboard focus and this is its current row."""
        return self.hasFocus() and row_index == self.currentRow()

    def get_heading(self, row_index: int) -> str:
        """Return the section's heading if the row is the first of its section, and "" otherwise."""
        section = self.rows[row_index].section
        is_first_in_section = row_index == 0 or section is not self.rows[row_index - 1].section
        return section.value if is_first_in_section else ""

    def get_shortcut_text(self, row_index: int) -> str:
        """Return the digit key that toggles the row, or "" if it has none."""
        return str(row_index + 1) if row_index < NUMBERED_ROW_COUNT else ""

    def get_line_height(self) -> int:
        """Return the height in pixels of a row without a heading."""
        return max(BUTTON_SIZE + 2, self.fontMetrics().height() + 8)

    def get_line_rect(self, row_index: int) -> QRect:
        """Return the row's rectangle without its heading, in viewport coordinates."""
        item_rect = self.visualItemRect(self.item(row_index))
        line_height = self.get_line_height()
        return QRect(0, item_rect.bottom() + 1 - line_height, self.viewport().width(), line_height)

    def get_button_rect(self, row_index: int, button: TagState) -> QRect:
        """Return the rectangle of the row's button that sets the state `button`, in viewport coordinates."""
        line_rect = self.get_line_rect(row_index)
        position_from_right = len(BUTTON_STATES) - BUTTON_STATES.index(button)
        left = line_rect.right() - (BUTTON_SIZE + 2) * position_from_right
        top = line_rect.top() + (line_rect.height() - BUTTON_SIZE) // 2
        return QRect(left, top, BUTTON_SIZE, BUTTON_SIZE)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._set_hover_target(self._find_target_at(event.position().toPoint()))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """Apply the clicked button's annotation, or clear it if the tag already has it."""
        target = self._find_target_at(event.position().toPoint())
        self._set_hover_target(target)
        if target.button is None or event.button() != Qt.MouseButton.LeftButton:
            super().mousePressEvent(event)
        elif _has_annotation(self.rows[target.row_index], target.button):
            self.annotate_row(target.row_index, None)
        else:
            self.annotate_row(target.row_index, target.button is TagState.CONFIRMED)

    def mouseDoubleClickEvent(self, _event: QMouseEvent) -> None:
        """Ignore the second click, which would clear the annotation that the first has made."""

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        """Show the annotation actions for the current row, and those added through `menu_requested`."""
        if self.currentRow() < 0:
            return
        row = self.rows[self.currentRow()]
        menu = QMenu(self)
        for text, is_positive in ANNOTATIONS_BY_MENU_TEXT.items():
            action = menu.addAction(text, partial(self.annotation_changed.emit, row.tag_id, is_positive))
            action.setEnabled(is_positive is not None or row.is_annotated)
        self.menu_requested.emit(menu, row.tag_id)
        show_context_menu(menu, event.globalPos())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Annotate the current row or move between rows. Y and N also advance to the next row."""
        key, row_index = event.key(), self.currentRow()
        if key in ANNOTATIONS_BY_KEY and row_index >= 0:
            is_positive = ANNOTATIONS_BY_KEY[key]
            self.annotate_row(row_index, is_positive)
            next_index = row_index if is_positive is None else row_index + 1
            self.setCurrentRow(min(next_index, self.count() - 1))
        elif key == Qt.Key.Key_Space and row_index >= 0:
            self.toggle_row(row_index)
        elif key in NAVIGATION_KEYS:
            super().keyPressEvent(event)
        else:
            event.ignore()

    def focusInEvent(self, event: QFocusEvent) -> None:
        super().focusInEvent(event)
        self._emit_highlighted_region()

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        self._emit_highlighted_region()

    def viewportEvent(self, event: QEvent) -> bool:
        """Show tooltips for rows and buttons, and clear the hover target when the pointer leaves."""
        if isinstance(event, QHelpEvent):
            target = self._find_target_at(event.pos())
            text = (
                _describe_target(self.rows[target.row_index], target.button) if target.row_index >= 0 else ""
            )
            QToolTip.showText(event.globalPos(), format_tooltip(text), self)
            return True
        if event.type() == QEvent.Type.Leave:
            self._set_hover_target(HoverTarget())
        return super().viewportEvent(event)

    def _update_items(self) -> None:
        """Keep one list item for each row. Its text is not painted, but screen readers use it."""
        while self.count() > len(self.rows):
            self.takeItem(self.count() - 1)
        self.addItems([""] * (len(self.rows) - self.count()))
        for row_index, row in enumerate(self.rows):
            self.item(row_index).setText(" ".join(_describe_row(row).splitlines()))

    def _find_target_at(self, position: QPoint) -> HoverTarget:
        """Return the row and the button at `position`, in viewport coordinates."""
        row_index = self.indexAt(position).row()
        if row_index < 0:
            return HoverTarget()
        for button in BUTTON_STATES:
            if self.get_button_rect(row_index, button).contains(position):
                return HoverTarget(row_index, button)
        return HoverTarget(row_index)

    def _set_hover_target(self, target: HoverTarget) -> None:
        if target != self.hover_target:
            self.hover_target = target
            self.viewport().update()
            self._emit_highlighted_region()

    def _emit_highlighted_region(self) -> None:
        """Emit the region of the hovered row, or else of the current row if the list has the focus."""
        row_index = self.hover_target.row_index
        if not self.is_hovered and self.hasFocus():
            row_index = self.currentRow()
        is_valid_row = 0 <= row_index < len(self.rows)
        self.region_highlighted.emit(self.rows[row_index].region_index if is_valid_row else None)


def _has_annotation(row: TagRow, state: TagState) -> bool:
    """Return whether the row is in `state` because of an annotation of its own tag."""
    return row.is_annotated and row.state is state


def _describe_row(row: TagRow) -> str:
    """Return the tag's path, with how many of several photos have it, or its state and score on one."""
    if row.coverage_text:
        return f"{row.path}: {row.coverage_text}"
    state_text = "not applied" if row.state is TagState.BELOW else row.state
    description = f"{row.path}: {state_text}"
    if row.threshold is not None:
        description += f"\nScore {row.score:.2f}, threshold {row.threshold:.2f}"
    return description


def _describe_target(row: TagRow, button: TagState | None) -> str:
    """Return the tooltip of a row's button, or of the row itself if `button` is None."""
    if button is None:
        return _describe_row(row)
    if _has_annotation(row, button):
        return "Take this back, and leave it to the model (Backspace)"
    return f"Confirm {row.name} (Y)" if button is TagState.CONFIRMED else f"Reject {row.name} (N)"
