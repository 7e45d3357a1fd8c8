"""The details of one tag: its name, synonyms, description, threshold, examples and accuracy."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QCheckBox, QFrame, QGridLayout, QLayout, QLineEdit

from tagger_app.catalog.database import Change
from tagger_app.catalog.tags.statistics import MIN_SAMPLE_SIZE, Proportion, TagAccuracy, TagStatus
from tagger_app.catalog.tags.store import MAX_DESCRIPTION_LENGTH
from tagger_app.errors import TaggerError
from tagger_app.library import Library
from tagger_app.tag_tree import Tag
from tagger_app.text import format_count
from tagger_app.ui.grid.gallery import create_gallery
from tagger_app.ui.live_query import LiveQuery
from tagger_app.ui.session import Session
from tagger_app.ui.tag_manager.threshold_editor import ThresholdEditor
from tagger_app.ui.widgets.factories import ElidedLabel, create_dim_label, create_label
from tagger_app.ui.widgets.layouts import create_column, create_equal_row, create_row, create_titled_column

MAX_EXAMPLE_COUNT = 4
SYNONYM_SEPARATOR = ";"  # not a comma, which names may contain
WATCHED_CHANGES = Change.ANNOTATIONS | Change.PREDICTIONS | Change.MODELS
SYNONYMS_HINT = f"Other names for it, with {SYNONYM_SEPARATOR} between"
DESCRIPTION_HINT = "What the model should look for, if the name does not say: “a small red sailing boat”"
NAME_ONLY_ADVICE = (
    "A name such as “Rex” does not tell the model what to look for. "
    "If this is one, describe it, or select three photos of it and choose Teach."
)


class LoadedStatistics(NamedTuple):
    """A tag's annotated photos, and the model's accuracy on it."""

    status: TagStatus
    accuracy: TagAccuracy


class AutoSaveLineEdit(QLineEdit):
    """A text field that passes its edited text to `save_text` on Enter or on losing the focus.

    Escape discards the edit.
    """

    def __init__(self, accessible_name: str, placeholder: str, save_text: Callable[[str], object]) -> None:
        super().__init__(placeholderText=placeholder)
        self.setAccessibleName(accessible_name)
        self._saved_text = ""
        self._save_text = save_text
        self.editingFinished.connect(self.save_if_modified)

    def show_saved_text(self, text: str) -> None:
        """Record `text` as the saved value, and display it unless the user is editing the field."""
        self._saved_text = text
        if not self.isModified() and text != self.text():
            self.setText(text)
            self.setCursorPosition(0)

    def save_if_modified(self) -> None:
        """Pass the text to `save_text` if the user has edited it since the last save."""
        if self.isModified():
            self.setModified(False)
            self._save_text(self.text())

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape and self.isModified():
            self.setText(self._saved_text)
        else:
            super().keyPressEvent(event)


class TagDetails(QFrame):
    """A form that edits one tag in place, above its threshold editor, examples and accuracy."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setObjectName("canvas")
        self.tag: Tag | None = None
        self._session = session
        tags = session.library.tags

        self.name_input = AutoSaveLineEdit("Name", "", partial(self._edit_tag, tags.rename_tag))
        self.synonyms_input = AutoSaveLineEdit("Synonyms", SYNONYMS_HINT, self._save_synonyms)
        self.description_input = AutoSaveLineEdit(
            "Description", DESCRIPTION_HINT, partial(self._edit_tag, tags.set_description)
        )
        self.description_input.setMaxLength(MAX_DESCRIPTION_LENGTH)
        self.suggest_checkbox = QCheckBox("Suggest this tag")
        self.suggest_checkbox.clicked.connect(
            lambda is_checked: self._edit_tag(tags.set_muted, not is_checked)
        )
        self.error_label = create_label(role="error", should_wrap=True)
        self.error_label.hide()
        self.advice_label = create_label(NAME_ONLY_ADVICE, "dim", should_wrap=True)
        self.advice_label.hide()
        self.threshold_editor = ThresholdEditor(session)
        self.examples_grid = create_gallery(session, "Examples")
        self.annotation_count_label = create_dim_label()
        self.precision_label = ElidedLabel()
        self.recall_label = ElidedLabel()
        self.sample_label = create_label(role="dim", should_wrap=True)

        layout = create_column(
            self._create_form(),
            self.error_label,
            self.threshold_editor,
            self._create_statistics_row(),
            margin=12,
            spacing=10,
        )
        layout.setStretch(2, 9)
        layout.setStretch(3, 4)
        self.setLayout(layout)
        self._statistics_query = LiveQuery(
            session,
            self,
            WATCHED_CHANGES,
            build_request=self._build_request,
            on_result=self._on_statistics_loaded,
            on_error=lambda _error: None,  # the tag may just have been deleted or merged
        )

    def show_tag(self, tag: Tag) -> None:
        """Display `tag`. If it replaces another tag, save that one's pending changes first."""
        is_other_tag = self.tag is None or self.tag.id != tag.id
        if is_other_tag:
            self.save_pending_changes()
            self.error_label.hide()
        self.tag = tag
        self.name_input.show_saved_text(tag.name)
        self.synonyms_input.show_saved_text(f"{SYNONYM_SEPARATOR} ".join(tag.synonyms.splitlines()))
        self.description_input.show_saved_text(tag.description)
        self.description_input.setEnabled(not tag.is_heading)
        self.suggest_checkbox.setChecked(not tag.is_muted)
        has_children = bool(self._session.tag_tree.get_children(tag.id))
        self.suggest_checkbox.setText("Suggest this branch" if has_children else "Suggest this tag")
        self.threshold_editor.show_tag(tag)
        if is_other_tag:
            self._statistics_query.refresh()

    def save_pending_changes(self) -> None:
        """Save the unsaved edits of the text fields and of the threshold."""
        for text_input in (self.name_input, self.synonyms_input, self.description_input):
            text_input.save_if_modified()
        self.threshold_editor.save_adjustment()

    def _create_form(self) -> QLayout:
        """Lay out the name and the synonyms in one row, and the description and the checkbox in the next."""
        form = QGridLayout()
        form.setHorizontalSpacing(10)
        form.addWidget(create_label("Name", "dim"), 0, 0)
        form.addWidget(self.name_input, 0, 1)
        form.addWidget(create_label("Synonyms", "dim"), 0, 2)
        form.addWidget(self.synonyms_input, 0, 3)
        form.addWidget(create_label("Description", "dim"), 1, 0)
        form.addLayout(create_row(self.description_input, self.suggest_checkbox, spacing=14), 1, 1, 1, 3)
        form.addWidget(self.advice_label, 2, 1, 1, 3)
        form.setColumnStretch(1, 2)
        form.setColumnStretch(3, 3)
        return form

    def _create_statistics_row(self) -> QLayout:
        """Lay out the example photos beside the accuracy metrics."""
        examples_title = create_row(create_label("Examples", "section"), self.annotation_count_label, None)
        metric_labels = (self.precision_label, self.recall_label, self.sample_label)
        return create_equal_row(
            create_titled_column(examples_title, self.examples_grid),
            create_column(create_label("Accuracy", "section"), *metric_labels, None, spacing=4),
        )

    def _save_synonyms(self, text: str) -> None:
        self._edit_tag(self._session.library.tags.set_synonyms, text.split(SYNONYM_SEPARATOR))

    def _edit_tag[T](self, set_value: Callable[[int, T], None], value: T) -> None:
        """Call `set_value(tag_id, value)` for the displayed tag in the background."""
        if self.tag:
            self.error_label.hide()
            edit = partial(set_value, self.tag.id, value)
            self._session.submit_edit(edit, on_error=self._on_edit_failed, owner=self)

    def _on_edit_failed(self, error: TaggerError) -> None:
        """Restore the saved values in the form and display `error`."""
        if self.tag:
            self.show_tag(self.tag)
        self.error_label.setText(str(error))
        self.error_label.show()

    def _build_request(self) -> Callable[[], LoadedStatistics] | None:
        """Return the call that loads the displayed tag's statistics, or None if there is no tag."""
        return partial(_load_statistics, self._session.library, self.tag.id) if self.tag else None

    def _on_statistics_loaded(self, statistics: LoadedStatistics) -> None:
        """Display the examples and metrics, and advice if the model has only the tag's name to work from."""
        status, accuracy = statistics
        is_name_only = self.tag is not None and self.tag.is_name_only
        self.advice_label.setVisible(is_name_only and not status.confirmed_ids)
        self.examples_grid.set_photos(status.confirmed_ids[:MAX_EXAMPLE_COUNT])
        self.annotation_count_label.setText(_format_annotation_counts(status))
        self.precision_label.setText(
            _format_metric("Precision", accuracy.precision, "suggestions were right")
        )
        self.recall_label.setText(_format_metric("Recall", accuracy.recall, "photos with it were found"))
        self.sample_label.setText(_describe_sample(accuracy))


def _load_statistics(library: Library, tag_id: int) -> LoadedStatistics:
    """Read a tag's annotated photos and measure its accuracy. Blocks."""
    statistics = library.statistics
    return LoadedStatistics(statistics.get_tag_status(tag_id), statistics.measure_accuracy(tag_id))


def _format_annotation_counts(status: TagStatus) -> str:
    """Return the numbers of confirmed and rejected photos."""
    if not status.confirmed_ids and not status.rejected_ids:
        return "None confirmed yet"
    return f"{len(status.confirmed_ids):,} confirmed, {len(status.rejected_ids):,} rejected"


def _format_metric(metric_name: str, proportion: Proportion, success_text: str) -> str:
    """Return a metric with its confidence interval and counts, or say that its sample is too small."""
    sample_size, success_count = proportion.sample_size, proportion.success_count
    if not proportion.has_enough_samples:
        return f"{metric_name}: not known yet ({sample_size} of the {MIN_SAMPLE_SIZE} cases it takes)"
    lower_percent, upper_percent = (round(100 * bound) for bound in proportion.confidence_interval)
    percent = 100 * success_count // sample_size
    return (
        f"{metric_name} {percent}% (likely {lower_percent}–{upper_percent}%): "
        f"{success_count:,} of {sample_size:,} {success_text}"
    )


def _describe_sample(accuracy: TagAccuracy) -> str:
    """Return which photos the metrics were measured on, or which would count if there are too few."""
    if not accuracy.precision.has_enough_samples and not accuracy.recall.has_enough_samples:
        return "Only photos that you review one by one after the last retrain can test the model fairly."
    sampling = (
        "drawn at random" if accuracy.is_random_sample else "not a random sample, so the library may differ"
    )
    photos = format_count(accuracy.photo_count, "reviewed photo")
    return f"Measured on {photos} that the model has not learned from: {sampling}."
