"""The Retrain button in the main window's toolbar."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QPushButton

from tagger_app.catalog.database import Change
from tagger_app.errors import CancelledError, TaggerError
from tagger_app.jobs.retrain import TrainingRun
from tagger_app.ui.icons import get_icon
from tagger_app.ui.live_query import LiveQuery
from tagger_app.ui.session import Session


class RetrainButton(QPushButton):
    """Starts a retrain, and displays how many annotations are new since the last one.

    It is disabled while its retrain runs.
    """

    job_changed = Signal(object)  # the running `Job`, or None when it has ended
    finished = Signal(TrainingRun)

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setToolTip("Learn from your corrections, and update every suggestion")
        self._session = session
        self._new_annotation_count = 0
        self.clicked.connect(self._on_clicked)
        LiveQuery(
            session,
            self,
            Change.ANNOTATIONS | Change.MODELS,
            build_request=lambda: session.library.annotations.count_since_training,
            on_result=self._on_count_loaded,
        ).refresh()
        self._update_appearance()

    def _on_clicked(self) -> None:
        """Disable the button, and start the retrain when the queued edits have been saved."""
        self.setEnabled(False)
        self._update_appearance()
        self._session.call_after_edits(self._start_retrain, owner=self)

    def _start_retrain(self) -> None:
        job = self._session.submit_job(
            self._session.library.retrain_model,
            on_result=self._on_retrain_finished,
            on_error=self._on_retrain_finished,
            owner=self,
        )
        self.job_changed.emit(job)

    def _on_retrain_finished(self, result: TrainingRun | TaggerError) -> None:
        """Enable the button again, and emit `finished` or report the cancellation or the error."""
        self.setEnabled(True)
        self._update_appearance()
        self.job_changed.emit(None)
        if isinstance(result, TrainingRun):
            self.finished.emit(result)
        elif isinstance(result, CancelledError):
            self._session.message_posted.emit("Retraining was cancelled. Nothing has changed.")
        else:
            self._session.error_occurred.emit(result)

    def _on_count_loaded(self, new_annotation_count: int) -> None:
        self._new_annotation_count = new_annotation_count
        self._update_appearance()

    def _update_appearance(self) -> None:
        """Set the text, and use the primary style if there are new annotations to train on."""
        if not self.isEnabled():
            self.setText("Retraining…")
        elif self._new_annotation_count:
            self.setText(f"Retrain ({self._new_annotation_count:,} new)")
        else:
            self.setText("Retrain")
        is_primary = self.isEnabled() and self._new_annotation_count > 0
        self.setIcon(get_icon("retrain", "on_accent" if is_primary else "text"))
        self.setProperty("role", "primary" if is_primary else "")
        self.style().polish(self)
