"""Painting of the tag list's rows."""

from typing import Any, NamedTuple, Protocol

from PySide6.QtCore import QObject, QRect, QRectF, QSize, Qt
from PySide6.QtGui import QFont, QPainter, QPen
from PySide6.QtWidgets import QStyledItemDelegate

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.ui import theme
from tagger_app.ui.icons import draw_icon
from tagger_app.ui.tag_editor.rows import TagRow

BUTTON_STATES = (TagState.CONFIRMED, TagState.REJECTED)  # the state that each button sets, left to right


class HoverTarget(NamedTuple):
    """The row and the button under the pointer."""

    row_index: int = -1  # -1 if the pointer is not over a row
    button: TagState | None = None  # one of `BUTTON_STATES`


class TagListLayout(Protocol):
    """The state and geometry that the delegate reads from the list view."""

    rows: list[TagRow]
    hover_target: HoverTarget

    def get_heading(self, row_index: int) -> str: ...
    def get_shortcut_text(self, row_index: int) -> str: ...
    def get_line_height(self) -> int: ...
    def get_line_rect(self, row_index: int) -> QRect: ...
    def get_button_rect(self, row_index: int, button: TagState) -> QRect: ...
    def has_row_focus(self, row_index: int) -> bool: ...
    def font(self) -> QFont: ...


class TagRowDelegate(QStyledItemDelegate):
    """Paints a row: an optional section heading, then its number, name, score bar and two buttons."""

    def __init__(self, tag_list: TagListLayout, parent: QObject) -> None:
        super().__init__(parent)
        self._tag_list = tag_list

    def sizeHint(self, _option: Any, index: Any) -> QSize:
        """Return the height of one line, plus that of the heading if the row starts a section."""
        tag_list = self._tag_list
        line_height = tag_list.get_line_height()
        has_heading = index.row() < len(tag_list.rows) and bool(tag_list.get_heading(index.row()))
        heading_height = line_height - 6 if has_heading else 0
        return QSize(1, line_height + heading_height)

    def paint(self, painter: QPainter, _option: Any, index: Any) -> None:
        tag_list, row_index = self._tag_list, index.row()
        row = tag_list.rows[row_index]
        line_rect = tag_list.get_line_rect(row_index)
        bar_right = tag_list.get_button_rect(row_index, BUTTON_STATES[0]).left() - 8
        bar_width = min(160, line_rect.width() * 3 // 10)
        bar_rect = QRectF(bar_right - bar_width, line_rect.center().y() - 2, bar_width, 6)
        name_rect = QRect(22, line_rect.top(), int(bar_rect.left()) - 28, line_rect.height())

        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if heading := tag_list.get_heading(row_index):
            heading_rect = line_rect.translated(0, -line_rect.height()).adjusted(6, 8, -4, 0)
            _paint_heading(painter, heading_rect, heading)
        self._paint_background(painter, line_rect, row_index)
        if shortcut_text := tag_list.get_shortcut_text(row_index):
            painter.setPen(theme.get_colors().dim_text)
            painter.drawText(line_rect.adjusted(6, 0, 0, 0), Qt.AlignmentFlag.AlignVCenter, shortcut_text)
        self._paint_name(painter, name_rect, row)
        if row.coverage_text or row.threshold is not None:
            _paint_score_bar(painter, bar_rect, row)
        for button in BUTTON_STATES:
            self._paint_button(painter, row_index, button)
        painter.restore()

    def _paint_background(self, painter: QPainter, line_rect: QRect, row_index: int) -> None:
        """Highlight the row if it has the keyboard focus or is under the pointer."""
        colors = theme.get_colors()
        is_focused = self._tag_list.has_row_focus(row_index)
        if is_focused or row_index == self._tag_list.hover_target.row_index:
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(colors.accent_soft if is_focused else theme.make_translucent(colors.hover, 170))
            painter.drawRoundedRect(line_rect, 5, 5)

    def _paint_name(self, painter: QPainter, rect: QRect, row: TagRow) -> None:
        """Draw the name, bold if confirmed and struck out if rejected, and any coverage text to its right."""
        colors = theme.get_colors()
        if row.coverage_text:
            right_aligned = Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignRight
            painter.setPen(colors.dim_text)
            painter.drawText(rect, right_aligned, row.coverage_text)
            coverage_width = painter.fontMetrics().horizontalAdvance(row.coverage_text)
            rect = rect.adjusted(0, 0, -coverage_width - 6, 0)
        font = self._tag_list.font()
        font.setBold(row.state is TagState.CONFIRMED)
        font.setStrikeOut(row.state is TagState.REJECTED)
        painter.setFont(font)
        painter.setPen(colors.text if row.is_applied else colors.dim_text)
        elided_name = painter.fontMetrics().elidedText(row.name, Qt.TextElideMode.ElideRight, rect.width())
        painter.drawText(rect, Qt.AlignmentFlag.AlignVCenter, elided_name)

    def _paint_button(self, painter: QPainter, row_index: int, button: TagState) -> None:
        """Draw the confirm or reject button.

        Its circle is solid if the tag itself has this annotation. It is outlined if the tag inherits
        the state from an ancestor or descendant, or if the button is under the pointer.
        """
        colors = theme.get_colors()
        row = self._tag_list.rows[row_index]
        rect = self._tag_list.get_button_rect(row_index, button)
        color = colors.positive if button is TagState.CONFIRMED else colors.negative
        is_solid = row.state is button and row.is_annotated
        has_circle = row.state is button or self._tag_list.hover_target == HoverTarget(row_index, button)
        icon_color = colors.dim_text
        if has_circle:
            painter.setPen(QPen(color, 1))
            painter.setBrush(color if is_solid else theme.make_translucent(color, 30))
            painter.drawEllipse(QRectF(rect).adjusted(1.5, 1.5, -1.5, -1.5))
            icon_color = colors.on_accent if is_solid else color
        confirm_icon_name = "check" if row.is_applied else "plus"
        icon_name = confirm_icon_name if button is TagState.CONFIRMED else "cross"
        draw_icon(painter, icon_name, rect.adjusted(4, 4, -4, -4), icon_color)


def _paint_heading(painter: QPainter, rect: QRect, heading: str) -> None:
    """Draw a section's heading, followed by a horizontal rule."""
    colors = theme.get_colors()
    painter.setPen(colors.dim_text)
    painter.drawText(rect, Qt.AlignmentFlag.AlignVCenter, heading)
    rule_left = rect.left() + painter.fontMetrics().horizontalAdvance(heading) + 8
    painter.fillRect(rule_left, rect.center().y() + 1, rect.right() - rule_left, 1, colors.border)


def _paint_score_bar(painter: QPainter, rect: QRectF, row: TagRow) -> None:
    """Draw a bar that is filled up to the row's score, with a tick at its threshold."""
    colors = theme.get_colors()
    fill_colors_by_state = {TagState.CONFIRMED: colors.positive, TagState.SUGGESTED: colors.accent}
    unfilled_width = (1 - min(max(row.score, 0), 1)) * rect.width()
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(colors.border)
    painter.drawRoundedRect(rect, 3, 3)
    painter.setBrush(fill_colors_by_state.get(row.state, theme.make_translucent(colors.dim_text, 190)))
    painter.drawRoundedRect(rect.adjusted(0, 0, -unfilled_width, 0), 3, 3)
    if row.threshold is not None:
        threshold_x = round(rect.left() + row.threshold * rect.width())
        painter.fillRect(QRectF(threshold_x - 1, rect.top() - 4, 2, rect.height() + 8), colors.text)
