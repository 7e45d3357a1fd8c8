"""A fake download of the base model, which needs no network."""

import threading

from tagger_app import model_cache
from tagger_app.errors import ModelMissingError
from tagger_app.worker_api import Progress


class FakeDownload:
    """Replaces `library.download_model`. The base model counts as missing until a download completes.

    It also prevents the scheduler from starting, since there is no model to tag with.
    """

    def __init__(self, library, monkeypatch):
        self.attempt_count = 0
        self.is_offline = False
        self.is_complete = False
        self.finish_gate = threading.Event()
        library.download_model = self.download_model
        monkeypatch.setattr(
            model_cache, "find_model_directory", lambda: library.directory if self.is_complete else None
        )
        monkeypatch.setattr(library.scheduler, "start", lambda: None)

    def download_model(self, job_control):
        """Fail if `is_offline`. Otherwise report half of the bytes, then wait for `finish_gate`."""
        self.attempt_count += 1
        if self.is_offline:
            raise ModelMissingError("The tagging model could not be downloaded: no network.")
        job_control.report_progress(Progress("Downloading the tagging model", 750e6, 1500e6, "bytes"))
        while not self.finish_gate.wait(0.01):
            job_control.raise_if_cancelled()
        self.is_complete = True
