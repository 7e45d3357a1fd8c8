"""The base class of the pages that annotate one tag on successive batches of photos.

The *candidates* are photos with no annotation for the tag: *suggested* ones, which score above its threshold,
and *near misses*, which do not. Those closest to the threshold mostly come first. The candidates of a custom
tag that has confirmed photos but no training are ranked by their similarity to those photos instead.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice

from PySide6.QtWidgets import QPushButton, QStackedWidget

from tagger_app.errors import TaggerError
from tagger_app.jobs.candidates import ReviewCandidates
from tagger_app.ui.review.annotation_grid import AnnotationGrid, AnnotationsByPhoto
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import create_dim_label
from tagger_app.ui.widgets.image_view import ImageView
from tagger_app.ui.widgets.layouts import create_bar, create_column, create_frame, create_row
from tagger_app.ui.widgets.page import Page
from tagger_app.ui.widgets.placeholder import Placeholder

MIN_BATCH_SIZE, MAX_BATCH_SIZE = 21, 60
TARGET_CELL_WIDTH, TARGET_CELL_HEIGHT = 190, 185  # in pixels; they determine the batch size
NEAR_MISS_FRACTION = 0.25  # of each batch, reserved for photos on which the model may have missed the tag
HINT_TEXT = "Click or Space changes an answer  ·  Shift: a whole run  ·  Right-click or Delete: not sure"


class BatchPage(Page):
    """Loads the review candidates of `tag_id` into a grid, one batch at a time, and saves the annotations.

    A subclass must call `build_batch_view` once, and put `body` into its layout.
    """

    def __init__(self, session: Session, title: str) -> None:
        super().__init__(session, title)
        self._candidates = ReviewCandidates([], [])
        self._shown_ids: set[int] = set()  # the photos of this tag's batches so far
        self._hovered_id: int | None = None
        self._is_waiting_for_candidates = False

        self.grid = AnnotationGrid(session)
        self.placeholder = Placeholder()
        self.preview = ImageView(session)
        self.preview.hide()
        self.instruction_label = create_dim_label()
        self.enlarge_button = self.create_button("Enlarge", self._toggle_preview, "Z", icon_name="search")
        self.enlarge_button.setCheckable(True)
        self.all_yes_button = self.create_button(
            "All yes", partial(self.grid.annotate_all, True), "Y", icon_name="check"
        )
        self.all_no_button = self.create_button(
            "All no", partial(self.grid.annotate_all, False), "N", icon_name="cross"
        )
        self._batch_layout = create_column(spacing=0)
        self._batch_view = create_frame("", self._batch_layout)
        self.body = QStackedWidget()
        self.body.addWidget(self.placeholder)

        self.grid.photo_hovered.connect(self._on_photo_hovered)
        self.grid.annotations_changed.connect(self.on_annotations_changed)

    @property
    def is_showing_batch(self) -> bool:
        """Whether `body` displays the annotation grid."""
        return self.body.currentWidget() is self._batch_view

    def build_batch_view(self, *extra_buttons: QPushButton) -> None:
        """Add the grid and its preview to `body`, above a footer that ends with `extra_buttons`."""
        photo_row = create_row(self.grid, self.preview, margin=4)
        photo_row.setStretch(0, 3)
        photo_row.setStretch(1, 2)
        buttons = (self.enlarge_button, self.all_yes_button, self.all_no_button, *extra_buttons)
        footer = create_bar("footer", create_dim_label(HINT_TEXT), None, *buttons)
        self._batch_layout.addWidget(create_frame("canvas", photo_row))
        self._batch_layout.addWidget(footer)
        self.body.addWidget(self._batch_view)

    def start_tag(self, tag_id: int) -> None:
        """Switch to `tag_id`, and show its first batch as soon as there are candidates."""
        self.tag_id = tag_id
        self._shown_ids = set()
        self.wait_for_candidates()
        self.fetch_candidates(stored_only=True)

    def fetch_candidates(self, *, stored_only: bool = False) -> None:
        """Reload the candidates in the background. A batch that is being displayed does not change.

        With `stored_only`, the first request uses only stored predictions, so it does not wait for the
        model to load. A full request follows if that result is incomplete.
        """
        self.session.submit_read(
            partial(self.library.find_review_candidates, self.tag_id, stored_only=stored_only),
            on_result=self._on_candidates_loaded,
            on_error=self._on_candidates_failed,
            owner=self,
            request_key="candidates",
        )

    def wait_for_candidates(self) -> None:
        """Show a loading message, which the next batch replaces when candidates arrive. Does not block."""
        self.show_placeholder().show_loading("Finding the photos that teach the most…")
        self._is_waiting_for_candidates = True

    def load_next_batch(self) -> None:
        """Show the next candidates that have not been in a batch, without saving the current batch.

        If there are none, wait for those that are still loading, or else call `on_candidates_exhausted`.
        """
        if initial_annotations := self._select_next_batch():
            self.load_batch(initial_annotations)
        elif self._candidates.is_complete:
            self.on_candidates_exhausted()
        else:
            self.wait_for_candidates()

    def load_batch(self, initial_annotations: AnnotationsByPhoto) -> None:
        """Show the given photos in the grid with matching instructions, and focus the grid."""
        self._shown_ids.update(initial_annotations)
        self._is_waiting_for_candidates = False
        if self._candidates.is_by_similarity:
            instruction = "The best look-alikes come first. Tick all that show it, then press Enter."
        elif any(initial_annotations.values()):
            instruction = "These are Tagger’s guesses. Click the wrong ones, then press Enter."
        else:
            instruction = "Tagger thinks not. Click any that it missed, then press Enter."
        self.instruction_label.setText(instruction)
        self.body.setCurrentWidget(self._batch_view)
        self.grid.load_batch(initial_annotations)
        self.grid.setFocus()

    def restore_batch(self, annotations: AnnotationsByPhoto) -> None:
        """Show an earlier batch again. The photos of the current batch become candidates again."""
        if self.is_showing_batch:
            self._shown_ids.difference_update(self.grid.photo_ids)
        self.load_batch(annotations)

    def save_batch(self, on_saved: Callable[[], object] | None = None) -> None:
        """Save the grid's annotations in the background. On failure, restore the batch and show the error."""
        tag_id, annotations = self.tag_id, self.grid.annotations

        def on_result(_tag_id: int) -> None:
            if on_saved:
                on_saved()

        def on_error(error: TaggerError) -> None:
            if tag_id == self.tag_id:
                self.restore_batch(annotations)
            self.session.error_occurred.emit(error)

        positive_ids = self.grid.list_photo_ids(is_positive=True)
        negative_ids = self.grid.list_photo_ids(is_positive=False)
        annotate = partial(self.library.annotations.annotate_tag, tag_id, positive_ids, negative_ids)
        self.session.submit_edit(annotate, on_result, on_error, owner=self)

    def show_placeholder(self) -> Placeholder:
        """Replace the grid with the placeholder, and return it so that the caller can set its message."""
        self._is_waiting_for_candidates = False
        self.instruction_label.setText("")
        self.body.setCurrentWidget(self.placeholder)
        self.setFocus()
        return self.placeholder

    def on_annotations_changed(self) -> None:
        """Respond to a change of the grid's annotations. Does nothing unless a subclass overrides it."""

    def on_candidates_exhausted(self) -> None:
        """Respond to the end of the candidates. Does nothing unless a subclass overrides it."""

    def _on_candidates_loaded(self, candidates: ReviewCandidates) -> None:
        """Keep `candidates`, request the rest if they are incomplete, and show a batch if one is awaited."""
        self._candidates = candidates
        if not candidates.is_complete:
            self.fetch_candidates()
        if self._is_waiting_for_candidates:
            self.load_next_batch()

    def _on_candidates_failed(self, error: TaggerError) -> None:
        """Expect no more candidates. Show `error` only if the page is waiting for them."""
        self._candidates = self._candidates._replace(is_complete=True)
        if self._is_waiting_for_candidates:
            self.show_placeholder().show_error(error, partial(self.start_tag, self.tag_id))

    def _select_next_batch(self) -> AnnotationsByPhoto:
        """Return the next batch: suggested photos marked as positive, then near misses marked as negative.

        Near misses get `NEAR_MISS_FRACTION` of the batch. If either kind runs short, the other fills it.
        """
        batch_size = self._compute_batch_size()
        suggested_ids = self._list_unshown_ids(self._candidates.suggested_ids, batch_size)
        near_miss_ids = self._list_unshown_ids(self._candidates.near_miss_ids, batch_size)
        reserved_count = min(len(near_miss_ids), int(batch_size * NEAR_MISS_FRACTION))
        suggested_ids = suggested_ids[: batch_size - reserved_count]
        near_miss_ids = near_miss_ids[: batch_size - len(suggested_ids)]
        return {**dict.fromkeys(suggested_ids, True), **dict.fromkeys(near_miss_ids, False)}

    def _compute_batch_size(self) -> int:
        """Return how many cells of the target size fit on the page, within the limits on the batch size."""
        column_count = round(self.body.width() / TARGET_CELL_WIDTH)
        row_count = round(self.body.height() / TARGET_CELL_HEIGHT)
        return min(max(column_count * row_count, MIN_BATCH_SIZE), MAX_BATCH_SIZE)

    def _list_unshown_ids(self, photo_ids: list[int], max_count: int) -> list[int]:
        """Return the first `max_count` of `photo_ids` that have not been in a batch."""
        return list(
            islice((photo_id for photo_id in photo_ids if photo_id not in self._shown_ids), max_count)
        )

    def _toggle_preview(self) -> None:
        """Show or hide the enlarged view of the hovered photo."""
        self.preview.setVisible(self.preview.isHidden())
        self.enlarge_button.setChecked(not self.preview.isHidden())
        self._update_preview()

    def _on_photo_hovered(self, photo_id: int) -> None:
        self._hovered_id = photo_id
        self._update_preview()

    def _update_preview(self) -> None:
        if not self.preview.isHidden():
            self.preview.show_photo(self._hovered_id)
