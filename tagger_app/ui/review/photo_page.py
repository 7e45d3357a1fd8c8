"""The "Review by photo" page, which shows the photos of the review queue one at a time with their tags."""

from functools import partial
from typing import NamedTuple

from PySide6.QtWidgets import QStackedWidget, QWidget

from tagger_app.catalog.database import Change
from tagger_app.catalog.undo import UndoStep
from tagger_app.errors import TaggerError
from tagger_app.text import format_count
from tagger_app.ui.photo_text import format_file_name
from tagger_app.ui.session import Session
from tagger_app.ui.tag_editor.editor import TagEditor
from tagger_app.ui.tag_editor.view import NUMBERED_ROW_COUNT
from tagger_app.ui.widgets.factories import create_action, create_dim_label
from tagger_app.ui.widgets.image_view import ImageView
from tagger_app.ui.widgets.layouts import create_bar, create_column, create_frame, create_row
from tagger_app.ui.widgets.page import Page
from tagger_app.ui.widgets.placeholder import Placeholder

FETCH_SIZE = 40  # the number of new photos that one request adds to the queue
REFILL_THRESHOLD = 10  # more photos are requested when at most this many remain
HINT_TEXT = "1–9 switch a tag on or off  ·  T adds one  ·  Enter: the tags are right"


class QueueEntry(NamedTuple):
    """A photo in the review queue."""

    photo_id: int
    is_random_sample: bool  # it was drawn at random, and not for the model's uncertainty


class PageEdit(NamedTuple):
    """An edit made on this page, recorded so that undoing it can return to its photo."""

    queue_index: int
    is_first_review: bool  # the edit added the photo to the page's count of reviewed photos


class PhotoReviewPage(Page):
    """A large image beside its tag editor. Enter marks the photo as reviewed and shows the next."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "Review by photo")
        self.queue: list[QueueEntry] = []
        self.queue_index = 0  # equals `len(queue)` when there is no photo to show
        self._reviewed_indices: set[int] = set()
        self._edits: list[PageEdit] = []
        self._is_fetching = False
        self._is_exhausted = False  # the last request returned no new photos

        self.image_view = ImageView(session, is_zoomable=True)
        self.editor = TagEditor(session)
        self.editor.setFixedWidth(340)
        self.placeholder = Placeholder()
        self.name_label = create_dim_label()
        self.count_label = create_dim_label()
        self.previous_button = self.create_button(
            "Previous", lambda: self._show_queue_index(self.queue_index - 1), "Left", icon_name="left"
        )
        self.skip_button = self.create_button(
            "Skip", lambda: self._show_queue_index(self.queue_index + 1), "Right", "S", icon_name="right"
        )
        self.accept_button = self.create_button(
            "Looks right", self.run_default_action, role="primary", icon_name="check"
        )
        self.accept_button.setToolTip("Mark it reviewed and show the next photo (Enter)")
        self._photo_view = self._create_photo_view()
        self.body = QStackedWidget()
        self.body.addWidget(self.placeholder)
        self.body.addWidget(self._photo_view)
        self.build_layout([self.name_label, None, self.count_label], self.body)

        self._add_shortcuts()
        self._connect_signals()
        self._show_queue_index(0)

    @property
    def photo_id(self) -> int | None:
        """The id of the current photo, or None at the end of the queue."""
        return self.queue[self.queue_index].photo_id if self.queue_index < len(self.queue) else None

    @property
    def is_loaded(self) -> bool:
        """Whether the displayed image and tags are those of the current photo."""
        displayed_photo = self.image_view.photo
        return self.editor.is_ready and displayed_photo is not None and displayed_photo.id == self.photo_id

    def run_default_action(self) -> None:
        """Mark a loaded photo as reviewed and show the next one, or click the placeholder's button."""
        if self.is_loaded:
            self.editor.mark_reviewed(is_random_sample=self.queue[self.queue_index].is_random_sample)
            self._record_edit(is_first_review=self.queue_index not in self._reviewed_indices)
            self._reviewed_indices.add(self.queue_index)
            self._show_queue_index(self.queue_index + 1)
        elif self.placeholder.button.isVisible():
            self.placeholder.button.click()

    def on_undone(self, step: UndoStep) -> None:
        """Return to the photo of the last edit made on this page."""
        if self._edits:
            edit = self._edits.pop()
            if edit.is_first_review:
                self._reviewed_indices.discard(edit.queue_index)
            self._show_queue_index(edit.queue_index)

    def _create_photo_view(self) -> QWidget:
        """Lay out the image beside the tag editor, above a footer with the navigation buttons."""
        image_frame = create_frame("canvas", create_column(self.image_view, margin=12))
        content = create_row(image_frame, create_column(self.editor, margin=10), spacing=0)
        buttons = (self.previous_button, self.skip_button, self.accept_button)
        footer = create_bar("footer", create_dim_label(HINT_TEXT), None, *buttons)
        return create_frame("", create_column(content, footer, spacing=0))

    def _add_shortcuts(self) -> None:
        """Bind 1 to 9, T and Z. They work only while a photo is displayed."""
        for row_index in range(NUMBERED_ROW_COUNT):
            toggle_row = partial(self._toggle_tag_row, row_index)
            create_action(self._photo_view, "Toggle", toggle_row, str(row_index + 1)).setAutoRepeat(False)
        create_action(self._photo_view, "Add a tag", self.editor.tag_input.setFocus, "T")
        create_action(self._photo_view, "Zoom", self.image_view.toggle_zoom, "Z")

    def _connect_signals(self) -> None:
        self.editor.tag_list.region_highlighted.connect(self.image_view.highlight_region)
        self.editor.tag_list.annotation_changed.connect(self._on_annotation_changed)
        self.editor.tag_input.tag_chosen.connect(lambda _tag: self._record_edit())
        self.editor.typing_finished.connect(self.setFocus)
        self.image_view.loaded.connect(self._update_name_label)
        self.session.catalog_changed.connect(self._on_catalog_changed)

    def _show_queue_index(self, queue_index: int) -> None:
        """Show the photo at `queue_index`, or the placeholder past the end. Refill a short queue."""
        self.queue_index = min(max(queue_index, 0), len(self.queue))
        remaining_count = len(self.queue) - self.queue_index
        photo_id = self.photo_id
        next_id = self.queue[self.queue_index + 1].photo_id if remaining_count > 1 else None
        self.image_view.show_photo(photo_id, next_id)
        self.editor.set_photos([] if photo_id is None else [photo_id])
        self.body.setCurrentWidget(self.placeholder if photo_id is None else self._photo_view)
        self.previous_button.setEnabled(self.queue_index > 0)
        reviewed_count = len(self._reviewed_indices)
        self.count_label.setText(
            f"{format_count(reviewed_count, 'photo')} reviewed" if reviewed_count else ""
        )
        self.setFocus()
        if self._is_exhausted:
            self._set_finished_message()
        elif remaining_count <= REFILL_THRESHOLD:
            self._fetch_photos()

    def _set_finished_message(self) -> None:
        """Set the message that the placeholder displays at the end of the queue."""
        if skipped_count := self._count_unreviewed_photos():
            detail = f"You skipped {format_count(skipped_count, 'photo')}."
        else:
            detail = "No tagged photo is waiting."
        self.placeholder.show_message(
            "Nothing more to review", detail, "Back to the photos", self.closed.emit
        )

    def _count_unreviewed_photos(self) -> int:
        """Return the number of photos in the queue that were skipped or are still ahead."""
        return len(self.queue) - len(self._reviewed_indices)

    def _fetch_photos(self) -> None:
        """Request more photos for the queue, unless a request is already running."""
        self.placeholder.show_loading("Picking the photos that teach the most…")
        if self._is_fetching:
            return
        self._is_fetching = True
        # The result may repeat every unreviewed photo of the queue, so request that many more.
        self.session.submit_read(
            partial(self.library.build_review_queue, FETCH_SIZE + self._count_unreviewed_photos()),
            on_result=self._on_photos_fetched,
            on_error=self._on_fetch_failed,
            owner=self,
            request_key="queue",
        )

    def _on_photos_fetched(self, entries: list[tuple[int, bool]]) -> None:
        """Append the photos that are not yet queued, and show the first if the page was waiting for one."""
        was_waiting = self.photo_id is None
        queued_ids = {entry.photo_id for entry in self.queue}
        new_entries = [
            QueueEntry(photo_id, is_random_sample)
            for photo_id, is_random_sample in entries
            if photo_id not in queued_ids
        ]
        self.queue += new_entries
        self._is_fetching = False
        self._is_exhausted = not new_entries
        if was_waiting:
            self._show_queue_index(self.queue_index)

    def _on_fetch_failed(self, error: TaggerError) -> None:
        self._is_fetching = False
        self.placeholder.show_error(error, self._fetch_photos)

    def _on_catalog_changed(self, change: Change) -> None:
        """Replace the rest of the queue after a switch of models, as the new one is unsure of other photos.

        The entries up to the current or furthest edited photo are kept, and so is the one after it.
        """
        has_new_model = Change.MODELS in change and Change.PREDICTIONS in change
        if has_new_model:
            furthest_index = max([self.queue_index, *(edit.queue_index for edit in self._edits)])
            last_kept_index = furthest_index + 1
            del self.queue[last_kept_index + 1 :]
            self._is_fetching = False
            self._is_exhausted = False
            self._fetch_photos()

    def _toggle_tag_row(self, row_index: int) -> None:
        if self.editor.is_ready:
            self.editor.tag_list.toggle_row(row_index)

    def _on_annotation_changed(self, tag_id: int, is_positive: bool | None) -> None:
        """Record an edit if an annotation was set or removed, as only those create an undo step."""
        was_annotated = any(row.is_annotated for row in self.editor.tag_list.rows if row.tag_id == tag_id)
        if self.editor.is_ready and (is_positive is not None or was_annotated):
            self._record_edit()

    def _record_edit(self, *, is_first_review: bool = False) -> None:
        self._edits.append(PageEdit(self.queue_index, is_first_review))

    def _update_name_label(self) -> None:
        photo = self.image_view.photo
        self.name_label.setText(format_file_name(photo) if photo else "")
