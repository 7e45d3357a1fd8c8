"""A grid of photos, each of which the user marks as positive or negative for one tag."""

from collections.abc import Mapping

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.ui.grid.view import PhotoGrid
from tagger_app.ui.session import Session

type AnnotationsByPhoto = dict[int, bool | None]  # True is positive, False negative, None "not sure"


class AnnotationGrid(PhotoGrid):
    """A batch of photos with unsaved annotations.

    A click or Space toggles a photo's annotation. With Shift, it applies to the range of photos since
    the last one toggled. A right click or Delete toggles "not sure".
    """

    annotations_changed = Signal()
    photo_hovered = Signal(int)  # the id of the photo under the pointer or the keyboard cursor

    def __init__(self, session: Session) -> None:
        super().__init__(session, is_selectable=False, has_captions=False)
        self.annotations: AnnotationsByPhoto = {}
        self._initial_annotations: Mapping[int, bool | None] = {}
        self._range_anchor_index = 0
        self.set_cell_width(0)  # size the cells so that all photos fit
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        self.photo_picked.connect(self._toggle_photo)
        self.selection_changed.connect(lambda: self._emit_hovered_photo(self.selection.current_index))

    @property
    def is_loaded(self) -> bool:
        """Whether there is a batch and all of its thumbnails have been loaded."""
        return bool(self.photo_ids) and all(map(self.thumbnail_cache.get_tile, self.photo_ids))

    def load_batch(self, initial_annotations: Mapping[int, bool | None]) -> None:
        """Display the photos whose ids are the keys of `initial_annotations`, in that order."""
        self._initial_annotations = initial_annotations
        self.annotations = dict(initial_annotations)
        self._range_anchor_index = 0
        self.set_photos(list(initial_annotations))
        self._update_annotations({})
        self._emit_hovered_photo(0)

    def list_photo_ids(self, *, is_positive: bool) -> list[int]:
        """Return the photos that are marked as positive, or those that are marked as negative."""
        return [photo_id for photo_id, annotation in self.annotations.items() if annotation is is_positive]

    def format_counts(self) -> str:
        """Return the numbers of positive and negative photos, as in "19 yes, 1 no"."""
        positive_count = len(self.list_photo_ids(is_positive=True))
        negative_count = len(self.list_photo_ids(is_positive=False))
        return f"{positive_count} yes, {negative_count} no"

    def annotate_all(self, is_positive: bool) -> None:
        """Mark every photo of the batch as positive, or every photo as negative."""
        self._update_annotations(dict.fromkeys(self.photo_ids, is_positive))

    def viewportEvent(self, event: QEvent) -> bool:
        """Suppress tooltips, which would cover the neighboring photos."""
        return event.type() == QEvent.Type.ToolTip or super().viewportEvent(event)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        index = self.find_index_at(event.position().toPoint())
        if index >= 0 and event.button() == Qt.MouseButton.RightButton:
            self._toggle_not_sure(index)
        elif index >= 0 and Qt.KeyboardModifier.ShiftModifier in event.modifiers():
            self._toggle_range(index)
        else:
            super().mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        super().mouseMoveEvent(event)
        self._emit_hovered_photo(self.find_index_at(event.position().toPoint()))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        index, key = self.selection.current_index, event.key()
        is_shift_held = Qt.KeyboardModifier.ShiftModifier in event.modifiers()
        if index >= 0 and key in (Qt.Key.Key_Delete, Qt.Key.Key_Backspace):
            self._toggle_not_sure(index)
        elif index >= 0 and key == Qt.Key.Key_Space and is_shift_held:
            self._toggle_range(index)
        else:
            super().keyPressEvent(event)

    def _toggle_photo(self, photo_id: int) -> None:
        """Make a positive photo negative and any other positive. The next range starts at this photo."""
        self._range_anchor_index = self.photo_ids.index(photo_id)
        self._update_annotations({photo_id: not self.annotations[photo_id]})

    def _toggle_range(self, index: int) -> None:
        """Toggle the photo at `index`, and copy its annotation to all photos back to the last one toggled."""
        first_index, last_index = sorted((self._range_anchor_index, index))
        self._range_anchor_index = index
        self.select_index(index)
        is_positive = not self.annotations[self.photo_ids[index]]
        self._update_annotations(dict.fromkeys(self.photo_ids[first_index : last_index + 1], is_positive))

    def _toggle_not_sure(self, index: int) -> None:
        """Mark the photo at `index` as "not sure", or restore its initial annotation if it already is.

        A photo that also started as "not sure" becomes negative.
        """
        photo_id = self.photo_ids[index]
        if self.annotations[photo_id] is None:
            self._update_annotations({photo_id: bool(self._initial_annotations[photo_id])})
        else:
            self._update_annotations({photo_id: None})

    def _update_annotations(self, updates: AnnotationsByPhoto) -> None:
        """Apply `updates`, redraw every photo's mark, and emit `annotations_changed`."""
        self.annotations.update(updates)
        marks_by_photo = dict.fromkeys(self.list_photo_ids(is_positive=True), TagState.CONFIRMED)
        for photo_id in self.list_photo_ids(is_positive=False):
            # REJECTED dims a photo. One that started as negative stays bright, as it still needs checking.
            was_positive = self._initial_annotations[photo_id]
            marks_by_photo[photo_id] = TagState.REJECTED if was_positive else TagState.BELOW
        self.set_marks(marks_by_photo)
        self.set_faded_photos(
            [photo_id for photo_id, annotation in self.annotations.items() if annotation is None]
        )
        self.annotations_changed.emit()

    def _emit_hovered_photo(self, index: int) -> None:
        if 0 <= index < len(self.photo_ids):
            self.photo_hovered.emit(self.photo_ids[index])
