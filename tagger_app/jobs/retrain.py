"""Training jobs and the review queue: collects the feedback, calls the worker and records the new model."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple
from uuid import uuid4

from tagger_app.catalog.annotations.store import load_feedback_snapshot
from tagger_app.catalog.database import translate_write_errors
from tagger_app.catalog.directory import delete_checkpoints, sync_to_disk
from tagger_app.catalog.models.registry import ModelRecord
from tagger_app.catalog.photos.store import PhotoFilter
from tagger_app.catalog.schema import BASE_MODEL_ID, Status
from tagger_app.catalog.search.filters import PhotoView
from tagger_app.errors import TaggerError
from tagger_app.feedback import FeedbackSnapshot
from tagger_app.jobs import predictions, repair
from tagger_app.jobs.context import JobContext
from tagger_app.jobs.progress import JobControl
from tagger_app.worker_api import FinetuneEstimate, ModelSpec, Progress, TrainingOutcome
from trainer.directories import create_private_directory

LIBRARY_SAMPLE_SIZE = 1000  # fine-tuning gets about this many photos besides those with feedback

# Trains from the serving model and the feedback, and writes the new model to the given directory.
type TrainFunction = Callable[[ModelSpec, FeedbackSnapshot, Path], TrainingOutcome]
type ModelKind = Literal["quick", "deep", "imported"]  # stored in the catalog


class TrainingRun(NamedTuple):
    """A finished training run, and the model that it added to the catalog."""

    model_id: int | None  # None when there was nothing to learn from
    outcome: TrainingOutcome


def retrain_model(context: JobContext, job_control: JobControl) -> TrainingRun:
    """Train a new head on the stored embeddings. The encoder stays the same."""
    worker = context.worker

    def train_head(model: ModelSpec, snapshot: FeedbackSnapshot, output_directory: Path) -> TrainingOutcome:
        return worker.call(
            job_control,
            worker.retrain.retrain_head,
            model,
            snapshot,
            output_directory,
            job_control.report_progress,
        )

    return _train_and_record_model(context, job_control, "quick", train_head)


def finetune_model(context: JobContext, job_control: JobControl) -> TrainingRun:
    """Fine-tune the image encoder. An interrupted run leaves checkpoints, from which the next resumes."""
    worker = context.worker
    checkpoint_directory = context.catalog.directory / "checkpoints"

    def train_encoder(
        model: ModelSpec, snapshot: FeedbackSnapshot, output_directory: Path
    ) -> TrainingOutcome:
        paths_by_photo = _get_training_paths(context, snapshot)
        with translate_write_errors(context.catalog.directory):
            create_private_directory(checkpoint_directory)
        try:
            outcome = worker.call(
                job_control,
                worker.finetune.finetune_encoder,
                model,
                snapshot,
                paths_by_photo,
                output_directory,
                checkpoint_directory,
                job_control.report_progress,
            )
        finally:
            worker.kill_process(job_control)  # frees the memory that training allocated
        delete_checkpoints(checkpoint_directory)
        return outcome

    return _train_and_record_model(context, job_control, "deep", train_encoder)


def import_model(context: JobContext, source_directory: Path, job_control: JobControl) -> TrainingRun:
    """Evaluate the encoder in `source_directory`, which was fine-tuned elsewhere, and adopt it if better."""
    worker = context.worker

    def import_encoder(
        model: ModelSpec, snapshot: FeedbackSnapshot, output_directory: Path
    ) -> TrainingOutcome:
        return worker.call(
            job_control,
            worker.finetune.import_model,
            model,
            snapshot,
            _get_training_paths(context, snapshot),
            source_directory.resolve(),
            output_directory,
            job_control.report_progress,
        )

    return _train_and_record_model(context, job_control, "imported", import_encoder)


def export_training_set(context: JobContext, output_directory: Path, job_control: JobControl) -> None:
    """Write the training set to `output_directory`, for fine-tuning on another machine."""
    worker = context.worker
    model = context.catalog.models.get_serving_model()
    snapshot = _load_feedback(context, model)
    worker.call(
        job_control,
        worker.finetune.export_training_set,
        context.get_model_spec(model),
        snapshot,
        _get_training_paths(context, snapshot),
        output_directory.resolve(),
        job_control.report_progress,
    )


def estimate_finetune(context: JobContext) -> FinetuneEstimate:
    """Estimate the duration of `finetune_model`, and of re-encoding the library afterwards."""
    model = context.catalog.models.get_serving_model()
    snapshot = _load_feedback(context, model)
    return context.worker.finetune.estimate_finetune(
        context.get_model_spec(model), len(_get_labeled_photo_ids(snapshot)), len(snapshot.rows_by_photo)
    )


def build_review_queue(context: JobContext, count: int) -> list[tuple[int, bool]]:
    """Return the `count` most informative unreviewed photos as (photo id, whether drawn at random)."""
    model = context.catalog.models.get_serving_model()
    snapshot = _load_feedback(context, model)
    candidate_rows = {
        photo_id: snapshot.rows_by_photo[photo_id]
        for photo_id in context.catalog.photos.list_ids(PhotoFilter(PhotoView.UNREVIEWED))
        if photo_id in snapshot.rows_by_photo
    }
    if not candidate_rows:
        return []
    return context.worker.review_queue.build_review_queue(
        context.get_model_spec(model), snapshot, candidate_rows, count
    )


def _train_and_record_model(
    context: JobContext, job_control: JobControl, kind: ModelKind, train_model: TrainFunction
) -> TrainingRun:
    """Run `train_model` in a new model directory, record the result, and refresh the predictions.

    The model is recorded only when its files are on disk, so an interruption leaves the old one serving.
    """
    registry = context.catalog.models
    job_control.report_progress(Progress("Gathering your corrections"))
    repair.check_embeddings(context, job_control)
    serving_model = _finish_model_switch(context, job_control)
    output_directory = registry.directory / uuid4().hex[:12]
    with translate_write_errors(context.catalog.directory):
        create_private_directory(output_directory)
    try:
        model_spec = context.get_model_spec(serving_model)
        snapshot = _load_feedback(context, serving_model)
        outcome = train_model(model_spec, snapshot, output_directory)
        with translate_write_errors(context.catalog.directory):
            model_files = output_directory.iterdir()
            sync_to_disk(*model_files, output_directory, registry.directory, context.catalog.directory)
    except BaseException:
        shutil.rmtree(output_directory, ignore_errors=True)
        raise
    if not outcome.is_saved:
        shutil.rmtree(output_directory)
        return TrainingRun(None, outcome)

    encoder_id = serving_model.encoder_id if kind == "quick" else None  # None: the model has its own
    model_id = registry.add_model(kind, encoder_id, output_directory, snapshot.timestamp, outcome)
    # The model is already recorded, so this step ignores cancellation.
    predictions.refresh_predictions(context, JobControl(job_control.report_progress))
    return TrainingRun(model_id, outcome)


def _finish_model_switch(context: JobContext, job_control: JobControl) -> ModelRecord:
    """Make the active model serve, and return it. Raises `TaggerError` if its embeddings are incomplete."""
    registry = context.catalog.models
    if registry.get_active_model().id != registry.get_serving_model().id:
        predictions.refresh_predictions(context, job_control)
    serving_model = registry.get_serving_model()
    if registry.get_active_model().id != serving_model.id:
        raise TaggerError(
            "The library is still being re-encoded for the last deep retrain. Let that finish first."
        )
    return serving_model


def _load_feedback(context: JobContext, model: ModelRecord) -> FeedbackSnapshot:
    """Load the feedback on the photos that have an embedding from `model`'s encoder."""
    catalog = context.catalog
    trained_at = None if model.id == BASE_MODEL_ID else catalog.models.get_training_timestamp(model)
    rows_by_photo = catalog.embeddings.get_rows_by_photo(model.encoder_id)
    return load_feedback_snapshot(catalog.database, catalog.tags.get_tree(), rows_by_photo, trained_at)


def _get_labeled_photo_ids(snapshot: FeedbackSnapshot) -> set[int]:
    """Return the photos that have an annotation or a review."""
    annotated_ids = {annotation.photo_id for annotation in snapshot.annotations}
    return annotated_ids | {review.photo_id for review in snapshot.reviews}


def _get_training_paths(context: JobContext, snapshot: FeedbackSnapshot) -> dict[int, Path]:
    """Return the paths, by photo id, of the readable labeled photos and of an even sample of the library."""
    stride = max(1, len(snapshot.rows_by_photo) // LIBRARY_SAMPLE_SIZE)
    sampled_ids = list(snapshot.rows_by_photo)[::stride]
    photos_by_id = context.catalog.photos.get_photos({*_get_labeled_photo_ids(snapshot), *sampled_ids})
    return {photo.id: Path(photo.path) for photo in photos_by_id.values() if photo.status is Status.OK}
