"""The state that all jobs share: the catalog, the worker and the inter-process locks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, Timeout

from tagger_app.catalog.catalog import Catalog
from tagger_app.catalog.directory import create_file_lock
from tagger_app.catalog.models.registry import ModelRecord
from tagger_app.errors import ModelMissingError, TaggerError
from tagger_app.files.versions import FileVersion
from tagger_app.jobs.progress import CANCEL_POLL_SECONDS, JobControl
from tagger_app.jobs.worker_client import WorkerClient
from tagger_app.worker_api import EncoderSpec, ModelSpec, Progress
from trainer.directories import prepare_cache_directory
from trainer.model_config import STANDARD_MODEL


class JobContext:
    """What the jobs of one open library share. Every job function takes it as its first parameter."""

    def __init__(self, catalog: Catalog, worker: WorkerClient) -> None:
        self.catalog = catalog
        self.worker = worker
        # The version of each sidecar that this process wrote. The watcher ignores those changes.
        self.sidecar_versions_by_path: dict[str, FileVersion] = {}
        self._job_lock = create_file_lock(catalog.directory / "jobs.lock")
        self._queue_lock = create_file_lock(catalog.directory / "jobs-queue.lock")
        self._keyword_lock = create_file_lock(catalog.directory / "keywords.lock")
        prepare_cache_directory()  # restricts an existing cache even if no model runs

    def get_base_model_directory(self) -> Path:
        """Return the directory selected in the settings, or else that of the downloaded base model.

        Raises `ModelMissingError` if the selected directory is invalid, or the download absent or damaged.
        """
        from tagger_app import model_cache  # imports the hub client, which most commands do not need

        if selected_directory := self.catalog.settings.load().model_directory:
            try:
                model_cache.validate_model_directory(Path(selected_directory))
            except TaggerError as error:
                raise ModelMissingError(str(error)) from error
            return Path(selected_directory)
        if download_directory := model_cache.find_model_directory():
            return download_directory
        if damage := model_cache.find_model_damage(model_cache.get_snapshot_directory()):
            raise ModelMissingError(f"{damage} The tagging model has to be downloaded again.")
        download_gigabytes = STANDARD_MODEL.download_bytes / 1e9
        raise ModelMissingError(
            f"The tagging model ({download_gigabytes:.1f} GB) has not been downloaded yet. "
            "Photos can be browsed and tagged by hand without it."
        )

    def has_base_model(self) -> bool:
        try:
            self.get_base_model_directory()
        except ModelMissingError:
            return False
        return True

    def get_encoder_spec(self, model: ModelRecord) -> EncoderSpec:
        """Describe the image encoder of `model` for the worker. Raises `ModelMissingError`."""
        registry = self.catalog.models
        return EncoderSpec(
            base_directory=self.get_base_model_directory(),
            cache_directory=prepare_cache_directory(),
            finetuned_directory=registry.get_model_directory(registry.get_model(model.encoder_id)),
            use_full_precision=self.catalog.settings.load().use_full_precision,
        )

    def get_model_spec(self, model: ModelRecord) -> ModelSpec:
        """Describe `model`, with the current tags, for the worker. Raises `ModelMissingError`."""
        return ModelSpec(
            encoder=self.get_encoder_spec(model),
            embeddings_path=self.catalog.embeddings.get_path(model.encoder_id),
            trained_directory=self.catalog.models.get_model_directory(model),
            tags=self.catalog.tags.get_tree().specs,
        )

    @contextmanager
    def hold_job_lock(self, job_control: JobControl) -> Iterator[None]:
        """Hold the reentrant inter-process lock that serializes embedding and prediction writes.

        Raises `CancelledError` if `job_control` is cancelled while waiting.
        """
        if self._job_lock.is_locked:  # true only on the thread that holds it
            self._job_lock.acquire()
        else:
            # The holder of the queue lock gets the job lock next, so a job that yields cannot
            # reacquire it immediately.
            _acquire_lock(self._queue_lock, job_control)
            try:
                _acquire_lock(self._job_lock, job_control)
            finally:
                self._queue_lock.release()
        try:
            yield
        finally:
            self._job_lock.release()

    @contextmanager
    def hold_keyword_lock(self, job_control: JobControl) -> Iterator[None]:
        """Hold the inter-process lock that makes a sidecar read or write atomic with its catalog record.

        Raises `CancelledError` if `job_control` is cancelled while waiting.
        """
        _acquire_lock(self._keyword_lock, job_control)
        try:
            yield
        finally:
            self._keyword_lock.release()

    def has_waiting_job(self) -> bool:
        """Return whether another thread or process is waiting for the job lock."""
        try:
            with self._queue_lock.acquire(blocking=False):
                return False
        except Timeout:
            return True


def _acquire_lock(lock: BaseFileLock, job_control: JobControl) -> None:
    """Block until `lock` is acquired, reporting the wait and checking for cancellation."""
    while True:
        try:
            lock.acquire(timeout=CANCEL_POLL_SECONDS)
            return
        except Timeout:
            job_control.raise_if_cancelled()
            job_control.report_progress(Progress("Waiting for another job on this catalog"))
