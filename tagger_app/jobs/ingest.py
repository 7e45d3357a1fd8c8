"""Reads and encodes pending photos. They are derived from the catalog, so any interruption is safe."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from tagger_app.catalog.models.registry import ModelRecord
from tagger_app.catalog.photos.ingest import IngestResult, IngestTask, ReadError
from tagger_app.errors import TaggerError, WorkerExitedError
from tagger_app.files.types import OfflineFileError, ReadResult, UnreadableFileError
from tagger_app.jobs import keyword_import, predictions
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.progress import JobControl
from tagger_app.text import make_printable
from tagger_app.worker_api import Progress

SAVE_INTERVAL_SECONDS = 3.0  # each save takes time from encoding
VISIBLE_SAVE_INTERVAL_SECONDS = 0.7  # while a photo that is on screen has an unsaved result
FILE_TIMEOUT_SECONDS = 120.0  # a 200 MP HEIC on a slow network share takes a tenth of this
MIN_LOCK_HOLD_SECONDS = 3.0  # so that two processes with pending work do more than pass the job lock


def ingest_pending_photos(context: JobContext, job_control: JobControl, *, use_model: bool) -> bool:
    """Read all pending photos and import their keywords. With `use_model`, also encode and score them.

    Returns False if it stopped early because of `job_control.should_yield`. If the model fails, the files
    are still read, for their thumbnails and keywords, before the error is raised.
    """
    try:
        while not job_control.should_yield():
            with context.hold_job_lock(job_control):
                had_pending_photos = _run_ingest_pass(context, job_control, use_model)
            if not had_pending_photos:
                return True
    except TaggerError:
        job_control.raise_if_cancelled()
        if use_model:
            ingest_pending_photos(context, job_control, use_model=False)
        raise
    return False


def encode_photo(context: JobContext, job_control: JobControl, photo_id: int) -> None:
    """Encode one photo with the active model, unless it has an embedding. The pipeline scores it later."""
    with context.hold_job_lock(job_control):
        IngestJob(
            context, context.catalog.models.get_active_model(), job_control, lambda: None, [photo_id]
        ).run()


def _run_ingest_pass(context: JobContext, job_control: JobControl, use_model: bool) -> bool:
    """Update keywords and predictions, then run one `IngestJob`. Returns whether any photo was pending."""
    keyword_import.import_pending_keywords(context, job_control)
    model = model_spec = None
    if use_model:
        predictions.refresh_predictions(context, job_control)
        model = context.catalog.models.get_active_model()
        model_spec = context.get_model_spec(model)

    def on_results_saved() -> None:
        keyword_import.import_pending_keywords(context, job_control)
        if model and model_spec:
            predictions.score_new_photos(context, model_spec, model, job_control)

    job = IngestJob(context, model, job_control, on_results_saved)
    if not job.pending_count:
        return False
    job.run()
    return True


class _SubmittedTask(NamedTuple):
    """A file that the worker is analyzing."""

    task: IngestTask
    future: Future[tuple[ReadResult, bytes | None]]


class IngestJob:
    """Sends the currently pending files to the worker, and saves the results in batches.

    If `model` is None, files are read (for thumbnails, identity and keywords) but not encoded.
    `on_results_saved` is called after each batch is committed. `photo_ids` limits the job to those photos.
    """

    def __init__(
        self,
        context: JobContext,
        model: ModelRecord | None,
        job_control: JobControl,
        on_results_saved: Callable[[], None],
        photo_ids: Sequence[int] | None = None,
    ) -> None:
        self._context = context
        self._worker = context.worker
        self._ingest_store = context.catalog.ingest
        self._job_control = job_control
        self._on_results_saved = on_results_saved
        self._encoder_id = model.encoder_id if model else None
        self._encoder = context.get_encoder_spec(model) if model else None
        if photo_ids is None:
            photo_ids = self._ingest_store.list_pending_photo_ids(self._encoder_id)
        # An ordered set, reversed so that `popitem` returns the next photo.
        self._pending_photo_ids = dict.fromkeys(reversed(photo_ids))
        self._tasks_in_flight: deque[_SubmittedTask] = deque()
        self._unsaved_results: list[IngestResult] = []
        self._visible_file_ids: set[int] = set()  # files whose photos were on screen when submitted
        self._concurrency = 0  # set by `_prepare_worker`

    @property
    def pending_count(self) -> int:
        """The number of photos that have not been submitted yet."""
        return len(self._pending_photo_ids)

    def run(self) -> None:
        """Process the pending photos. If other work is waiting, finish only the files in flight."""
        self._prepare_worker()
        total_count = self.pending_count
        started_at = saved_at = time.monotonic()
        is_stopping = False
        while self._tasks_in_flight or (self._pending_photo_ids and not is_stopping):
            if not is_stopping:
                self._fill_worker_queue()
            if self._tasks_in_flight:
                self._collect_oldest_result()
            self._report_progress(total_count)
            is_stopping = is_stopping or self._job_control.should_yield()

            now = time.monotonic()
            if now - saved_at > self._get_save_interval_seconds():
                self._save_results()
                saved_at = now
                if not is_stopping and now - started_at > MIN_LOCK_HOLD_SECONDS:
                    is_stopping = self._context.has_waiting_job()
        self._save_results()

    def _prepare_worker(self) -> None:
        """Load the encoder in the worker, and ask how many files it can process concurrently."""
        report_progress = self._job_control.report_progress
        is_first_call = not self._concurrency
        if self._encoder and is_first_call:
            report_progress(Progress("Loading the model"))
        self._concurrency = self._worker.call(
            self._job_control, self._worker.ingest.prepare_ingest, self._encoder, report_progress
        )

    def _fill_worker_queue(self) -> None:
        """Submit more files than the worker processes at a time, so that none of its threads is idle."""
        max_tasks_in_flight = 2 * self._concurrency + 2
        while self._pending_photo_ids and len(self._tasks_in_flight) < max_tasks_in_flight:
            self._submit_next_photo()

    def _submit_next_photo(self) -> None:
        """Submit the files of a pending photo, preferring one that is on screen."""
        visible_ids = self._job_control.get_visible_photo_ids()
        photo_id = next((i for i in visible_ids if i in self._pending_photo_ids), None)
        is_visible = photo_id is not None
        if photo_id is None:
            photo_id, _ = self._pending_photo_ids.popitem()
        else:
            del self._pending_photo_ids[photo_id]
        for task in self._ingest_store.build_tasks(photo_id, self._encoder_id):
            self._tasks_in_flight.append(self._submit_task(task))
            if is_visible:
                self._visible_file_ids.add(task.file_id)

    def _submit_task(self, task: IngestTask) -> _SubmittedTask:
        if task.outdated_hash:
            arguments = task.path, task.outdated_hash, self._concurrency
            return _SubmittedTask(
                task, self._worker.submit(self._job_control, self._worker.ingest.reread_file, *arguments)
            )
        future = self._worker.submit(
            self._job_control,
            self._worker.ingest.analyze_file,
            task.path,
            task.known_hashes,
            self._encoder if task.should_encode else None,
            self._concurrency,
            self._job_control.report_progress,
        )
        return _SubmittedTask(task, future)

    def _collect_oldest_result(self) -> None:
        """Wait for the oldest file in flight. If the worker exits, retry all files in flight."""
        try:
            self._unsaved_results.append(self._wait_for_task(self._tasks_in_flight[0]))
            self._tasks_in_flight.popleft()
        except WorkerExitedError:
            self._retry_tasks_individually()

    def _wait_for_task(self, submitted: _SubmittedTask) -> IngestResult:
        """Return a file's result or read error. Raises `WorkerExitedError` after a crash or a timeout."""
        file_id = submitted.task.file_id
        try:
            read_result, embedding_record = self._worker.wait_for_result(
                self._job_control, submitted.future, FILE_TIMEOUT_SECONDS
            )
        except UnreadableFileError as error:
            return IngestResult(
                file_id, error_message=str(error), is_offline=isinstance(error, OfflineFileError)
            )
        for warning in read_result.metadata.warnings if read_result.metadata else ():
            self._job_control.report_notice(f"{make_printable(submitted.task.path)}: {warning}")
        return IngestResult(file_id, read_result, embedding_record)

    def _retry_tasks_individually(self) -> None:
        """Rerun the files in flight one at a time, to find the one that crashed or hung the worker."""
        tasks = [submitted.task for submitted in self._tasks_in_flight]
        self._tasks_in_flight.clear()
        for task in tasks:
            self._prepare_worker()
            try:
                result = self._wait_for_task(self._submit_task(task))
            except WorkerExitedError:
                result = IngestResult(task.file_id, error_message=self._diagnose_crash(task))
            self._unsaved_results.append(result)

    def _diagnose_crash(self, task: IngestTask) -> str:
        """Return the error message to store for a file that crashes or hangs the worker by itself.

        The decoder is at fault only if the encoder works and the file's bytes can be read. Raises
        `TaggerError` if the encoder is at fault, so that no file is marked unreadable.
        """
        worker, job_control = self._worker, self._job_control
        if self._encoder:
            self._prepare_worker()
            encoder_probe = worker.submit(
                job_control, worker.ingest.probe_encoder, self._encoder, job_control.report_progress
            )
            if not self._is_probe_successful(encoder_probe):
                raise TaggerError("The tagging model crashes or hangs, perhaps for lack of memory.")
        file_probe = worker.submit(job_control, worker.ingest.probe_file, task.path)
        if self._is_probe_successful(file_probe):
            return ReadError.DECODER_CRASH
        return "its drive does not answer"

    def _is_probe_successful(self, probe: Future[None]) -> bool:
        """Wait for `probe`, and return whether it finished without a crash or a timeout."""
        try:
            self._worker.wait_for_result(self._job_control, probe, FILE_TIMEOUT_SECONDS)
        except WorkerExitedError:
            return False
        return True

    def _report_progress(self, total_count: int) -> None:
        stage = "Tagging" if self._encoder else "Reading"
        # A photo may have several files in flight, so the difference can be negative.
        completed_count = max(0, total_count - self.pending_count - len(self._tasks_in_flight))
        self._job_control.report_progress(Progress(stage, completed_count, total_count, "photos"))

    def _get_save_interval_seconds(self) -> float:
        if any(result.file_id in self._visible_file_ids for result in self._unsaved_results):
            return VISIBLE_SAVE_INTERVAL_SECONDS
        return SAVE_INTERVAL_SECONDS

    def _save_results(self) -> None:
        """Commit the collected results, if there are any, and call `on_results_saved`."""
        if self._unsaved_results:
            self._ingest_store.save_results(self._unsaved_results, self._encoder_id)
            self._unsaved_results = []
            self._on_results_saved()
