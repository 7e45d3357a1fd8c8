"""The "Review by tag" page, which annotates one tag on successive batches of photos."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent

from tagger_app.catalog.database import Change
from tagger_app.catalog.undo import EditKind, UndoStep
from tagger_app.errors import TaggerError
from tagger_app.library import Library
from tagger_app.text import format_count
from tagger_app.ui.review.annotation_grid import AnnotationsByPhoto
from tagger_app.ui.review.batch_page import BatchPage
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import create_action, create_dim_label, format_tooltip
from tagger_app.ui.widgets.tag_input import TagInput

# A tag is redundant if its children's photo counts add up to at least this fraction of its own.
MIN_REDUNDANT_FRACTION = 0.9


class TagReviewPage(BatchPage):
    """Reviews `tag_id`, or the tag that most needs review if it is None. The user can switch tags."""

    def __init__(self, session: Session, tag_id: int | None = None) -> None:
        super().__init__(session, "Review by tag")
        self._saved_batches: list[AnnotationsByPhoto] = []  # of the current tag, to restore after an undo
        self._annotation_count = 0  # saved since the page opened
        self._visited_tag_ids: set[int] = set()

        self.count_label = create_dim_label()
        self.tag_input = TagInput(session, "Another tag (T)", can_create=False)
        self.tag_input.setFixedWidth(180)
        self.tag_input.tag_chosen.connect(self.start_tag)
        create_action(self, "Another tag", self.tag_input.setFocus, "T")
        self.next_tag_button = self.create_button("Next tag", self._start_next_tag, "Ctrl+Right")
        self.skip_button = self.create_button("Skip", self.load_next_batch, "S")
        self.save_button = self.create_button("Save", self.run_default_action, role="primary")
        self.save_button.setToolTip("Save these answers and show the next sheet (Enter)")
        self.save_button.setMinimumWidth(self.fontMetrics().horizontalAdvance("Save 00 yes, 00 no") + 48)
        self.build_batch_view(self.skip_button, self.save_button)
        self.build_layout(
            [self.instruction_label, None, self.count_label, self.tag_input, self.next_tag_button], self.body
        )

        session.catalog_changed.connect(self._on_catalog_changed)
        if tag_id is None:
            self._start_next_tag()
        else:
            self.start_tag(tag_id)

    def start_tag(self, tag_id: int) -> None:
        """Switch to `tag_id` and name it in the title."""
        tree = self.session.tag_tree
        self._visited_tag_ids.add(tag_id)
        self._saved_batches = []
        self.tag_input.clear()
        self.title_label.setText(f"Is this “{tree[tag_id].name}”?")
        self.title_label.setToolTip(format_tooltip(" › ".join(tree.get_path(tag_id))))
        super().start_tag(tag_id)

    def run_default_action(self) -> None:
        """Save a loaded batch and show the next one, or click the placeholder's button."""
        if self.is_showing_batch and self.grid.is_loaded:
            if _count_annotations(self.grid.annotations):
                self.save_batch(partial(self._on_batch_saved, self.tag_id, self.grid.annotations))
            self.load_next_batch()
        elif self.placeholder.button.isVisible():
            self.placeholder.button.click()

    def on_undone(self, step: UndoStep) -> None:
        """Show the last saved batch again if `step` was a review."""
        if self._saved_batches and step.kind is EditKind.REVIEW:
            annotations = self._saved_batches.pop()
            self._add_to_annotation_count(-_count_annotations(annotations))
            self.restore_batch(annotations)

    def on_annotations_changed(self) -> None:
        """Display the numbers of positive and negative photos on the Save button."""
        self.save_button.setText(f"Save {self.grid.format_counts()}")

    def on_candidates_exhausted(self) -> None:
        """Offer to continue with the next tag."""
        detail = "Retrain, and Tagger will learn from your answers and may find more."
        self.show_placeholder().show_message(
            "No more to ask about this tag", detail, "Next tag", self._start_next_tag
        )

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Let Escape leave the tag field instead of closing the page."""
        if event.key() == Qt.Key.Key_Escape and self.tag_input.hasFocus():
            self.tag_input.clear()
            focus_target = self.grid if self.is_showing_batch else self
            focus_target.setFocus()
        else:
            super().keyPressEvent(event)

    def _start_next_tag(self) -> None:
        """Rank the tags in the background, and start the first one that this page has not yet shown."""

        def on_result(ranked_tag_ids: list[int]) -> None:
            for tag_id in ranked_tag_ids:
                if tag_id not in self._visited_tag_ids and tag_id in self.session.tag_tree:
                    self.start_tag(tag_id)
                    return
            self.show_placeholder().show_message(
                "No more tags to review", "Tags appear here once photos have them."
            )

        def on_error(error: TaggerError) -> None:
            self.show_placeholder().show_error(error, self._start_next_tag)

        rank_tags = partial(_rank_tags_for_review, self.library)
        self.session.submit_read(rank_tags, on_result, on_error, owner=self, request_key="tags")

    def _on_batch_saved(self, tag_id: int, annotations: AnnotationsByPhoto) -> None:
        """Count the saved annotations, and keep the batch for undo if its tag is still the current one."""
        if tag_id == self.tag_id:
            self._saved_batches.append(annotations)
        self._add_to_annotation_count(_count_annotations(annotations))

    def _add_to_annotation_count(self, increment: int) -> None:
        self._annotation_count += increment
        self.count_label.setText(
            format_count(self._annotation_count, "answer") if self._annotation_count else ""
        )

    def _on_catalog_changed(self, change: Change) -> None:
        """Reload the photos to review after a switch of models, as the new one is unsure of other photos."""
        has_new_model = Change.MODELS in change and Change.PREDICTIONS in change
        if has_new_model and self.tag_id in self.session.tag_tree:
            if not self.is_showing_batch:
                self.wait_for_candidates()
            self.fetch_candidates()


def _count_annotations(annotations: AnnotationsByPhoto) -> int:
    """Return the number of photos that are marked as positive or negative."""
    return sum(annotation is not None for annotation in annotations.values())


def _rank_tags_for_review(library: Library) -> list[int]:
    """Return the ids of the tags in use, those with many photos per annotation first. Blocks.

    Headings, which only group other tags, and muted tags, which are never suggested, are excluded.
    Tags that are redundant with their children (see `MIN_REDUNDANT_FRACTION`) come last.
    """
    photo_counts_by_tag = library.photos.count_by_tag()
    tree = library.tags.get_tree()
    annotation_counts_by_tag = library.statistics.count_annotations_by_tag()

    def compute_sort_key(tag_id: int) -> tuple[bool, float]:
        photo_count = photo_counts_by_tag[tag_id]
        child_photo_count = sum(photo_counts_by_tag.get(child.id, 0) for child in tree.get_children(tag_id))
        is_redundant = child_photo_count >= MIN_REDUNDANT_FRACTION * photo_count
        photos_per_annotation = photo_count / (1 + annotation_counts_by_tag.get(tag_id, 0))
        return is_redundant, -photos_per_annotation

    tag_ids = [
        tag.id for tag in tree if tag.id in photo_counts_by_tag and not tag.is_heading and not tag.is_muted
    ]
    return sorted(tag_ids, key=compute_sort_key)
