"""The main window's status bar, which displays the progress and errors of background work."""

from functools import partial
from typing import Any

from PySide6.QtWidgets import QFrame

from tagger_app.catalog.settings import Settings
from tagger_app.jobs.progress import format_progress
from tagger_app.jobs.scheduler import Activity, Job
from tagger_app.ui.live_query import watch_settings
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import ElidedLabel, create_button
from tagger_app.ui.widgets.layouts import create_row
from tagger_app.ui.widgets.progress_bar import ProgressBar


class StatusBar(QFrame):
    """The scheduler's current progress and last error, with buttons to pause, cancel and retry."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setObjectName("footer")
        self._session = session
        self._activity = Activity()
        self._error_message = ""
        self._is_paused = False
        self._cancellable_job: Job[Any] | None = None

        self.progress_bar = ProgressBar("Progress")
        self.status_label = ElidedLabel("dim")
        self.error_label = ElidedLabel("error")
        self.pause_button = create_button("Pause", lambda: self.set_paused(not self._is_paused), "flat")
        self.cancel_button = create_button("Cancel", self._cancel_job, "flat")
        self.retry_button = create_button("Try again", self._retry_after_error, "flat")
        layout = create_row(
            self.pause_button,
            self.cancel_button,
            self.progress_bar,
            self.status_label,
            self.error_label,
            self.retry_button,
            None,
        )
        layout.setContentsMargins(10, 0, 10, 0)
        self.setLayout(layout)
        self.setFixedHeight(self.fontMetrics().height() + 14)

        session.activity_changed.connect(self._on_activity_changed)
        watch_settings(session, self, self._on_settings_loaded)
        self._update_widgets()

    @property
    def is_paused(self) -> bool:
        """Whether background tagging is paused, according to the last loaded settings."""
        return self._is_paused

    def set_paused(self, is_paused: bool) -> None:
        """Pause or resume background tagging by saving the setting asynchronously."""
        self._session.submit_edit(partial(self._session.library.settings.update, is_paused=is_paused))

    def set_cancellable_job(self, job: Job[Any] | None) -> None:
        """Show a Cancel button for `job` instead of the Pause button. None removes it again."""
        self._cancellable_job = job
        self._update_widgets()

    def _cancel_job(self) -> None:
        if self._cancellable_job:
            self._cancellable_job.cancel()

    def _retry_after_error(self) -> None:
        """Clear the error and request a rescan, which resumes the pending work."""
        self._error_message = ""
        self._session.library.scheduler.request_rescan()
        self._update_widgets()

    def _on_settings_loaded(self, settings: Settings) -> None:
        self._is_paused = settings.is_paused
        self._update_widgets()

    def _on_activity_changed(self, activity: Activity) -> None:
        """Display `activity`. An earlier error is cleared by new progress, but not by becoming idle."""
        self._activity = activity
        if activity.error or activity.progress:
            self._error_message = str(activity.error) if activity.error else ""
        self._update_widgets()

    def _update_widgets(self) -> None:
        """Set the texts and the visibility of the buttons from the current state."""
        progress = self._activity.progress
        if progress:
            self.status_label.setText(format_progress(progress, self._activity.seconds_left))
        else:
            self.status_label.setText("Tagging is paused" if self._is_paused else "")
        self.progress_bar.show_progress(progress)
        can_cancel = self._cancellable_job is not None
        self.pause_button.setText("Resume" if self._is_paused else "Pause")
        self.pause_button.setVisible(not can_cancel and (self._is_paused or progress is not None))
        self.cancel_button.setVisible(can_cancel)
        self.error_label.setText(self._error_message)
        self.retry_button.setVisible(bool(self._error_message))
