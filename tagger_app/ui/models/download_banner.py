"""The banner that downloads the base model. It is visible only while the model is missing."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PySide6.QtWidgets import QFrame, QWidget

from tagger_app.catalog.database import Change
from tagger_app.errors import CancelledError, TaggerError
from tagger_app.jobs.progress import EtaEstimator, format_progress
from tagger_app.jobs.scheduler import Job
from tagger_app.library import Library
from tagger_app.ui.live_query import LiveQuery
from tagger_app.ui.session import Session
from tagger_app.ui.widgets.factories import create_button, create_label
from tagger_app.ui.widgets.file_dialogs import choose_directory
from tagger_app.ui.widgets.layouts import create_row
from tagger_app.ui.widgets.progress_bar import ProgressBar
from tagger_app.worker_api import Progress

MANUAL_TAGGING_TEXT = "Until then, photos can be browsed and tagged by hand."
DECLINED_PREFERENCE_KEY = "download_declined"  # in window.ini


class ModelAvailability(NamedTuple):
    """Whether the base model can be loaded."""

    missing_reason: str  # a message for the user; empty if the model is present
    has_custom_directory: bool  # the settings name a model directory, to use instead of the download


def choose_model_directory(session: Session, parent: QWidget) -> None:
    """Let the user choose a directory that contains the base model, and save it in the settings."""

    def on_chosen(directory: Path) -> None:
        session.submit_edit(partial(session.library.set_model_directory, directory))

    choose_directory(parent, "Choose the folder that holds the model", on_chosen)


class DownloadBanner(QFrame):
    """Displays the download's progress or error.

    The download starts automatically once, unless the user has cancelled it in an earlier session
    or has set a model directory.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setObjectName("banner")
        self._session = session
        self._job: Job[None] | None = None
        self._eta_estimator = EtaEstimator()
        self._error_message = ""
        self._can_start_automatically = not session.preferences.value(DECLINED_PREFERENCE_KEY, False, bool)

        self.message_label = create_label(should_wrap=True)
        self.progress_bar = ProgressBar("Download")
        self.download_button = create_button("Download", self.start_download, "primary")
        self.cancel_button = create_button("Cancel", self._decline_download)
        self.choose_button = create_button(
            "Choose a model folder…", partial(choose_model_directory, session, self)
        )
        buttons = (self.download_button, self.cancel_button, self.choose_button)
        layout = create_row(self.message_label, self.progress_bar, *buttons, spacing=10)
        layout.setContentsMargins(14, 8, 10, 8)
        layout.setStretchFactor(self.message_label, 1)
        self.setLayout(layout)
        self.hide()
        self._availability_query = LiveQuery(
            session,
            self,
            Change.SETTINGS,
            self._build_request,
            self._on_availability_loaded,
            min_cooldown_ms=0,
        )

    def check_model(self) -> None:
        """Check in the background whether the model is present, and show or hide the banner accordingly."""
        self._availability_query.refresh()

    def start_download(self) -> None:
        """Start downloading the model, concurrently with other jobs."""
        session = self._session
        session.preferences.remove(DECLINED_PREFERENCE_KEY)
        self._can_start_automatically = False
        self._error_message = ""
        self._job = session.submit_job(
            session.library.download_model,
            on_result=self._on_download_finished,
            on_error=self._on_download_finished,
            on_progress=self._on_progress,
            owner=self,
            is_concurrent=True,
        )
        self._show_status("Connecting, to download the tagging model…")

    def stop_download(self) -> None:
        """Cancel a running download, and block until its process has exited."""
        if job := self._job:
            job.cancel()
            job.future.exception()  # waits for the job without raising its error

    def _build_request(self) -> Callable[[], ModelAvailability]:
        return partial(_load_availability, self._session.library)

    def _on_availability_loaded(self, availability: ModelAvailability) -> None:
        """Show the banner if the model is missing. Start the download, or cancel one that is unnecessary."""
        is_missing = bool(availability.missing_reason)
        self.setVisible(is_missing)
        if self._job:
            if not is_missing:
                self._job.cancel()
        elif is_missing and self._can_start_automatically and not availability.has_custom_directory:
            self.start_download()
        elif self._error_message:
            self._show_status(f"{self._error_message} {MANUAL_TAGGING_TEXT}")
        else:
            self._show_status(availability.missing_reason)

    def _decline_download(self) -> None:
        """Cancel the download, and do not start it automatically in later sessions."""
        self._session.preferences.setValue(DECLINED_PREFERENCE_KEY, True)
        if self._job:
            self._job.cancel()

    def _on_progress(self, progress: Progress) -> None:
        if self._job:
            seconds_left = self._eta_estimator.estimate_seconds_left(progress)
            self._show_status(f"{format_progress(progress, seconds_left)}. {MANUAL_TAGGING_TEXT}", progress)

    def _on_download_finished(self, error: TaggerError | None) -> None:
        """Keep the error's message, unless it is a cancellation, and check for the model again."""
        self._job = None
        has_failed = error is not None and not isinstance(error, CancelledError)
        self._error_message = str(error) if has_failed else ""
        self.check_model()

    def _show_status(self, text: str, progress: Progress | None = None) -> None:
        """Display `text` and `progress`, with the Cancel button during a download and Download otherwise."""
        self.message_label.setText(text)
        self.progress_bar.show_progress(progress)
        self.download_button.setText("Try again" if self._error_message else "Download")
        self.download_button.setVisible(self._job is None)
        self.cancel_button.setVisible(self._job is not None)


def _load_availability(library: Library) -> ModelAvailability:
    """Look for the base model's files and read the model directory setting. Blocks."""
    return ModelAvailability(
        library.get_missing_model_reason(), bool(library.settings.load().model_directory)
    )
