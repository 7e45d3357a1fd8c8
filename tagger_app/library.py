"""The facade through which the window and the command line use a catalog."""

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from pathlib import Path
from typing import Self

from tagger_app import paths
from tagger_app.catalog import backups
from tagger_app.catalog.annotations.csv_import import ImportSummary
from tagger_app.catalog.annotations.tag_states import PhotoTag
from tagger_app.catalog.catalog import Catalog
from tagger_app.catalog.database import Change
from tagger_app.catalog.photos.forgetting import ForgetPlan
from tagger_app.catalog.photos.ingest import UnreadableFile
from tagger_app.catalog.photos.roots import Root
from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.errors import ModelMissingError, TaggerError
from tagger_app.files.metadata import exiftool
from tagger_app.jobs import candidates, forget, path_refresh, predictions, retrain, scan, xmp_export
from tagger_app.jobs.candidates import MarginDistribution, ReviewCandidates
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.ingest import FILE_TIMEOUT_SECONDS
from tagger_app.jobs.keyword_writer import XmpExportResult
from tagger_app.jobs.pipeline import Pipeline, Trigger
from tagger_app.jobs.progress import JobControl
from tagger_app.jobs.retrain import TrainingRun
from tagger_app.jobs.scheduler import JobScheduler
from tagger_app.jobs.search import SearchService
from tagger_app.jobs.worker_client import WorkerClient
from tagger_app.worker_api import FinetuneEstimate

log = logging.getLogger(__name__)


class Library:
    """An open catalog with its jobs. Every method blocks, is thread-safe and fails with a `TaggerError`.

    Methods that take a `JobControl` are jobs: the command line calls them directly, and the window passes
    them to `scheduler.submit_job`.
    """

    def __init__(self, directory: Path | None = None, *, worker: WorkerClient | None = None) -> None:
        """Open or create the catalog in `directory`, by default the user's.

        `worker` reads files and runs models, and is closed with the library. The default is a
        low-priority child process.
        """
        self._catalog = catalog = Catalog(_resolve_catalog_directory(directory))
        self._context = JobContext(catalog, worker or WorkerClient())
        # A separate process at normal priority, so that images for the screen never wait for a job.
        self._decoder = WorkerClient(is_low_priority=False)
        self.directory = catalog.directory
        self.roots = catalog.roots
        self.photos = catalog.photos
        self.tags = catalog.tags
        self.annotations = catalog.annotations
        self.undo_history = catalog.undo_history
        self.models = catalog.models
        self.statistics = catalog.statistics
        self.settings = catalog.settings
        self.csv_transfer = catalog.csv_transfer
        self.saved_searches = catalog.saved_searches
        self.search = SearchService(self._context)
        self.scheduler = JobScheduler(self._context)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop all jobs and child processes, back up recent edits, and close the database."""
        self.scheduler.close()
        self._decoder.close()
        try:
            backups.create_backup_if_needed(self._catalog.database)
        except (TaggerError, OSError) as error:  # the edits themselves are committed
            log.warning("No backup was made: %s", error)
        self._catalog.database.close()

    def add_change_listener(self, listener: Callable[[Change], None]) -> None:
        """Call `listener` after each commit, on the thread that made the commit."""
        self._catalog.database.listeners.append(listener)

    # The base model

    def get_missing_model_reason(self) -> str:
        """Return why the base model is unavailable, or an empty string if it is available."""
        try:
            self._context.get_base_model_directory()
        except ModelMissingError as error:
            return str(error)
        return ""

    def download_model(self, job_control: JobControl) -> None:
        """Download the base model and select it. This uses its own process, so it may run beside a job."""
        with closing(WorkerClient()) as worker:
            worker.call(job_control, worker.download.download_model, job_control.report_progress)
        self.settings.update(model_directory="")

    def set_model_directory(self, directory: Path) -> None:
        """Validate the base model in `directory`, and select it in place of the downloaded one."""
        from tagger_app import model_cache  # imports the hub client, which most commands do not need

        directory = paths.resolve_path(directory)
        model_cache.validate_model_directory(directory)
        self.settings.update(model_directory=str(directory))

    # Photos

    def scan_roots(self, roots: Sequence[Root], job_control: JobControl) -> None:
        """Record the new, changed and absent files under `roots`. `run_pending_work` then reads them."""
        scan.scan_roots(self._catalog, roots, job_control)

    def prepare_forget(self, job_control: JobControl, drive_directory: Path | None = None) -> ForgetPlan:
        """Scan all roots, and return a plan to forget the photos that are still missing.

        With `drive_directory`, the plan is for the disconnected drives that were at or under it instead.
        """
        if drive_directory:
            return forget.plan_disconnected_drive(self._context, job_control, drive_directory)
        return forget.plan_missing_photos(self._context, job_control)

    def forget_photos(self, plan: ForgetPlan) -> int:
        """Erase the photos of `plan` with their annotations, and return their number. There is no undo."""
        return self._catalog.forgetter.forget_photos(plan)

    def list_disconnected_drives(self) -> list[str]:
        """Return the paths at which the last scan did not find the drive of some offline files."""
        return self._catalog.volumes.list_paths(disconnected_only=True)

    def refresh_paths(self, photo_paths: Sequence[Path], job_control: JobControl) -> None:
        """Read those of `photo_paths` that were added, replaced or renamed since the last scan."""
        path_refresh.refresh_paths(self._context, job_control, photo_paths)

    def import_csv(self, path: Path, encoding: str | None, job_control: JobControl) -> ImportSummary:
        """Import annotations as one undo step. A row without a hash names the file now at its path."""

        def refresh_paths(typed_paths: Sequence[str]) -> None:
            path_refresh.refresh_paths(self._context, job_control, typed_paths, path.parent)

        return self.csv_transfer.import_csv(path, encoding, refresh_paths)

    def run_pending_work(
        self, job_control: JobControl, trigger: Trigger = Trigger.FILES, *, use_model: bool = True
    ) -> None:
        """Run the pipeline stages that follow `trigger`: by default, read and tag the scanned files.

        Without `use_model`, nothing is encoded or scored. A started `scheduler` runs the stages by itself.
        """
        pipeline = Pipeline(self._context, use_model=use_model)
        pipeline.trigger_stages(trigger)
        pipeline.run_triggered_stages(job_control)

    def refresh_predictions(self, job_control: JobControl, *, score_annotations: bool = False) -> None:
        """Apply changed tags, or another model, to the photos that have embeddings.

        With `score_annotations`, also store a score for each annotated tag that has none.
        """
        trigger = Trigger.TAGS | Trigger.SCORES if score_annotations else Trigger.TAGS
        self.run_pending_work(job_control, trigger)

    def find_photos(
        self, query: str, photo_filter: PhotoFilter, *, sort_by_relevance: bool = True
    ) -> list[int]:
        """Return the ids of the photos that pass `photo_filter` and match `query`.

        With `sort_by_relevance`, a query that ranks photos overrides the filter's order.
        """
        return self.search.find_photos(query, photo_filter, sort_by_relevance)

    def find_similar_photos(self, photo_ids: Collection[int], count: int) -> list[int]:
        """Return the `count` other photos most similar to `photo_ids`, or none if those lack embeddings."""
        return self.search.find_similar_photos(photo_ids, count)

    def list_unreadable_files(self) -> list[UnreadableFile]:
        """Return the path and error message of each file that could not be read."""
        return self._catalog.ingest.list_unreadable_files()

    def render_image(self, path: str, longest_side: int) -> tuple[int, int, bytes]:
        """Return the width, height and RGB bytes of a photo, upright and in sRGB.

        The file is decoded in a child process, so a decoder crash only raises an error.
        """
        job_control = JobControl()
        future = self._decoder.submit(job_control, self._decoder.ingest.render_image, path, longest_side)
        return self._decoder.wait_for_result(job_control, future, FILE_TIMEOUT_SECONDS)

    def score_photos(self, photo_ids: Collection[int], tag_ids: Sequence[int]) -> dict[int, list[PhotoTag]]:
        """Return, by photo id, exactly the tags in `tag_ids` with fresh scores, however low."""
        predictions_by_photo = predictions.score_photos(self._context, photo_ids, tag_ids)
        return self.photos.get_requested_tags(photo_ids, tag_ids, predictions_by_photo)

    # Keyword export

    def export_xmp(
        self,
        job_control: JobControl,
        photo_ids: Collection[int] | None = None,
        *,
        include_suggestions: bool = False,
        embed_in_files: bool = False,
    ) -> XmpExportResult:
        """Write sidecars for `photo_ids`, or for all photos. `embed_in_files` also edits the photo files."""
        return xmp_export.export_xmp(
            self._context,
            job_control,
            photo_ids,
            include_suggestions=include_suggestions,
            embed_in_files=embed_in_files,
        )

    def can_embed_keywords(self) -> bool:
        """Return whether ExifTool, which `embed_in_files` needs, is installed."""
        return exiftool.find_exiftool() is not None

    # Training

    def retrain_model(self, job_control: JobControl) -> TrainingRun:
        """Train a new head on the user's feedback and, if it is adopted, update the predictions."""
        return retrain.retrain_model(self._context, job_control)

    def finetune_model(self, job_control: JobControl) -> TrainingRun:
        """Fine-tune the image encoder on the user's feedback.

        If the result is adopted, the old predictions serve until `run_pending_work` with `Trigger.MODEL`
        has re-encoded the library.
        """
        return retrain.finetune_model(self._context, job_control)

    def estimate_finetune(self) -> FinetuneEstimate:
        """Estimate the duration of `finetune_model`, and of re-encoding the library afterwards."""
        return retrain.estimate_finetune(self._context)

    def export_training_set(self, output_directory: Path, job_control: JobControl) -> None:
        """Write the training set to `output_directory`, for fine-tuning on another machine."""
        retrain.export_training_set(self._context, output_directory, job_control)

    def import_model(self, source_directory: Path, job_control: JobControl) -> TrainingRun:
        """Evaluate an encoder that was fine-tuned on another machine, and adopt it if it is better."""
        return retrain.import_model(self._context, source_directory, job_control)

    def find_review_candidates(self, tag_id: int, *, stored_only: bool = False) -> ReviewCandidates:
        """Return the photos whose annotation with `tag_id` would be the most informative.

        With `stored_only`, no additional photos are scored, which is faster but may find fewer.
        """
        return candidates.find_review_candidates(
            self._context, tag_id, self.find_similar_photos, stored_only=stored_only
        )

    def get_margin_distribution(self, tag_id: int) -> MarginDistribution:
        """Score a sample of the library for `tag_id`, to preview the effect of another threshold."""
        return candidates.get_margin_distribution(self._context, tag_id)

    def build_review_queue(self, count: int) -> list[tuple[int, bool]]:
        """Return up to `count` photo ids to review, each with the `is_random_sample` to store with it."""
        return retrain.build_review_queue(self._context, count)


def restore_catalog(directory: Path | None) -> Path:
    """Replace a catalog's database with its newest intact backup, and return the path of that backup."""
    return backups.restore_latest_backup(_resolve_catalog_directory(directory))


def _resolve_catalog_directory(directory: Path | None) -> Path:
    return paths.resolve_path(directory or paths.get_default_catalog_directory())
