"""The tag editor, which displays the tags of the selected photos and saves each annotation immediately."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QWidget

from tagger_app.catalog.database import Change
from tagger_app.library import Library
from tagger_app.text import format_count, format_not_reviewed_notice
from tagger_app.ui.live_query import LiveQuery
from tagger_app.ui.session import Session
from tagger_app.ui.tag_editor.rows import TagRow, build_multi_photo_rows, build_single_photo_rows
from tagger_app.ui.tag_editor.view import TagListView
from tagger_app.ui.widgets.layouts import create_column, create_row
from tagger_app.ui.widgets.message_boxes import ask_confirmation
from tagger_app.ui.widgets.tag_input import TagInput

MAX_SAMPLE_SIZE = 300  # the rows of a larger selection are estimated from at most this many photos
MAX_PHOTOS_WITHOUT_CONFIRMATION = 500
WATCHED_CHANGES = Change.TAGS | Change.ANNOTATIONS | Change.PREDICTIONS | Change.MODELS


class LoadedRows(NamedTuple):
    """The rows of the tag list, and the model that their scores come from."""

    model_id: int
    rows: list[TagRow]


class TagEditor(QWidget):
    """A tag list above a field for adding tags. It reloads the list when the catalog changes."""

    typing_finished = Signal()  # the owner can move the keyboard focus back to the photos
    loaded = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.photo_ids: Sequence[int] = ()
        self.is_ready = False  # whether the displayed rows belong to `photo_ids`
        self._session = session
        self._model_id = 0
        self.tag_list = TagListView()
        self.tag_input = TagInput(session)
        self._rows_query = LiveQuery(
            session, self, WATCHED_CHANGES, self._build_request, self._on_rows_loaded, min_cooldown_ms=0
        )
        self.tag_list.annotation_changed.connect(self._save_annotation)
        self.tag_input.tag_chosen.connect(self._add_tag)
        self.input_row = create_row(self.tag_input, spacing=6)
        self.setLayout(create_column(self.tag_list, self.input_row))

    def set_photos(self, photo_ids: Sequence[int]) -> None:
        """Start loading the tags of `photo_ids`. `is_ready` is false until they are displayed."""
        if photo_ids != self.photo_ids:
            self.photo_ids = photo_ids
            self.is_ready = False
            self._rows_query.refresh()
            if not photo_ids:
                self.tag_list.set_rows([])

    def mark_reviewed(
        self, *, is_random_sample: bool = False, on_submitted: Callable[[], object] | None = None
    ) -> None:
        """Confirm the photos' suggested tags and mark the photos as reviewed.

        `is_random_sample` records that the review queue drew them at random. `on_submitted` is called
        when the edit has been queued, before it is saved.
        """
        session, photo_ids = self._session, self.photo_ids

        def save_review() -> None:
            skipped_count = session.library.annotations.annotate_photos(
                photo_ids, mark_reviewed=True, is_random_sample=is_random_sample
            )
            if skipped_count:
                session.message_posted.emit(format_not_reviewed_notice(skipped_count))

        self._submit_edit("Confirm", "every suggested tag", save_review, on_submitted)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """On Escape, clear the input field and emit `typing_finished`."""
        if event.key() == Qt.Key.Key_Escape and (self.tag_input.hasFocus() or self.tag_list.hasFocus()):
            self.tag_input.clear()
            self.typing_finished.emit()
        else:
            event.ignore()

    def _build_request(self) -> Callable[[], LoadedRows] | None:
        """Return the call that loads the rows of `photo_ids`, or None if there are no photos."""
        if not self.photo_ids:
            return None
        displayed_tag_ids = [row.tag_id for row in self.tag_list.rows] if self.is_ready else []
        return partial(_load_rows, self._session.library, self.photo_ids, displayed_tag_ids)

    def _on_rows_loaded(self, loaded_rows: LoadedRows) -> None:
        """Display the rows. They are reordered for new photos, or for a new model unless a row is hovered."""
        has_new_model = loaded_rows.model_id != self._model_id
        should_reorder = not self.is_ready or (has_new_model and not self.tag_list.is_hovered)
        self.tag_list.set_rows(loaded_rows.rows, should_keep_order=not should_reorder)
        self._model_id = loaded_rows.model_id
        self.is_ready = True
        self.loaded.emit()

    def _save_annotation(self, tag_id: int, is_positive: bool | None) -> None:
        """Confirm or reject `tag_id` on the photos, or clear its annotations if `is_positive` is None."""
        if not self.is_ready:  # the row belongs to the previous photos
            return
        annotations = self._session.library.annotations
        name = next((row.name for row in self.tag_list.rows if row.tag_id == tag_id), "this tag")
        if is_positive is None:
            clear = partial(annotations.clear_annotations, self.photo_ids, tag_id)
            self._submit_edit("Clear", f"“{name}”", clear)
        elif is_positive:
            confirm = partial(annotations.annotate_photos, self.photo_ids, add=[tag_id])
            self._submit_edit("Confirm", f"“{name}”", confirm)
        else:
            reject = partial(annotations.annotate_photos, self.photo_ids, remove=[tag_id])
            self._submit_edit("Reject", f"“{name}”", reject)

    def _add_tag(self, tag: int | str) -> None:
        """Confirm `tag`, an id or the path of a new tag, on the photos, and clear the input field."""
        add = partial(self._session.library.annotations.annotate_photos, self.photo_ids, add=[tag])
        self._submit_edit("Add", f"“{self.tag_input.text()}”", add)
        self.tag_input.clear()
        self.typing_finished.emit()

    def _submit_edit(
        self,
        verb: str,
        target: str,
        edit: Callable[[], object],
        on_submitted: Callable[[], object] | None = None,
    ) -> None:
        """Queue `edit`. For a large selection, first ask "`verb` `target` on N photos?"."""

        def queue_edit() -> None:
            self._session.submit_edit(edit)
            if on_submitted:
                on_submitted()

        if len(self.photo_ids) > MAX_PHOTOS_WITHOUT_CONFIRMATION:
            question = f"{verb} {target} on {format_count(len(self.photo_ids), 'photo')}?"
            message_box = ask_confirmation(self, question, verb, queue_edit)
            # The list already displays the annotation, so it must be reloaded if the user cancels.
            message_box.finished.connect(self._rows_query.refresh)
        elif self.photo_ids:
            queue_edit()


def _load_rows(library: Library, photo_ids: Sequence[int], displayed_tag_ids: list[int]) -> LoadedRows:
    """Read the tags of `photo_ids`, or of an evenly spaced sample of them, and build the rows. Blocks.

    For one photo, the catalog returns only the few unapplied tags closest to their thresholds, and an edit
    can change which those are. Any scored tag among `displayed_tag_ids` that it omits is added back, so that
    the row numbers do not shift.
    """
    stride = math.ceil(len(photo_ids) / MAX_SAMPLE_SIZE)
    sample_ids = photo_ids[::stride]
    model_id = library.models.get_serving_model().id
    tags_by_photo = library.photos.get_photo_tags(sample_ids)
    tree = library.tags.get_tree()
    if len(photo_ids) > 1:
        is_sample = len(sample_ids) < len(photo_ids)
        return LoadedRows(model_id, build_multi_photo_rows(tree, tags_by_photo.values(), is_sample=is_sample))

    photo_id = photo_ids[0]
    photo_tags = list(tags_by_photo[photo_id])
    current_tag_ids = {tag.tag_id for tag in photo_tags}
    displaced_tag_ids = {tag_id for tag_id in displayed_tag_ids if tag_id in tree} - current_tag_ids
    if displaced_tag_ids:
        displaced_tags = library.photos.get_requested_tags([photo_id], list(displaced_tag_ids), {})[photo_id]
        scored_tags = [tag for tag in displaced_tags if tag.region_index is not None]
        photo_tags += scored_tags
    return LoadedRows(model_id, build_single_photo_rows(tree, photo_tags))
