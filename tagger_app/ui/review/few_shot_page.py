"""The "Teach a tag" page: name some examples, annotate similar photos, then retrain to apply the tag."""

from collections.abc import Sequence
from enum import Enum
from functools import partial
from typing import NamedTuple

from PySide6.QtWidgets import QCheckBox, QLineEdit, QWidget

from tagger_app.catalog.annotations.tag_states import TagState
from tagger_app.catalog.photos.store import PhotoFilter, Sort
from tagger_app.catalog.undo import UndoStep
from tagger_app.errors import CancelledError, TaggerError
from tagger_app.jobs.pipeline import Trigger
from tagger_app.jobs.progress import JobControl
from tagger_app.jobs.retrain import TrainingRun
from tagger_app.library import Library
from tagger_app.tag_tree import MAX_NAME_LENGTH, SEPARATOR, split_path
from tagger_app.text import format_count
from tagger_app.ui.grid.gallery import create_gallery
from tagger_app.ui.review.batch_page import BatchPage
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import create_dim_label, create_label
from tagger_app.ui.widgets.layouts import create_bar, create_column, create_frame, create_row
from tagger_app.worker_api import Progress

TITLE = "Teach a tag"
MIN_RECOMMENDED_EXAMPLE_COUNT = 3
MAX_GALLERY_SIZE = 12  # the most photos that a gallery displays without scrolling
RESULT_CELL_WIDTH = 210  # in pixels, when the result has more than `MAX_GALLERY_SIZE` photos


class Step(Enum):
    """The steps of the page. Each value is the text of its header."""

    NAME = "Step 1 of 3: Name it"
    ANNOTATE = "Step 2 of 3: Confirm look-alikes"
    APPLY = "Step 3 of 3: Apply"


class FewShotResult(NamedTuple):
    """A training run, and the photos that have the new tag after it."""

    run: TrainingRun
    suggested_ids: list[int]  # the most confident first
    confirmed_ids: list[int]


class FewShotPage(BatchPage):
    """Teaches the model a tag from the photos `example_ids`, in the steps of `Step`."""

    def __init__(self, session: Session, example_ids: Sequence[int]) -> None:
        super().__init__(session, TITLE)
        self._example_ids = list(example_ids)
        self._tag_name = ""
        self.step_label = create_dim_label()

        self.name_input = QLineEdit(placeholderText="Rex, our boat, Grandma’s garden…")
        self.name_input.setAccessibleName("Name")
        self.name_input.setMaxLength(4 * MAX_NAME_LENGTH)  # room for a path of several names
        self.separate_checkbox = QCheckBox("Make a separate tag of my own")
        self.name_hint_label = create_label(role="dim", should_wrap=True)
        self.continue_button = self.create_button("Find more like these", self._save_examples, role="primary")
        self._name_view = self._create_name_view()

        self.apply_button = self.create_button("Apply", self.run_default_action, role="primary")
        self.apply_button.setToolTip(
            "Save these answers, learn the tag and apply it across the library (Enter)"
        )
        self.more_button = self.create_button("Save and show more", self._save_and_load_next_batch, "M")
        self.skip_button = self.create_button("Skip", self._start_training, "S")
        self.build_batch_view(self.skip_button, self.more_button, self.apply_button)

        self.review_button = self.create_button("Check them", self._open_tag_review, "R", icon_name="review")
        self.done_button = self.create_button("Done", self.run_default_action, role="primary")
        self.result_grid = create_gallery(session, "Photos with the tag", RESULT_CELL_WIDTH)
        self.outcome_label = create_dim_label()
        result_footer = create_bar("footer", self.outcome_label, None, self.review_button, self.done_button)
        self._result_view = create_frame("", create_column(self.result_grid, result_footer, spacing=0))

        self.body.addWidget(self._name_view)
        self.body.addWidget(self._result_view)
        self.build_layout([self.instruction_label, None, self.step_label], self.body)
        self.name_input.textChanged.connect(self._update_name_form)
        self.name_input.returnPressed.connect(self._save_examples)
        self.separate_checkbox.toggled.connect(self._update_name_form)
        session.tag_tree_changed.connect(self._update_name_form)
        self._show_name_view()

    def run_default_action(self) -> None:
        """Complete the current step: save the examples, save the batch and train, or list the photos."""
        current_view = self.body.currentWidget()
        if current_view is self._name_view:
            self._save_examples()
        elif current_view is self._result_view:
            self.photos_requested.emit(self.tag_id)
        elif self.is_showing_batch and self.grid.is_loaded:
            self.save_batch(on_saved=self._start_training)
            self.show_placeholder().show_loading("Saving your answers…")

    def on_undone(self, step: UndoStep) -> None:
        """Return from the grid to the first step, since the examples and the tag may have been removed."""
        if self.is_showing_batch:
            self._show_name_view()

    def on_annotations_changed(self) -> None:
        """Display the numbers of positive and negative photos on the Apply button."""
        self.apply_button.setText(f"Apply with {self.grid.format_counts()}")

    def on_candidates_exhausted(self) -> None:
        """Start training as soon as the last batch has been saved."""
        self.session.call_after_edits(self._start_training, owner=self)

    def _create_name_view(self) -> QWidget:
        """Lay out the example photos beside the form that asks for the tag's name."""
        example_count = len(self._example_ids)
        if example_count == 1:
            question = "What does this photo show?"
        else:
            question = f"What do these {example_count:,} photos show?"
        advice = "Next you confirm some look-alikes. Then Tagger finds the rest by itself."
        if example_count < MIN_RECOMMENDED_EXAMPLE_COUNT:
            advice += f" It learns best from {MIN_RECOMMENDED_EXAMPLE_COUNT} or more examples."
        form_layout = create_column(
            None,
            create_label(question, "heading", should_wrap=True),
            create_label(advice, "dim", should_wrap=True),
            self.name_input,
            self.name_hint_label,
            self.separate_checkbox,
            self.continue_button,
            None,
            margin=24,
            spacing=12,
        )
        form = create_frame("", form_layout)
        form.setFixedWidth(380)
        examples_grid = create_gallery(self.session, "Examples")
        examples_grid.set_photos(self._example_ids[:MAX_GALLERY_SIZE])
        examples_frame = create_frame("canvas", create_column(examples_grid, margin=8))
        return create_frame("", create_row(examples_frame, form, spacing=0))

    def _show_name_view(self) -> None:
        """Switch to the first step and focus the name field."""
        self.title_label.setText(TITLE)
        self.instruction_label.setText("")
        self.body.setCurrentWidget(self._name_view)
        self.step_label.setText(Step.NAME.value)
        self._update_name_form()
        self.name_input.setFocus()

    def _get_tag_path(self) -> str:
        """Return the typed name, with a leading `SEPARATOR` if `separate_checkbox` is shown and checked.

        Such a path names a top-level tag, so it does not match a nested tag of the same name.
        """
        is_separate = self.separate_checkbox.isChecked() and not self.separate_checkbox.isHidden()
        prefix = SEPARATOR if is_separate else ""
        return prefix + self.name_input.text()

    def _update_name_form(self) -> None:
        """Explain which tag the typed name refers to. Disable the button if it is empty or ambiguous."""
        tree, typed_text = self.session.tag_tree, self.name_input.text()
        matches_nested_tag = any(tag.parent_id for tag in tree.find_tags(typed_text))
        self.separate_checkbox.setVisible(matches_nested_tag and SEPARATOR not in typed_text)
        matches = tree.find_tags(self._get_tag_path())
        match_paths = " or ".join(" › ".join(tree.get_path(tag.id)) for tag in matches)
        path_names = split_path(typed_text)
        if len(matches) > 1:
            hint = f"This could be {match_paths}. Type its parent first, as in dog{SEPARATOR}Rex."
        elif matches:
            hint = f"These become examples of the existing tag {match_paths}."
        elif len(path_names) > 1:
            hint = f"A new tag under “{path_names[-2]}”."
        else:
            hint = f"A new tag. To put it under another, type dog{SEPARATOR}Rex."
        self.name_hint_label.setText(hint)
        self.continue_button.setEnabled(bool(path_names) and len(matches) <= 1)

    def _save_examples(self) -> None:
        """Confirm the named tag on the examples, creating it if necessary. Ignored if the name is invalid."""
        if not (self.continue_button.isEnabled() and self.continue_button.isVisible()):
            return
        self.continue_button.setEnabled(False)
        tag_path = self._get_tag_path()
        matches = self.session.tag_tree.find_tags(tag_path)
        self._tag_name = matches[0].name if matches else split_path(tag_path)[-1]
        annotate = partial(self.library.annotations.annotate_tag, tag_path, self._example_ids, [])
        self.session.submit_edit(annotate, self._on_examples_saved, self._on_examples_failed, owner=self)

    def _on_examples_saved(self, tag_id: int) -> None:
        """Switch to the second step, which shows the photos that are most similar to the examples."""
        self.title_label.setText(f"Is this “{self._tag_name}”?")
        self.step_label.setText(Step.ANNOTATE.value)
        self.start_tag(tag_id)

    def _on_examples_failed(self, error: TaggerError) -> None:
        self.continue_button.setEnabled(True)
        self.name_hint_label.setText(str(error))

    def _save_and_load_next_batch(self) -> None:
        if self.grid.is_loaded:
            self.save_batch()
            self.load_next_batch()

    def _start_training(self) -> None:
        """Switch to the last step and submit the training job, with a button to cancel it."""
        self.title_label.setText(TITLE)
        self.step_label.setText(Step.APPLY.value)
        job = self.session.submit_job(
            partial(_train_tag, self.library, self.tag_id),
            on_result=self._show_result,
            on_error=self._on_training_failed,
            on_progress=self._on_training_progress,
            owner=self,
        )
        self.show_placeholder().show_message(
            f"Learning “{self._tag_name}”", "Getting ready…", "Cancel", job.cancel
        )

    def _on_training_progress(self, progress: Progress) -> None:
        self.placeholder.detail_label.setText(progress.stage)
        self.placeholder.progress_bar.show_progress(progress)

    def _on_training_failed(self, error: TaggerError) -> None:
        """Report the cancellation or the error, with a button that starts training again."""
        if isinstance(error, CancelledError):
            self.placeholder.show_message(
                "Stopped", "Your answers are saved.", "Learn it now", self._start_training
            )
        else:
            self.placeholder.show_error(error, self._start_training)

    def _show_result(self, result: FewShotResult) -> None:
        """Show the photos that now have the tag, the suggested ones first."""
        photo_ids = result.suggested_ids + result.confirmed_ids
        suggested_text = f"{len(result.suggested_ids):,} more" if result.suggested_ids else "no others"
        self.title_label.setText(f"“{self._tag_name}” is on {format_count(len(photo_ids), 'photo')}")
        self.instruction_label.setText(
            f"You confirmed {len(result.confirmed_ids):,}, and Tagger found {suggested_text}."
        )
        self.outcome_label.setText(self._describe_outcome(result.run))
        self.review_button.setVisible(bool(result.suggested_ids))
        self.result_grid.set_cell_width(RESULT_CELL_WIDTH if len(photo_ids) > MAX_GALLERY_SIZE else 0)
        self.result_grid.set_photos(photo_ids)
        self.result_grid.set_marks(dict.fromkeys(result.confirmed_ids, TagState.CONFIRMED))
        self.body.setCurrentWidget(self._result_view)
        self.result_grid.setFocus()

    def _describe_outcome(self, run: TrainingRun) -> str:
        """Return whether the tag will be suggested on future photos, and if not, why."""
        tree = self.session.tag_tree
        path_ids = tree.get_path_ids(self.tag_id) if self.tag_id in tree else ()
        if any(tree[tag_id].is_muted for tag_id in path_ids):
            return "Suggestions are off for this tag. Turn them on in Manage tags."
        if run.outcome.is_adopted:
            return "Tagger will look for it in the photos that you add, too."
        return run.outcome.message

    def _open_tag_review(self) -> None:
        """Close this page and request a review of the new tag."""
        self.closed.emit()
        self.review_requested.emit(self.tag_id)


def _train_tag(library: Library, tag_id: int, job_control: JobControl) -> FewShotResult:
    """Retrain the model and return the photos that then have `tag_id`. Runs as a job."""
    run = library.retrain_model(job_control)
    library.run_pending_work(job_control, Trigger.TAGS)  # if the old model was kept, the tag is unscored
    confirmed_ids = library.statistics.get_tag_status(tag_id).confirmed_ids
    tagged_ids = library.photos.list_ids(PhotoFilter(tag_ids=(tag_id,), sort=Sort.CONFIDENCE))
    confirmed_id_set = set(confirmed_ids)
    suggested_ids = [photo_id for photo_id in tagged_ids if photo_id not in confirmed_id_set]
    return FewShotResult(run, suggested_ids, confirmed_ids)
