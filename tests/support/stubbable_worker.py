"""A worker client whose API modules a test can replace with objects that run in the test's process."""

import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from pathlib import Path

from tagger_app.errors import WorkerExitedError
from tagger_app.files.reader import read_photo, reread_photo
from tagger_app.jobs.worker_client import RemoteFunction, WorkerClient
from tagger_app.worker_api import IngestApi


class StubbableWorker(WorkerClient):
    """The real client, until a test assigns a fake to a module, as in `worker.ingest = InProcessIngest()`.

    Each submitted call of a fake runs on a thread of its own. Calls of the other modules still go to a
    child process.
    """

    def __init__(self):
        super().__init__()
        self.kill_listeners = []  # called by `kill_process`, so that a blocked fake can return
        self._fake_futures = []

    def submit(self, job_control, function, *arguments):
        if isinstance(function, RemoteFunction):
            return super().submit(job_control, function, *arguments)
        future = Future()
        self._fake_futures.append(future)
        threading.Thread(target=_run_fake, args=(future, function, arguments), daemon=True).start()
        return future

    def kill_process(self, job_control):
        """Kill the child process, and fail the unfinished calls of fakes as if they had run in it."""
        super().kill_process(job_control)
        for future in list(self._fake_futures):
            with suppress(InvalidStateError):  # it has finished
                future.set_exception(WorkerExitedError("Stopped."))
        for listener in self.kill_listeners:
            listener()


def _run_fake(future, function, arguments):
    """Complete `future` with the result or error of `function`, unless a kill has failed it first."""
    with suppress(InvalidStateError):
        try:
            result = function(*arguments)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)


class InProcessIngest(IngestApi):
    """Reads files without starting a process, and never encodes them. Its probes always succeed."""

    def prepare_ingest(self, encoder, report_progress):
        return 1

    def analyze_file(self, path, known_hashes, encoder, concurrency, report_progress):
        return read_photo(Path(path), known_hashes), None

    def reread_file(self, path, content_hash, concurrency):
        return reread_photo(Path(path), content_hash), None
