"""The app's side of `WorkerApi`: a proxy that runs each call in a child process.

    worker.search.search_by_text(encoder, embedding_file, text)  # blocks
    worker.call(job_control, worker.predictions.get_trained_tag_ids, model)  # blocks, and can be cancelled
    future = worker.submit(job_control, worker.ingest.probe_file, path)  # returns immediately

mypy checks the arguments and the result in all three forms.
"""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, get_protocol_members, get_type_hints

from tagger_app import paths, worker_api
from tagger_app.errors import WorkerExitedError
from tagger_app.jobs.progress import CANCEL_POLL_SECONDS, JobControl
from tagger_app.jobs.worker_process import WorkerCall, WorkerProcess
from tagger_app.worker_api import READ_ONLY_FUNCTIONS, WorkerApi
from tagger_app.worker_messages import Placeholder


@dataclass(frozen=True)
class RemoteFunction:
    """A proxy for one function of `WorkerApi`. Calling it blocks until the worker returns."""

    client: WorkerClient
    module_name: str
    function_name: str
    is_read_only: bool

    def __call__(self, *arguments: Any) -> Any:
        return self.client.call(JobControl(), self, *arguments)


class WorkerClient:
    """Runs calls in a child process, started at the first call and again after it exits. Thread-safe.

    A job that is cancelled or times out kills the process, which stops any work and frees its memory.
    The read-only calls of other jobs are then resubmitted to a new process. After a crash, every pending
    call fails with `WorkerExitedError`, because any of them may have caused it.
    """

    # The modules of `WorkerApi`. `__init__` creates a proxy for each.
    ingest: worker_api.IngestApi
    predictions: worker_api.PredictionsApi
    search: worker_api.SearchApi
    retrain: worker_api.RetrainApi
    review_queue: worker_api.ReviewQueueApi
    finetune: worker_api.FinetuneApi
    watcher: worker_api.WatcherApi
    download: worker_api.DownloadApi

    def __init__(self, *, is_low_priority: bool = True) -> None:
        for module_name, protocol in get_type_hints(WorkerClient).items():
            setattr(self, module_name, self._create_module_proxy(module_name, protocol))
        self._log_path = paths.get_log_path()
        self._is_low_priority = is_low_priority
        self._process: WorkerProcess | None = None
        self._process_lock = threading.Lock()
        self._is_closed = False

    def submit[*Arguments, Result](
        self, job_control: JobControl, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Future[Result]:
        """Start `function`, which is one of this client's proxies, and return its future.

        A progress callback among `arguments` is called on another thread. Raises `WorkerExitedError`
        if the client is closed.
        """
        if not isinstance(function, RemoteFunction):
            raise TypeError(f"function must be a proxy such as worker.ingest.probe_file, got {function!r}")
        progress_callbacks: list[Any] = [argument for argument in arguments if callable(argument)]
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()
        call = WorkerCall(
            module_name=function.module_name,
            function_name=function.function_name,
            arguments=tuple(
                Placeholder.PROGRESS_CALLBACK if callable(argument) else argument for argument in arguments
            ),
            report_progress=progress_callbacks[0] if progress_callbacks else None,
            is_read_only=function.is_read_only,
            job_control=job_control,
            future=future,
        )
        self._get_process().send_call(call)
        return future

    def call[*Arguments, Result](
        self, job_control: JobControl, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Submit `function` and wait for its result, with no timeout."""
        return self.wait_for_result(job_control, self.submit(job_control, function, *arguments))

    def wait_for_result[Result](
        self, job_control: JobControl, future: Future[Result], timeout_seconds: float = math.inf
    ) -> Result:
        """Return the result of a call that was submitted with the same `job_control`, or raise its error.

        Cancellation kills the process and raises `CancelledError`. A timeout kills the process and raises
        `WorkerExitedError`.
        """
        waited_seconds = 0.0  # summed from short waits, so that the time of a system suspend is excluded
        while not wait([future], CANCEL_POLL_SECONDS).done:
            waited_seconds += CANCEL_POLL_SECONDS
            if job_control.is_cancelled or waited_seconds > timeout_seconds:
                self.kill_process(job_control)
        job_control.raise_if_cancelled()
        return future.result()

    def kill_process(self, job_control: JobControl) -> None:
        """Kill the process, if one is running, on behalf of a job. That job's pending calls fail."""
        with self._process_lock:
            process, self._process = self._process, None
        if process:
            process.kill(job_control)

    def close(self) -> None:
        """Kill the process, fail all pending calls, and refuse new ones."""
        self._is_closed = True
        self.kill_process(JobControl())

    def _create_module_proxy(self, module_name: str, protocol: type) -> Any:
        """Return an object that has a `RemoteFunction` for each method of `protocol`."""
        proxy = SimpleNamespace()
        for function_name in get_protocol_members(protocol):
            is_read_only = getattr(protocol, function_name) in READ_ONLY_FUNCTIONS
            setattr(proxy, function_name, RemoteFunction(self, module_name, function_name, is_read_only))
        return proxy

    def _get_process(self) -> WorkerProcess:
        """Return the running process, starting one if there is none."""
        with self._process_lock:
            if self._is_closed:
                raise WorkerExitedError("The library is closed.")
            if self._process is None or self._process.has_exited:
                self._process = WorkerProcess(
                    self._log_path, self._on_call_interrupted, is_low_priority=self._is_low_priority
                )
            return self._process

    def _on_call_interrupted(self, call: WorkerCall, killed_by: JobControl | None) -> None:
        """Resubmit `call` if another job killed the process and the call is safe to repeat; else fail it."""
        if killed_by is None or killed_by is call.job_control:
            message = f"The worker process ended, perhaps for lack of memory. See {self._log_path}."
            call.future.set_exception(WorkerExitedError(message))
        elif call.is_read_only and not call.job_control.is_cancelled:
            try:
                self._get_process().send_call(call)
            except (WorkerExitedError, OSError) as error:  # closed, or no new process can be started
                call.future.set_exception(error)
        else:
            call.future.set_exception(WorkerExitedError("The worker process was stopped. Try again."))


if TYPE_CHECKING:  # makes mypy check that the client has every module of `WorkerApi`
    _implementation: type[WorkerApi] = WorkerClient
