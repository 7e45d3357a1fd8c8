"""A progress bar for the progress reports of jobs."""

from PySide6.QtWidgets import QProgressBar

from tagger_app.worker_api import Progress

STEP_COUNT = 1000


class ProgressBar(QProgressBar):
    """A narrow progress bar without text."""

    def __init__(self, accessible_name: str) -> None:
        super().__init__(textVisible=False, maximum=STEP_COUNT)
        self.setAccessibleName(accessible_name)
        self.setFixedWidth(160)

    def show_progress(self, progress: Progress | None) -> None:
        """Display the completed fraction, or hide the bar if `progress` is None or has no total."""
        if progress is None or not progress.total:
            self.hide()
            return
        self.show()
        self.setValue(int(STEP_COUNT * min(progress.completed / progress.total, 1)))
