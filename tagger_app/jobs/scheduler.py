"""The window's job thread: runs the jobs that the user requests, and the pipeline between them."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from tagger_app.catalog import backups
from tagger_app.catalog.database import Change
from tagger_app.errors import CancelledError, TaggerError
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.pipeline import Pipeline, Trigger
from tagger_app.jobs.progress import EtaEstimator, JobControl
from tagger_app.jobs.watcher import DirectoryWatcher
from tagger_app.worker_api import Progress, ProgressCallback

IDLE_POLL_SECONDS = 2.0
RETRY_DELAY_SECONDS = 60.0
CLOSE_TIMEOUT_SECONDS = 3.0  # an unresponsive network share can block a thread for minutes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Activity:
    """The state of the job thread, for the status bar."""

    progress: Progress | None = None  # None when idle
    seconds_left: float | None = None
    error: TaggerError | None = None  # the failure of the last background work, which is retried later


@dataclass(frozen=True)
class Job[T]:
    """A function queued on the job thread, with its result."""

    work: Callable[[JobControl], T]
    job_control: JobControl
    future: Future[T]  # fails with a `TaggerError`; after `cancel`, with `CancelledError`

    def cancel(self) -> None:
        self.job_control.cancel_event.set()

    def run(self) -> None:
        """Call `work`, unless the job is already cancelled, and complete `future`."""
        try:
            self.job_control.raise_if_cancelled()
            self.future.set_result(self.work(self.job_control))
        except Exception as error:
            self.future.set_exception(to_tagger_error(error))


def to_tagger_error(error: Exception) -> TaggerError:
    """Return `error` if it is a `TaggerError`. Otherwise log it, and return a displayable equivalent."""
    if isinstance(error, TaggerError):
        return error
    log.error("A job failed", exc_info=error)
    if isinstance(error, OSError):
        return TaggerError(str(error))
    return TaggerError(f"Unexpected {type(error).__name__}: {error}")


class JobScheduler:
    """Runs submitted jobs, then triggered pipeline stages, then backups, all on one thread.

    Any thread may call the public methods. `activity_listeners` are called on other threads, so a window
    must queue each call to its own.
    """

    def __init__(self, context: JobContext) -> None:
        self.activity_listeners: list[Callable[[Activity], None]] = []
        self.visible_photo_ids: Sequence[int] = ()  # set by the window; these photos are ingested first
        self._context = context
        self._database = context.catalog.database
        self._queued_jobs: deque[Job[Any]] = deque()
        self._running_job: Job[Any] | None = None
        self._pipeline = Pipeline(context, is_background=True)
        self._pipeline.trigger_stages(Trigger.RESCAN | Trigger.EDIT)
        self._eta_estimator = EtaEstimator()
        self._wake_event = threading.Event()
        self._close_event = threading.Event()
        self._interrupt_event = threading.Event()  # the running stage's inputs have changed
        self._retry_at: float | None = None  # monotonic time at which to retry failed background work
        self._next_backup_at = 0.0  # monotonic time before which no backup is attempted
        self._watcher = DirectoryWatcher(context, self.request_rescan)
        self._thread = threading.Thread(target=self._run_loop, name="jobs", daemon=True)

    def start(self) -> None:
        """Start the job thread, which begins with a scan, and the directory watcher."""
        self._database.listeners.append(self._on_catalog_changed)
        self._thread.start()
        self._watcher.start()

    def submit_job[T](
        self, work: Callable[[JobControl], T], report_progress: ProgressCallback | None = None
    ) -> Job[T]:
        """Queue `work` ahead of the pipeline. Jobs run one at a time, in order.

        Progress goes to the activity listeners, and to `report_progress` if it is given.
        """

        def on_progress(progress: Progress) -> None:
            self._publish_progress(progress)
            if report_progress:
                report_progress(progress)

        job = Job(work, JobControl(on_progress), Future[T]())
        self._queued_jobs.append(job)
        self._wake_event.set()
        return job

    def request_rescan(self) -> None:
        """Restart the pipeline from its scan. Call this also after adding a root or obtaining the model."""
        self._pipeline.trigger_stages(Trigger.RESCAN)
        self._interrupt_event.set()
        self._wake_event.set()

    def close(self) -> None:
        """Cancel all jobs, kill the worker processes, and wait briefly for the job thread."""
        self._close_event.set()
        self._watcher.close()
        for job in [self._running_job, *self._queued_jobs]:
            if job:
                job.cancel()
        self._wake_event.set()
        self._context.worker.close()
        if self._thread.is_alive():
            self._thread.join(CLOSE_TIMEOUT_SECONDS)

    def _on_catalog_changed(self, change: Change) -> None:
        """Trigger the stages that `change` affects. Runs on the thread that made the commit."""
        is_job_thread = threading.current_thread() is self._thread
        if change & (Change.TAGS | Change.MODELS | Change.SETTINGS | Change.EMBEDDINGS):
            # These affect how photos are encoded and scored, and may have ended a pause or fixed a failure.
            self._pipeline.trigger_stages(Trigger.RECOMPUTE)
            if not is_job_thread:
                self._interrupt_event.set()
        if change & (Change.ANNOTATIONS | Change.SETTINGS):
            self._pipeline.trigger_stages(Trigger.ANNOTATIONS | Trigger.SCORES)
        if not is_job_thread:
            self._wake_event.set()

    def _run_loop(self) -> None:
        """Run jobs and background work until `close`. A background failure is published and retried."""
        while not self._close_event.is_set():
            self._wake_event.clear()
            self._interrupt_event.clear()
            if self._queued_jobs:
                self._run_next_job()
                continue
            try:
                if self._run_next_step():
                    continue
            except CancelledError:
                return
            except Exception as error:
                if self._close_event.is_set():
                    return
                self._retry_at = time.monotonic() + RETRY_DELAY_SECONDS
                self._publish_activity(Activity(error=to_tagger_error(error)))
            self._wake_event.wait(IDLE_POLL_SECONDS)

    def _run_next_job(self) -> None:
        self._running_job = self._queued_jobs.popleft()
        self._running_job.run()
        self._running_job = None
        self._publish_activity(Activity())

    def _run_next_step(self) -> bool:
        """Run one pipeline stage or, if none is triggered, the idle tasks. Return False to go idle."""
        if self._retry_at is not None and time.monotonic() > self._retry_at:
            self._retry_at = None
            self._pipeline.trigger_stages(Trigger.RECOMPUTE)
        if not self._pipeline.has_triggered_stages:
            self._database.poll_external_changes()  # triggers stages if another process has committed
            self._create_backup_if_needed()
            return self._pipeline.has_triggered_stages

        job_control = JobControl(
            report_progress=self._publish_progress,
            should_yield=self._should_yield,
            get_visible_photo_ids=lambda: self.visible_photo_ids,
            cancel_event=self._close_event,
        )
        self._pipeline.run_next_stage(job_control)
        if not self._pipeline.has_triggered_stages:
            self._publish_activity(Activity())
        return True

    def _create_backup_if_needed(self) -> None:
        """Back up new user data. After a failure, such as a full disk, wait `RETRY_DELAY_SECONDS`."""
        if time.monotonic() >= self._next_backup_at:
            self._next_backup_at = time.monotonic() + RETRY_DELAY_SECONDS  # stays if the next line raises
            backups.create_backup_if_needed(self._database)
            self._next_backup_at = 0.0

    def _should_yield(self) -> bool:
        return bool(self._queued_jobs) or self._interrupt_event.is_set()

    def _publish_progress(self, progress: Progress) -> None:
        self._publish_activity(Activity(progress, self._eta_estimator.estimate_seconds_left(progress)))

    def _publish_activity(self, activity: Activity) -> None:
        for listener in list(self.activity_listeners):
            listener(activity)
