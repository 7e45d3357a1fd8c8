"""One worker child process, and the calls that are pending in it."""

import itertools
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from tagger_app.jobs.progress import JobControl
from tagger_app.logs import open_log_file
from tagger_app.worker_api import ProgressCallback
from tagger_app.worker_messages import Request, Response, ResponseKind

ENVIRONMENT_OVERRIDES = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Otherwise torch's idle threads spin after each small matrix product, on cores that are encoding.
    "OMP_WAIT_POLICY": "PASSIVE",
    # Otherwise glibc returns each large tensor to the system, and page faults take a fifth of scoring.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # huge pages for the weights: 2% faster tagging
}


@dataclass(frozen=True)
class WorkerCall:
    """A call of a worker function, with all that is needed to send it again to another process."""

    module_name: str
    function_name: str
    arguments: tuple[Any, ...]  # picklable: a placeholder replaces `report_progress`
    report_progress: ProgressCallback | None
    is_read_only: bool
    job_control: JobControl  # identifies the job that made the call
    future: Future[Any]


# Receives a call whose process exited first, and the job that killed the process (None after a crash).
type InterruptionHandler = Callable[[WorkerCall, JobControl | None], None]


class WorkerProcess:
    """A running `tagger_app.worker.server`. A thread reads its responses and completes the futures."""

    def __init__(
        self, log_path: Path, on_call_interrupted: InterruptionHandler, *, is_low_priority: bool
    ) -> None:
        self.has_exited = False
        self._process = _spawn_server(log_path, is_low_priority)
        assert self._process.stdin and self._process.stdout
        self._request_stream = self._process.stdin
        self._response_stream = self._process.stdout
        self._on_call_interrupted = on_call_interrupted
        self._pending_calls_by_id: dict[int, WorkerCall] = {}
        self._call_ids = itertools.count()
        self._send_lock = threading.Lock()
        self._killed_by: JobControl | None = None
        self._reader_thread = threading.Thread(
            target=self._read_responses, name="worker responses", daemon=True
        )
        self._reader_thread.start()

    def send_call(self, call: WorkerCall) -> None:
        """Send `call` to the process. If the process has exited, the call counts as interrupted."""
        with self._send_lock:
            if not self.has_exited:
                call_id = next(self._call_ids)
                self._pending_calls_by_id[call_id] = call
                request = Request(call_id, call.module_name, call.function_name, call.arguments)
                with suppress(OSError):  # the process has died, which the reader thread will handle
                    pickle.dump(request, self._request_stream)
                    self._request_stream.flush()
                return
        self._on_call_interrupted(call, self._killed_by)

    def kill(self, killed_by: JobControl) -> None:
        """Kill the process and its descendants, and wait until its pending calls have been handled."""
        self._killed_by = killed_by
        with suppress(psutil.Error):
            if self._process.poll() is None:
                for descendant in psutil.Process(self._process.pid).children(recursive=True):
                    descendant.kill()
        self._process.kill()
        self._reader_thread.join()

    def _read_responses(self) -> None:
        """Deliver responses until the pipe closes, then report every pending call as interrupted."""
        try:
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._deliver_response(pickle.load(self._response_stream))
        finally:
            self._process.kill()
            with self._send_lock, suppress(OSError):
                self.has_exited = True
                self._request_stream.close()
            self._response_stream.close()
            self._process.wait()
            for call in self._pending_calls_by_id.values():
                self._on_call_interrupted(call, self._killed_by)

    def _deliver_response(self, response: Response) -> None:
        """Pass progress to the call's callback, or complete the call's future."""
        match response.kind:
            case ResponseKind.PROGRESS:
                # A GPU batch may report through a call that has already returned.
                call = self._pending_calls_by_id.get(response.call_id)
                if call and call.report_progress:
                    call.report_progress(response.value)
            case ResponseKind.RESULT:
                self._pending_calls_by_id.pop(response.call_id).future.set_result(response.value)
            case ResponseKind.ERROR:
                self._pending_calls_by_id.pop(response.call_id).future.set_exception(response.value)


def _spawn_server(log_path: Path, is_low_priority: bool) -> subprocess.Popen[bytes]:
    """Start the server with pipes for requests and responses, appending its standard error to `log_path`."""
    # -P keeps the current directory off `sys.path`, so that a stray torch.py there is not imported.
    command = [sys.executable, "-P", "-m", "tagger_app.worker.server"]
    if is_low_priority:
        command.append("--low-priority")
    with open_log_file(log_path) as log_file:
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            env=os.environ | ENVIRONMENT_OVERRIDES,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
