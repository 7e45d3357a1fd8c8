"""Fine-tunes the image encoder ("deep retrain"), and evaluates the result in its serving configuration.

`paths_by_photo` always holds the files of the online photos that have feedback, and of a sample of the rest.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tagger_app.feedback import FeedbackSnapshot
from tagger_app.files import reader
from tagger_app.files.types import UnreadableFileError
from tagger_app.worker import dataset, encoders, outcomes, prompts, retrain
from tagger_app.worker_api import FinetuneEstimate, ModelSpec, Progress, ProgressCallback, TrainingOutcome
from trainer import devices
from trainer.encoders.checkpoint import read_tower
from trainer.errors import TrainerError
from trainer.finetune import manifest, runner, splits, time_estimate
from trainer.finetune.dataset import FinetuneDataset
from trainer.inference.embeddings import PhotoEmbeddings
from trainer.model_config import STANDARD_MODEL
from trainer.optim.history import EpochResult
from trainer.optim.loop import TrainingCallbacks
from trainer.retrain.dataset import TrainingData

UNLABELED_SAMPLE_SIZE = 150  # photos without feedback, from which the head learns how common each tag is
MAX_DECODE_THREADS = 8


class DecodedTrainingData(NamedTuple):
    """Training data with the decoded image of each of its photos."""

    training_data: TrainingData
    pixels: Tensor  # (photos, image_size, image_size, 3) uint8
    image_hashes: list[str]


class _DecodedImage(NamedTuple):
    """One photo, resized to the model's input."""

    pixels: np.ndarray
    image_hash: str


def estimate_finetune(
    model: ModelSpec, labeled_photo_count: int, library_photo_count: int
) -> FinetuneEstimate:
    """Estimate how long this machine takes to fine-tune the encoder, and then to re-encode the library."""
    device = devices.select_device()
    tower_config, _weights = read_tower(model.encoder.base_directory, "vision")
    labeled_count = min(labeled_photo_count, dataset.MAX_REVIEWED_PHOTOS + dataset.MAX_CORRECTED_PHOTOS)
    unlabeled_count = min(UNLABELED_SAMPLE_SIZE, library_photo_count - labeled_photo_count)
    duration = time_estimate.estimate_duration(
        device, tower_config, _get_merge_schedule(model), labeled_count, unlabeled_count
    )
    return FinetuneEstimate(
        device_name=devices.get_device_name(device),
        training_seconds=duration.training_seconds,
        retagging_seconds=library_photo_count * duration.seconds_per_photo,
        advice=devices.get_nvidia_advice(),
    )


def finetune_encoder(
    model: ModelSpec,
    snapshot: FeedbackSnapshot,
    paths_by_photo: dict[int, Path],
    output_directory: Path,
    checkpoint_directory: Path,
    report_progress: ProgressCallback,
) -> TrainingOutcome:
    """Fine-tune the base encoder, fit a head on it, and decide whether the pair replaces `model`.

    Both are saved in `output_directory`. An interrupted run resumes from `checkpoint_directory`.
    """
    try:
        decoded, finetune_dataset = _prepare_datasets(model, snapshot, paths_by_photo, report_progress)
    except TrainerError as error:  # there is too little usable feedback
        return outcomes.build_unsaved_outcome(str(error))
    plan = runner.select_plan(devices.select_device())
    history = runner.finetune_encoder(
        model.encoder.base_directory,
        finetune_dataset,
        output_directory,
        checkpoint_directory,
        plan,
        _create_training_callbacks(plan.recipe.max_epochs, report_progress),
        lambda fraction: report_progress(Progress("Preparing photos for training", fraction, 1)),
    )
    if not history.selected_epoch:  # no epoch improved on the base encoder
        return outcomes.build_unsaved_outcome(
            "Kept the current model: training the encoder did not help on the photos held back from it."
        )
    finetuned_hashes = set(finetune_dataset.image_hashes)
    return _evaluate_saved_encoder(
        model, snapshot, decoded, finetuned_hashes, output_directory, report_progress
    )


def export_training_set(
    model: ModelSpec,
    snapshot: FeedbackSnapshot,
    paths_by_photo: dict[int, Path],
    output_directory: Path,
    report_progress: ProgressCallback,
) -> None:
    """Save a dataset for fine-tuning on another machine. The test split is withheld for `import_model`."""
    _, finetune_dataset = _prepare_datasets(model, snapshot, paths_by_photo, report_progress)
    finetune_dataset.save(output_directory)


def import_model(
    model: ModelSpec,
    snapshot: FeedbackSnapshot,
    paths_by_photo: dict[int, Path],
    source_directory: Path,
    output_directory: Path,
    report_progress: ProgressCallback,
) -> TrainingOutcome:
    """Copy an externally fine-tuned encoder into `output_directory`, and evaluate it with a new head."""
    finetuned_hashes = manifest.import_encoder(
        source_directory, model.encoder.base_directory, output_directory
    )
    training_data = _build_online_training_data(model, snapshot, paths_by_photo)
    decoded = _decode_photos(training_data, paths_by_photo, report_progress)
    return _evaluate_saved_encoder(
        model, snapshot, decoded, finetuned_hashes, output_directory, report_progress
    )


def _prepare_datasets(
    model: ModelSpec,
    snapshot: FeedbackSnapshot,
    paths_by_photo: dict[int, Path],
    report_progress: ProgressCallback,
) -> tuple[DecodedTrainingData, FinetuneDataset]:
    """Decode the sampled photos. Return all of them, and the dataset of those to fine-tune on.

    Raises `TrainerError` if there is too little feedback for a training split and a test split.
    """

    def select_finetune_photos(training_data: TrainingData) -> Tensor:
        is_evaluable = retrain.find_evaluable_photos(model, snapshot, training_data)
        return splits.select_finetune_photos(training_data, is_evaluable)

    online_data = _build_online_training_data(model, snapshot, paths_by_photo)
    select_finetune_photos(online_data)  # raises for too little feedback before the slow decoding
    decoded = _decode_photos(online_data, paths_by_photo, report_progress)
    finetune_dataset = splits.build_finetune_dataset(
        decoded.training_data,
        select_finetune_photos(decoded.training_data),
        decoded.pixels,
        decoded.image_hashes,
        prompts.load_reference_embeddings(),
        _get_merge_schedule(model),
    )
    return decoded, finetune_dataset


def _build_online_training_data(
    model: ModelSpec, snapshot: FeedbackSnapshot, paths_by_photo: dict[int, Path]
) -> TrainingData:
    """Build training data from the photos in `paths_by_photo`. Raises `TrainerError` if none is annotated."""
    online_snapshot = replace(
        snapshot,
        annotations=[
            annotation for annotation in snapshot.annotations if annotation.photo_id in paths_by_photo
        ],
        reviews=[review for review in snapshot.reviews if review.photo_id in paths_by_photo],
        rows_by_photo={
            photo_id: row for photo_id, row in snapshot.rows_by_photo.items() if photo_id in paths_by_photo
        },
    )
    if not online_snapshot.annotations:
        raise TrainerError("There are no corrections to learn from on the photos that are online.")
    training_data = dataset.build_training_data(model, online_snapshot, UNLABELED_SAMPLE_SIZE)

    # `paths_by_photo` has only a sample of the unlabeled photos, so scale their weights up to the library.
    labeled_ids = {annotation.photo_id for annotation in snapshot.annotations}
    labeled_ids |= {review.photo_id for review in snapshot.reviews}
    library_unlabeled_count = len(snapshot.rows_by_photo.keys() - labeled_ids)
    online_unlabeled_count = len(online_snapshot.rows_by_photo.keys() - labeled_ids)
    feedback = training_data.feedback
    feedback.sample_weights[~feedback.has_feedback] *= library_unlabeled_count / max(
        1, online_unlabeled_count
    )
    return training_data


def _decode_photos(
    training_data: TrainingData, paths_by_photo: dict[int, Path], report_progress: ProgressCallback
) -> DecodedTrainingData:
    """Decode the photos of `training_data`, dropping unreadable ones with a notice.

    Raises `TrainerError` if none can be read.
    """
    stage = "Reading photos"
    paths = [paths_by_photo[photo_id] for photo_id in training_data.photo_ids.tolist()]
    thread_count = min(MAX_DECODE_THREADS, os.cpu_count() or 1)
    results = _map_with_progress(_decode_photo, paths, thread_count, stage, report_progress)

    images = [image for image in results if image is not None]
    unreadable_paths = [path for path, image in zip(paths, results, strict=True) if image is None]
    if unreadable_paths:
        if not images:
            raise TrainerError(f"None of the photos can be read, such as {unreadable_paths[0]}.")
        notice = f"Left out {len(unreadable_paths)} unreadable, such as {unreadable_paths[0]}."
        report_progress(Progress(stage, notice=notice))

    is_readable = torch.tensor([image is not None for image in results])
    return DecodedTrainingData(
        training_data=splits.filter_photos(training_data, is_readable),
        pixels=torch.from_numpy(np.stack([image.pixels for image in images])),
        image_hashes=[image.image_hash for image in images],
    )


def _decode_photo(path: Path) -> _DecodedImage | None:
    """Decode the photo at `path` to the model's input size, or return None if it is unreadable."""
    try:
        result = reader.read_photo(path, model_image_size=STANDARD_MODEL.image_size)
    except UnreadableFileError:
        return None
    assert result.pixels is not None and result.image_info, f"{path} was read but not decoded"
    return _DecodedImage(result.pixels, result.image_info.image_hash)


def _evaluate_saved_encoder(
    model: ModelSpec,
    snapshot: FeedbackSnapshot,
    decoded: DecodedTrainingData,
    finetuned_hashes: set[str],
    model_directory: Path,
    report_progress: ProgressCallback,
) -> TrainingOutcome:
    """Re-encode `decoded` with the encoder in `model_directory`, save a head beside it, and evaluate both.

    `finetuned_hashes` are the image hashes of the photos that the encoder was trained on.
    """
    spec = replace(model.encoder, finetuned_directory=model_directory)
    thread_count = encoders.prepare_encoder(spec, report_progress)
    view_embeddings = _map_with_progress(
        lambda pixels: encoders.encode_image(spec, pixels, report_progress),
        list(decoded.pixels.numpy()),
        thread_count,
        "Trying the new encoder",
        report_progress,
    )
    new_embeddings = PhotoEmbeddings.from_embeddings(
        torch.from_numpy(np.stack(view_embeddings)), prompts.load_reference_embeddings()
    )
    was_finetuned_on = torch.tensor([image_hash in finetuned_hashes for image_hash in decoded.image_hashes])
    return retrain.evaluate_encoder(
        model,
        snapshot,
        decoded.training_data,
        new_embeddings,
        was_finetuned_on,
        model_directory,
        report_progress,
    )


def _get_merge_schedule(model: ModelSpec) -> list[int]:
    """Return the token merge schedule for training, which matches serving: empty except in fast CPU mode."""
    if model.encoder.use_full_precision or devices.select_device().type != "cpu":
        return []
    return list(STANDARD_MODEL.merge_schedule)


def _create_training_callbacks(max_epochs: int, report_progress: ProgressCallback) -> TrainingCallbacks:
    """Return callbacks that report training progress in epochs, with each epoch's losses as curve points."""
    completed_epoch_count = 0

    def on_step(fractional_epochs: float) -> None:
        report_progress(Progress("Training", fractional_epochs, max_epochs))

    def on_epoch(epoch: EpochResult) -> None:
        nonlocal completed_epoch_count
        completed_epoch_count += 1
        curves = {"training loss": epoch.training_loss, "validation loss": -epoch.validation_score}
        report_progress(Progress("Training", completed_epoch_count, max_epochs, curves=curves))

    def on_notice(notice: str) -> None:
        report_progress(Progress("Training", completed_epoch_count, max_epochs, notice=notice))

    return TrainingCallbacks(on_step=on_step, on_epoch=on_epoch, on_notice=on_notice)


def _map_with_progress[T, R](
    function: Callable[[T], R],
    photos: Sequence[T],
    thread_count: int,
    stage: str,
    report_progress: ProgressCallback,
) -> list[R]:
    """Apply `function` to each of `photos` in a thread pool, in order, reporting the count under `stage`."""
    results = []
    with ThreadPoolExecutor(thread_count) as pool:
        for result in pool.map(function, photos):
            results.append(result)
            report_progress(Progress(stage, len(results), len(photos), "photos"))
    return results
