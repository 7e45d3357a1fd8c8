"""The "Deep retrain" dialog, which fine-tunes the image encoder here or exchanges it with another machine."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QHideEvent
from PySide6.QtWidgets import QDialog, QFormLayout, QLayout, QWidget

from tagger_app.errors import CancelledError, TaggerError
from tagger_app.jobs.progress import EtaEstimator, JobControl, format_progress
from tagger_app.jobs.retrain import TrainingRun
from tagger_app.jobs.scheduler import Job
from tagger_app.text import format_duration, make_printable
from tagger_app.ui.models.loss_chart import LossChart
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import create_button, create_label
from tagger_app.ui.widgets.file_dialogs import choose_directory
from tagger_app.ui.widgets.layouts import create_column, create_frame, create_row, fit_dialog_height
from tagger_app.ui.widgets.progress_bar import ProgressBar
from tagger_app.worker_api import FinetuneEstimate, Progress

INTRODUCTION_TEXT = (
    "A retrain reweighs what the model already sees. A deep retrain also changes how it looks at photos, "
    "and is worth trying once you have reviewed a few hundred. The result is used only if it does better "
    "on photos held back from training, and you can roll it back."
)
REMOTE_TRAINING_TEXT = (
    "Have a faster computer? Export the training set, which holds small copies of the photos you corrected, "
    "run “python -m trainer tune SET OUT” there, and import OUT."
)


class FinetuneDialog(QDialog):
    """Runs one job at a time: fine-tuning, exporting the training set or importing a model.

    The dialog is not modal, and hiding it does not cancel the job.
    """

    job_changed = Signal(object)  # the running `Job`, or None when it has ended
    run_finished = Signal(TrainingRun)
    history_requested = Signal()

    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Deep retrain")
        self.job: Job[Any] | None = None
        self._session = session
        self._library = session.library
        self._eta_estimator = EtaEstimator()

        self._introduction_label = create_label(INTRODUCTION_TEXT, "dim", should_wrap=True)
        self.device_label = create_label(should_wrap=True)
        self.training_time_label = create_label(should_wrap=True)
        self.retagging_time_label = create_label(should_wrap=True)
        self.advice_label = create_label(should_wrap=True)
        self.status_label = create_label(should_wrap=True)
        for label in (self.advice_label, self.status_label):
            label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.progress_bar = ProgressBar("Progress")
        self.progress_bar.setMaximumWidth(self.maximumWidth())
        self.loss_chart = LossChart()
        self.start_button = create_button("Start", self._start_finetune, "primary")
        self.start_button.setDefault(True)
        self.cancel_button = create_button("Cancel the run", self._cancel_job)
        self.close_button = create_button("Close", self.hide)
        self.history_button = create_button("See what changed", self._open_history, "primary")
        self.export_button = create_button("Export the training set…", self._export_training_set)
        self.import_button = create_button("Import a model…", self._import_model)
        self._advice_frame = create_frame("banner", create_column(self.advice_label, margin=10))
        self._remote_training_frame = create_frame(
            "",
            create_column(
                create_label(REMOTE_TRAINING_TEXT, "dim", should_wrap=True),
                create_row(self.export_button, self.import_button, None),
            ),
        )

        self.setLayout(self._create_layout())
        self.setFixedWidth(660)
        for widget in (self._advice_frame, self.loss_chart, self.history_button):
            widget.hide()
        self._set_job(None, "")

    @property
    def is_ready_to_start(self) -> bool:
        """Whether no job is running and no new model is waiting for the user to view it."""
        return self.job is None and self.history_button.isHidden()

    def show_and_activate(self) -> None:
        """Show the dialog in front, and estimate the durations again if a new run can start."""
        if self.is_ready_to_start:
            self._request_estimate()
        self.show()
        self.raise_()
        self.activateWindow()

    def hideEvent(self, event: QHideEvent) -> None:
        """Clear the last result when the user closes the dialog, unless a job is running."""
        if not self.job and not event.spontaneous():  # minimizing the window is a spontaneous event
            self.history_button.hide()
            self.loss_chart.hide()
            self._set_job(None, "")

    def _create_layout(self) -> QLayout:
        """Lay out all widgets in one column. `_set_job` decides which of them are visible."""
        estimate_form = QFormLayout(horizontalSpacing=16)
        estimate_form.addRow(create_label("Device", "section"), self.device_label)
        estimate_form.addRow(create_label("Training", "section"), self.training_time_label)
        estimate_form.addRow(create_label("Re-tagging", "section"), self.retagging_time_label)
        return create_column(
            create_label("Deep retrain", "heading"),
            self._introduction_label,
            estimate_form,
            self._advice_frame,
            self.loss_chart,
            self.progress_bar,
            self.status_label,
            self._remote_training_frame,
            None,
            create_row(None, self.cancel_button, self.close_button, self.start_button, self.history_button),
            margin=20,
            spacing=12,
        )

    def _request_estimate(self) -> None:
        """Disable Start, and measure in the background how long fine-tuning would take on this machine."""
        self.start_button.setEnabled(False)
        self.device_label.setText("Timing this computer…")
        self._session.submit_read(
            self._library.estimate_finetune,
            on_result=self._on_estimate_loaded,
            on_error=self._on_estimate_failed,
            owner=self,
            request_key="estimate",
        )

    def _on_estimate_loaded(self, estimate: FinetuneEstimate) -> None:
        """Display `estimate` and enable Start."""
        self.device_label.setText(estimate.device_name)
        self.training_time_label.setText(
            f"About {format_duration(estimate.training_seconds)}. You can keep working meanwhile."
        )
        self.retagging_time_label.setText(
            f"About {format_duration(estimate.retagging_seconds)} more, "
            "in the background, if the new model is adopted."
        )
        self.advice_label.setText(estimate.advice)
        self._advice_frame.setVisible(bool(estimate.advice))
        self.start_button.setEnabled(True)
        self.start_button.setFocus()
        fit_dialog_height(self)

    def _on_estimate_failed(self, error: TaggerError) -> None:
        self.device_label.setText("")
        self._set_job(None, str(error))

    def _start_finetune(self) -> None:
        self.loss_chart.clear()
        self._start_job(self._library.finetune_model, self._on_run_finished)

    def _export_training_set(self) -> None:
        """Let the user choose a directory, and export the training set to a new subdirectory of it."""

        def on_chosen(parent_directory: Path) -> None:
            output_directory = parent_directory / f"Tagger training set {datetime.now():%Y-%m-%d %H.%M.%S}"
            self._start_job(
                partial(self._library.export_training_set, output_directory),
                lambda _result: self._set_job(None, f"Wrote the training set to {output_directory}."),
            )

        choose_directory(self, "Where to put the training set", on_chosen)

    def _import_model(self) -> None:
        """Let the user choose the directory of a model that was fine-tuned elsewhere, and import it."""

        def on_chosen(model_directory: Path) -> None:
            self._start_job(partial(self._library.import_model, model_directory), self._on_run_finished)

        choose_directory(self, "The folder of the fine-tuned model", on_chosen)

    def _start_job[T](self, run_job: Callable[[JobControl], T], on_result: Callable[[T], object]) -> None:
        """Submit `run_job`, and display its progress and any error in this dialog."""
        self.history_button.hide()
        job = self._session.submit_job(
            run_job, on_result, self._on_job_failed, on_progress=self._on_progress, owner=self
        )
        self._set_job(job, "Starting…")
        self.close_button.setFocus()

    def _cancel_job(self) -> None:
        if self.job:
            self.job.cancel()

    def _on_progress(self, progress: Progress) -> None:
        """Display `progress`, and plot the training metrics that it carries."""
        if self.job:
            seconds_left = self._eta_estimator.estimate_seconds_left(progress)
            self.status_label.setText(format_progress(progress, seconds_left))
            self.progress_bar.show_progress(progress)
        if progress.curves:
            self.loss_chart.append_metrics(progress.curves)
            self.loss_chart.show()
        fit_dialog_height(self)

    def _on_run_finished(self, run: TrainingRun) -> None:
        """Display the outcome of a fine-tuning run or an import; as a toast too if the dialog is hidden."""
        self.history_button.setVisible(run.model_id is not None)
        self._set_job(None, run.outcome.message)
        self.run_finished.emit(run)
        if not self.isVisible():
            self._session.message_posted.emit(run.outcome.message)

    def _on_job_failed(self, error: TaggerError) -> None:
        """Display the cancellation or the error. If the dialog is hidden, the main window shows the error."""
        if isinstance(error, CancelledError):
            self._set_job(None, "Cancelled. The current model stays in use.")
            return
        self._set_job(None, str(error))
        if not self.isVisible():
            self._session.error_occurred.emit(error)

    def _set_job(self, job: Job[Any] | None, status_text: str) -> None:
        """Record the running job, or None, and show `status_text` and the widgets for that state."""
        if job is not self.job:
            self.job_changed.emit(job)
        self.job = job
        self.status_label.setText(make_printable(status_text))
        self.status_label.setVisible(bool(status_text))
        self.progress_bar.show_progress(None)
        self.cancel_button.setVisible(job is not None)
        self.close_button.setText("Hide" if job else "Close")
        for widget in (self.start_button, self._introduction_label, self._remote_training_frame):
            widget.setVisible(self.is_ready_to_start)
        fit_dialog_height(self)

    def _open_history(self) -> None:
        self.hide()
        self.history_requested.emit()
