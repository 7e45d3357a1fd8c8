"""The right-hand panel: a preview of the selection, its details and its tag editor."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QStackedLayout, QWidget

from tagger_app.catalog.photos.store import Photo
from tagger_app.text import format_count, make_printable
from tagger_app.ui.photo_text import describe_unavailability, format_file_name, format_photo_details
from tagger_app.ui.session import Session
from tagger_app.ui.tag_editor.editor import MAX_SAMPLE_SIZE, TagEditor
from tagger_app.ui.widgets.factories import ElidedLabel, create_button, create_label, format_tooltip
from tagger_app.ui.widgets.image_view import ImageView
from tagger_app.ui.widgets.layouts import create_column, create_frame

NO_SELECTION_TEXT = (
    "Select a photo to see its tags.\n\n"
    "Each tag's bar is its score, and the mark on the bar is its threshold: "
    "the tag is suggested when the score passes the mark."
)
MAX_PREVIEW_HEIGHT_FRACTION = 0.28  # of the panel's height


class DetailsPanel(QWidget):
    """Describes the selected photos and edits their tags. Shows a hint while nothing is selected."""

    photo_reviewed = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.preview = ImageView(session)
        self.tag_editor = TagEditor(session)
        self.tag_editor.tag_input.setPlaceholderText("Add a tag (T)")
        self.name_label = ElidedLabel("heading", Qt.TextElideMode.ElideMiddle)
        self.details_label = ElidedLabel("dim")
        self.note_label = create_label(role="dim", should_wrap=True)
        self.note_label.setMinimumWidth(1)  # a long path must not widen the panel
        self.review_button = create_button("Looks right", self.review_photos, icon_name="reviewed")
        self.review_button.setToolTip("Confirm the suggested tags, and go to the next photo (R)")
        self._is_preview_enabled = True
        self._hint_page = _create_hint_page()
        self._editor_page = self._create_editor_page()
        self._page_stack = QStackedLayout(self)
        self._page_stack.addWidget(self._hint_page)
        self._page_stack.addWidget(self._editor_page)
        self.setMinimumWidth(280)
        self.tag_editor.tag_list.region_highlighted.connect(self.preview.highlight_region)
        self.tag_editor.loaded.connect(self._update_details)
        self.preview.loaded.connect(self._update_details)

    def set_photos(self, photo_ids: list[int]) -> None:
        """Show the tags of `photo_ids`, with a preview if there is exactly one."""
        self.tag_editor.set_photos(photo_ids)
        self.preview.show_photo(photo_ids[0] if len(photo_ids) == 1 else None)
        self._page_stack.setCurrentWidget(self._editor_page if photo_ids else self._hint_page)
        self._update_details()

    def set_preview_enabled(self, is_enabled: bool) -> None:
        self._is_preview_enabled = is_enabled
        self._update_details()

    def review_photos(self) -> None:
        """Confirm the suggested tags of the selected photos and mark them reviewed."""
        if self.tag_editor.is_ready:  # otherwise it would confirm tags that have not been displayed
            self.tag_editor.mark_reviewed(on_submitted=self.photo_reviewed.emit)

    def resizeEvent(self, _event: object) -> None:
        """Give the preview a 3:2 aspect ratio, unless that would take too much of the panel's height."""
        max_height = int(self.height() * MAX_PREVIEW_HEIGHT_FRACTION)
        self.preview.setFixedHeight(min(self.width() * 2 // 3, max_height))

    def _create_editor_page(self) -> QWidget:
        labels = create_column(self.name_label, self.details_label, self.note_label, spacing=2)
        labels.setContentsMargins(6, 0, 0, 0)
        self.tag_editor.input_row.addWidget(self.review_button)
        layout = create_column(self.preview, labels, self.tag_editor, margin=10)
        layout.setStretchFactor(self.tag_editor, 1)
        return create_frame("", layout)

    def _update_details(self) -> None:
        """Update the labels and the preview's visibility from the selection and what has loaded so far."""
        photo_count, photo = len(self.tag_editor.photo_ids), self.preview.photo
        unavailability = describe_unavailability(photo) if photo else ""
        has_no_image = bool(photo and unavailability and not photo.thumbnail_path)
        self.preview.setVisible(self._is_preview_enabled and photo_count == 1 and not has_no_image)
        is_untagged = self.tag_editor.is_ready and not self.tag_editor.tag_list.rows
        note = "No tags yet. Add one below." if is_untagged else ""
        if photo_count > 1:
            self._describe_multiple_photos(photo_count)
        elif photo:
            self._describe_single_photo(photo)
            if unavailability:
                note = f"{unavailability}\n{make_printable(photo.path)}"
        self.note_label.setText(note)
        self.note_label.setVisible(bool(note))

    def _describe_multiple_photos(self, photo_count: int) -> None:
        self.name_label.setText(format_count(photo_count, "photo"))
        if photo_count > MAX_SAMPLE_SIZE:
            self.details_label.setText(f"Shares are estimated from up to {MAX_SAMPLE_SIZE} of them")
        else:
            self.details_label.setText("A change applies to all of them")

    def _describe_single_photo(self, photo: Photo) -> None:
        self.name_label.setText(format_file_name(photo))
        self.name_label.setToolTip(format_tooltip("\n".join(photo.file_paths)))
        details = format_photo_details(photo)
        if photo.is_reviewed:
            details.append("Reviewed")
        self.details_label.setText("  ·  ".join(details))


def _create_hint_page() -> QWidget:
    hint_label = create_label(NO_SELECTION_TEXT, "dim", should_wrap=True)
    hint_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
    return create_frame("", create_column(hint_label, margin=28))
