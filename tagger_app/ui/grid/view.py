"""The photo grid widget. Its cost depends on the number of visible cells, not on the number of photos."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from PySide6.QtCore import QAbstractTableModel, QEvent, QItemSelectionModel, QPoint, QRect, QSize, Qt, Signal
from PySide6.QtGui import QHelpEvent, QKeyEvent, QKeySequence, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QHeaderView, QTableView, QToolTip

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.ui.grid.layout import compute_layout
from tagger_app.ui.grid.painter import CellState, compute_image_rect, describe_tile, paint_cell
from tagger_app.ui.grid.selection import Selection
from tagger_app.ui.grid.thumbnail_cache import ThumbnailCache
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import format_tooltip

Key = Qt.Key
Modifier = Qt.KeyboardModifier

DEFAULT_CELL_WIDTH = 176
OPEN_KEYS = (Key.Key_Space, Key.Key_Return, Key.Key_Enter)


class _ScrollAnchor(NamedTuple):
    """A cell that keeps its vertical position on screen when the grid is laid out again."""

    cell_index: int  # -1 if no cell is visible
    top: int  # the y coordinate of the cell in the viewport


class _GridModel(QAbstractTableModel):
    """Gives the table view its row and column counts, and gives screen readers the text of each cell."""

    def __init__(self, grid: PhotoGrid) -> None:
        super().__init__(grid)
        self._grid = grid
        self.row_count = 0
        self.column_count = 1

    def set_shape(self, row_count: int, column_count: int) -> None:
        """Set the row and column counts, resetting the model only if they differ."""
        if (row_count, column_count) != (self.row_count, self.column_count):
            self.beginResetModel()
            self.row_count, self.column_count = row_count, column_count
            self.endResetModel()

    def rowCount(self, _parent: Any = None) -> int:
        return self.row_count

    def columnCount(self, _parent: Any = None) -> int:
        return self.column_count

    def data(self, model_index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        index = model_index.row() * self.column_count + model_index.column()
        if role == Qt.ItemDataRole.AccessibleTextRole and index < len(self._grid.photo_ids):
            return self._grid.describe_cell(index)
        return None


class PhotoGrid(QTableView):
    """A scrolling grid of thumbnails. Each `index` below is a position in `photo_ids`.

    A grid without `is_selectable` has only a keyboard cursor, and Space picks the photo under it.
    """

    selection_changed = Signal()  # the selection or the cursor
    photo_picked = Signal(int)  # a photo id, after a left click or its keyboard equivalent
    photo_opened = Signal(int)  # a photo id, after a double click, Enter or Space in a selectable grid
    visible_photos_changed = Signal(list)  # the ids of the photos in the viewport

    def __init__(self, session: Session, *, is_selectable: bool = True, has_captions: bool = True) -> None:
        super().__init__(showGrid=False)
        self.setAccessibleName("Photos")
        self.setTabKeyNavigation(False)
        self.setMouseTracking(True)
        self.thumbnail_cache = ThumbnailCache(session, self)
        self.selection = Selection([])
        self._is_selectable = is_selectable
        self._has_captions = has_captions
        self._marks_by_photo: Mapping[int, TagState] = {}
        self._faded_ids: Collection[int] = ()
        self._preferred_cell_width = DEFAULT_CELL_WIDTH
        self._cell_size = QSize(1, 1)
        self._hovered_index = -1
        self._model = _GridModel(self)
        self.setModel(self._model)
        self.setObjectName("grid")
        self.setSelectionMode(QTableView.SelectionMode.NoSelection)  # Qt's own ranges would be rectangles
        self.setAutoScroll(False)
        self.setVerticalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        for header in (self.horizontalHeader(), self.verticalHeader()):
            header.hide()
            header.setMinimumSectionSize(1)
            header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        self.thumbnail_cache.tiles_loaded.connect(self.viewport().update)
        self.verticalScrollBar().valueChanged.connect(self._request_visible_tiles)

    @property
    def photo_ids(self) -> list[int]:
        return self.selection.photo_ids

    def set_photos(self, photo_ids: list[int], *, keep_position: bool = False) -> None:
        """Replace the photos. With `keep_position`, the selection and scroll position follow their photos."""
        anchor = self._get_scroll_anchor()
        previous_ids, previous_selected_count = self.photo_ids, len(self.selection)
        self.selection = self.selection.remap_to(photo_ids) if keep_position else Selection(photo_ids)
        self._faded_ids = ()
        is_scrolled = self.verticalScrollBar().value() != 0
        if keep_position and anchor.cell_index >= 0 and is_scrolled:
            new_index = self.selection.find_index(previous_ids[anchor.cell_index])
            if new_index >= 0:
                anchor = anchor._replace(cell_index=new_index)
        else:
            anchor = _ScrollAnchor(cell_index=0, top=0)
        self._update_layout(anchor)
        if previous_selected_count != len(self.selection) or not keep_position:
            self.selection_changed.emit()

    def set_cell_width(self, preferred_width: int) -> None:
        """Make cells about `preferred_width` pixels wide. 0 (`FIT_ALL`) fits all photos in the viewport."""
        anchor = self._get_scroll_anchor()
        self._preferred_cell_width = preferred_width
        self._update_layout(anchor)

    def set_marks(self, marks_by_photo: Mapping[int, TagState]) -> None:
        """Show a check mark on confirmed photos, and a cross on those rejected or below the threshold."""
        self._marks_by_photo = marks_by_photo
        self.viewport().update()

    def set_faded_photos(self, photo_ids: Collection[int]) -> None:
        """Paint these photos translucent, until the next call or `set_photos`."""
        self._faded_ids = photo_ids
        self.viewport().update()

    def get_selected_ids(self) -> list[int]:
        return self.selection.get_selected_ids()

    def get_current_id(self) -> int | None:
        """Return the id of the photo under the keyboard cursor, or None if there is no cursor."""
        index = self.selection.current_index
        return self.photo_ids[index] if index >= 0 else None

    def select_index(self, index: int, *, extend: bool = False, keep_selection: bool = False) -> None:
        """Move the cursor to `index`, clamped to the list, and select the photo there as a click would.

        `extend` corresponds to Shift, and `keep_selection` to Ctrl.
        """
        if not self.photo_ids:
            return
        index = self._clamp_index(index)
        if self._is_selectable:
            self.selection.select_index(index, extend=extend, keep_selection=keep_selection)
        self._move_cursor(index)
        self.selection_changed.emit()

    def scroll_to_index(self, index: int) -> None:
        """Scroll by the smallest distance that brings the cell at `index` into the viewport."""
        cell_rect, scroll_bar = self.get_cell_rect(index), self.verticalScrollBar()
        bottom_overflow = max(0, cell_rect.bottom() + 1 - self.viewport().height())
        scroll_bar.setValue(scroll_bar.value() + min(cell_rect.top(), bottom_overflow))

    def get_visible_range(self) -> range:
        """Return the indices of the cells that are at least partly in the viewport."""
        top, row_height = self.verticalOffset(), self._cell_size.height()
        first_row = top // row_height
        last_row = (top + self.viewport().height() - 1) // row_height
        column_count = self._model.column_count
        return range(first_row * column_count, min((last_row + 1) * column_count, len(self.photo_ids)))

    def get_cell_rect(self, index: int) -> QRect:
        """Return the rectangle of the cell at `index`, in viewport coordinates."""
        column_count, cell_size = self._model.column_count, self._cell_size
        row, column = divmod(index, column_count)
        left_margin = (self.viewport().width() - column_count * cell_size.width()) // 2
        x = left_margin + column * cell_size.width()
        y = row * cell_size.height() - self.verticalOffset()
        return QRect(QPoint(x, y), cell_size)

    def find_index_at(self, position: QPoint) -> int:
        """Return the index of the cell at `position` in the viewport, or -1 if there is none."""
        for index in self.get_visible_range():
            if self.get_cell_rect(index).contains(position):
                return index
        return -1

    def describe_cell(self, index: int) -> str:
        """Return the file name, status and tags of the photo at `index`, or "" if it has not loaded."""
        return describe_tile(self.thumbnail_cache.get_tile(self.photo_ids[index]))

    def selectAll(self) -> None:
        self._set_all_selected(True)

    def clearSelection(self) -> None:
        self._set_all_selected(False)

    def paintEvent(self, event: QPaintEvent) -> None:
        """Paint all exposed cells in one call. An item delegate would wait for the GIL again at each cell."""
        caption_height = self._get_caption_height()
        focused_index = self.selection.current_index if self.hasFocus() else -1
        with QPainter(self.viewport()) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for index in self.get_visible_range():
                cell_rect = self.get_cell_rect(index)
                if not cell_rect.intersects(event.rect()):
                    continue
                photo_id = self.photo_ids[index]
                is_selected = bool(self.selection.mask[index])
                state = CellState(
                    is_selected=is_selected,
                    has_focus_ring=index == focused_index and not is_selected,
                    is_hovered=index == self._hovered_index,
                    is_faded=photo_id in self._faded_ids,
                    mark=self._marks_by_photo.get(photo_id),
                )
                paint_cell(painter, cell_rect, caption_height, self.thumbnail_cache.get_tile(photo_id), state)

    def viewportEvent(self, event: QEvent) -> bool:
        """Show tooltips, end hovering when the pointer leaves, and lay out again when the size changes."""
        if isinstance(event, QHelpEvent):
            index = self.find_index_at(event.pos())
            tooltip = format_tooltip(self.describe_cell(index) if index >= 0 else "")
            QToolTip.showText(event.globalPos(), tooltip, self.viewport(), self.get_cell_rect(index))
            return True
        if event.type() == QEvent.Type.Leave:
            self._set_hovered_index(-1)
        elif event.type() in (QEvent.Type.Resize, QEvent.Type.Show, QEvent.Type.DevicePixelRatioChange):
            self._update_layout(self._get_scroll_anchor())
        return super().viewportEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._set_hovered_index(self.find_index_at(event.position().toPoint()))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        """Select the clicked photo, or clear the selection after a plain click outside the cells."""
        index, modifiers = self.find_index_at(event.position().toPoint()), event.modifiers()
        if index < 0:
            if not modifiers:
                self.clearSelection()
        elif event.button() == Qt.MouseButton.LeftButton:
            has_shift, has_control = (
                Modifier.ShiftModifier in modifiers,
                Modifier.ControlModifier in modifiers,
            )
            self.select_index(index, extend=has_shift, keep_selection=has_control)
            self.photo_picked.emit(self.photo_ids[index])
        elif not self.selection.mask[index]:  # a right click inside the selection keeps it, for the menu
            self.select_index(index)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        """Open the photo after a plain left double click. Treat any other as a second single click."""
        if not self._is_selectable or event.modifiers() or event.button() != Qt.MouseButton.LeftButton:
            self.mousePressEvent(event)
        elif (index := self.find_index_at(event.position().toPoint())) >= 0:
            self.photo_opened.emit(self.get_current_id() or self.photo_ids[index])

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Handle the keys that navigate, pick, open, select all and deselect."""
        key, cursor_index = event.key(), self.selection.current_index
        has_control = Modifier.ControlModifier in event.modifiers()
        target_index = self._get_navigation_target(key)
        if target_index is not None:
            self._navigate_to(target_index, event)
        elif key == Key.Key_Space and cursor_index >= 0 and (has_control or not self._is_selectable):
            self.select_index(cursor_index, keep_selection=True)
            self.photo_picked.emit(self.photo_ids[cursor_index])
        elif key in OPEN_KEYS and cursor_index >= 0 and self._is_selectable:
            self.photo_opened.emit(self.photo_ids[cursor_index])
        elif event.matches(QKeySequence.StandardKey.SelectAll):
            self.selectAll()
        elif key == Key.Key_Escape and self.selection:
            self.clearSelection()
        else:
            event.ignore()

    def _get_navigation_target(self, key: int) -> int | None:
        """Return the unclamped index that `key` moves the cursor to, or None if it does not navigate."""
        if not self.photo_ids:
            return None
        if key == Key.Key_Home:
            return 0
        if key == Key.Key_End:
            return len(self.photo_ids) - 1
        row_step = self._model.column_count
        page_step = row_step * max(1, self.viewport().height() // self._cell_size.height())
        steps_by_key: dict[int, int] = {
            Key.Key_Left: -1,
            Key.Key_Right: 1,
            Key.Key_Up: -row_step,
            Key.Key_Down: row_step,
            Key.Key_PageUp: -page_step,
            Key.Key_PageDown: page_step,
        }
        if key not in steps_by_key:
            return None
        if self.selection.current_index < 0:
            return self.get_visible_range().start
        return self.selection.current_index + steps_by_key[key]

    def _navigate_to(self, index: int, event: QKeyEvent) -> None:
        """Select `index` after a navigation key. With Ctrl, the arrow and page keys move only the cursor."""
        key, modifiers = event.key(), event.modifiers()
        if key == Key.Key_Up and index < 0:  # already in the first row
            return
        if Modifier.ControlModifier in modifiers and key not in (Key.Key_Home, Key.Key_End):
            self._move_cursor(self._clamp_index(index))
        else:
            self.select_index(index, extend=Modifier.ShiftModifier in modifiers)

    def _clamp_index(self, index: int) -> int:
        return min(max(index, 0), len(self.photo_ids) - 1)

    def _set_all_selected(self, is_selected: bool) -> None:
        if self._is_selectable:
            self.selection.set_all_selected(is_selected)
            self.viewport().update()
            self.selection_changed.emit()

    def _set_hovered_index(self, index: int) -> None:
        """Move the hover highlight to `index`, or remove it for -1, repainting only the two cells."""
        if index != self._hovered_index:
            self.viewport().update(self.get_cell_rect(self._hovered_index))
            self.viewport().update(self.get_cell_rect(index))
            self._hovered_index = index

    def _move_cursor(self, index: int) -> None:
        """Move the keyboard cursor and Qt's current index to `index`, and scroll it into view."""
        self.selection.current_index = index
        model_index = self._model.index(*divmod(index, self._model.column_count))
        self.selectionModel().setCurrentIndex(model_index, QItemSelectionModel.SelectionFlag.NoUpdate)
        self.scroll_to_index(index)
        self.viewport().update()

    def _get_caption_height(self) -> int:
        return self.fontMetrics().height() + 2 if self._has_captions else 0

    def _get_scroll_anchor(self) -> _ScrollAnchor:
        """Return the cursor's cell as the anchor if it is visible, or else the first visible cell."""
        visible_range, cursor_index = self.get_visible_range(), self.selection.current_index
        if not visible_range:
            return _ScrollAnchor(cell_index=-1, top=0)
        index = cursor_index if cursor_index in visible_range else visible_range.start
        return _ScrollAnchor(index, self.get_cell_rect(index).top())

    def _update_layout(self, anchor: _ScrollAnchor) -> None:
        """Recompute the rows, columns and cell size, and scroll so that `anchor` keeps its position."""
        row_count, column_count, self._cell_size = compute_layout(
            self.viewport().size(),
            len(self.photo_ids),
            self._preferred_cell_width,
            self._get_caption_height(),
        )
        column_width, row_height = self._cell_size.width(), self._cell_size.height()
        self._model.set_shape(row_count, column_count)
        if self.verticalHeader().defaultSectionSize() != row_height:
            self.verticalHeader().setDefaultSectionSize(row_height)
        self.horizontalHeader().setDefaultSectionSize(column_width)
        self.updateGeometries()
        anchor_row = max(anchor.cell_index, 0) // column_count
        self.verticalScrollBar().setSingleStep(row_height // 4)
        self.verticalScrollBar().setValue(anchor_row * row_height - anchor.top)
        self.viewport().update()
        self._request_visible_tiles()

    def _request_visible_tiles(self) -> None:
        """Request tiles for the viewport, and prefetch one screen below it and half a screen above it."""
        if not self.isVisible():
            return
        visible_range = self.get_visible_range()
        start, stop, cell_count = visible_range.start, visible_range.stop, len(visible_range)
        visible_ids = self.photo_ids[start:stop]
        ids_below = self.photo_ids[stop : stop + cell_count]
        ids_above = self.photo_ids[max(0, start - cell_count // 2) : start]
        image_rect = compute_image_rect(QRect(QPoint(), self._cell_size), self._get_caption_height())
        pixel_ratio = self.devicePixelRatioF()
        target_size = QSize(int(image_rect.width() * pixel_ratio), int(image_rect.height() * pixel_ratio))
        self.thumbnail_cache.request_tiles(visible_ids, ids_below + ids_above, target_size)
        self.visible_photos_changed.emit(visible_ids)
