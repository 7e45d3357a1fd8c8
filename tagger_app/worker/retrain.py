"""Fits a new head to the user's feedback, and evaluates it against the serving model.

A head is the small trained model that corrects the zero-shot predictions. A margin is a score minus its
threshold. Models are compared on held-out margins: those from a fit that did not train on the photo.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from tagger_app.feedback import FeedbackSnapshot
from tagger_app.worker import dataset, outcomes
from tagger_app.worker.tag_set import load_trained_head
from tagger_app.worker_api import ModelSpec, Progress, ProgressCallback, TrainingOutcome
from trainer.inference import predictor
from trainer.inference.embeddings import PhotoEmbeddings
from trainer.inference.head import Head
from trainer.inference.predictions import Predictions
from trainer.retrain import model_selection, pipeline, serialization
from trainer.retrain.dataset import TrainingData
from trainer.retrain.evaluation import find_unseen_reviews
from trainer.retrain.model_selection import ScoredHead
from trainer.retrain.serialization import HeldOutMargins


class _Baseline(NamedTuple):
    """The serving model, scored on the training data."""

    scored_head: ScoredHead
    is_unseen_review: Tensor  # (photos,) bool: reviewed photos that the serving model was not trained on


class _Candidate(NamedTuple):
    """A newly fitted head, scored on the training data."""

    scored_head: ScoredHead
    initial_margins: Tensor  # (photos, tags): the margins from which its fit started


def retrain_head(
    model: ModelSpec, snapshot: FeedbackSnapshot, output_directory: Path, report_progress: ProgressCallback
) -> TrainingOutcome:
    """Fit a head to `snapshot`, decide which tags should use it, and save the result in `output_directory`.

    A rejected head is saved too. Nothing is saved if there is nothing new to learn.
    """
    if not snapshot.annotations:
        return outcomes.build_unsaved_outcome("There are no corrections to learn from yet.")
    report_progress(Progress("Reading your corrections"))
    training_data = dataset.build_training_data(model, snapshot)
    if not pipeline.find_trainable_tags(training_data).any():
        return outcomes.build_unsaved_outcome(
            "Your reviews agree with the suggestions: there is nothing to change."
        )

    zero_shot = _predict_zero_shot(training_data)
    serving, is_unseen_review = _score_serving_model(model, snapshot, training_data, zero_shot)
    # A fine-tuned encoder was trained on the older reviews, so no head on top of it can hold them out.
    is_finetuned = model.encoder.finetuned_directory is not None
    is_held_out = is_unseen_review if is_finetuned else training_data.feedback.is_reviewed
    candidate, initial_margins = _fit_candidate(training_data, zero_shot, is_held_out, report_progress)

    evaluation = model_selection.evaluate_candidate(training_data, serving, candidate, is_unseen_review)
    selection = model_selection.select_model(training_data, initial_margins, serving, candidate, evaluation)
    if model.trained_directory and any(map(serving.is_equivalent_to, (candidate, selection.model))):
        return outcomes.build_unsaved_outcome(
            "The current model has already learned all of your corrections."
        )

    serialization.save_head(selection.model.head, output_directory)
    if not is_finetuned:
        held_out = _extract_held_out_margins(training_data, selection.model)
        serialization.save_held_out_margins(held_out, output_directory)
    return outcomes.build_retrain_outcome(model, evaluation, selection)


def evaluate_encoder(
    model: ModelSpec,
    snapshot: FeedbackSnapshot,
    training_data: TrainingData,
    new_embeddings: PhotoEmbeddings,
    was_finetuned_on: Tensor,
    output_directory: Path,
    report_progress: ProgressCallback,
) -> TrainingOutcome:
    """Fit a head on a fine-tuned encoder, save it in `output_directory`, and compare the pair with `model`.

    `new_embeddings` are the new encoder's embeddings of the photos in `training_data`. `was_finetuned_on`,
    of shape (photos,), marks the photos that trained the encoder. Its scores on those are overconfident, so
    they are used neither to fit the head nor to evaluate it.
    """
    serving, _ = _score_serving_model(model, snapshot, training_data, _predict_zero_shot(training_data))
    new_data = replace(training_data, photos=new_embeddings)
    is_unseen_review = find_unseen_reviews(new_data, was_finetuned_on)
    candidate, _ = _fit_candidate(
        new_data, _predict_zero_shot(new_data), is_unseen_review, report_progress, is_usable=~was_finetuned_on
    )
    serialization.save_head(candidate.head, output_directory)
    evaluation = model_selection.evaluate_candidate(new_data, serving, candidate, is_unseen_review)
    return outcomes.build_finetune_outcome(evaluation)


def find_evaluable_photos(
    model: ModelSpec, snapshot: FeedbackSnapshot, training_data: TrainingData
) -> Tensor:
    """Return a (photos,) mask of the reviewed photos for which the serving model has held-out margins."""
    serving, _ = _score_serving_model(model, snapshot, training_data, _predict_zero_shot(training_data))
    return serving.is_held_out


def _predict_zero_shot(training_data: TrainingData) -> Predictions:
    return predictor.predict_zero_shot(training_data.photos, training_data.tags)


def _fit_candidate(
    training_data: TrainingData,
    zero_shot: Predictions,
    is_held_out: Tensor,
    report_progress: ProgressCallback,
    is_usable: Tensor | None = None,
) -> _Candidate:
    """Fit a head that corrects `zero_shot`, and score it on all photos.

    Both masks have shape (photos,). `is_held_out` marks the photos on which the head may be evaluated, and
    `is_usable` those on which it may be fitted (by default, all).
    """
    fit_result = pipeline.fit_head(
        training_data,
        zero_shot,
        is_usable,
        lambda fraction: report_progress(Progress("Learning", fraction, 1)),
    )
    head = fit_result.head
    margins = head.correct_predictions(zero_shot, training_data.photos, training_data.tags).margins
    scored_head = ScoredHead(head, margins, fit_result.held_out_margins, is_held_out)
    return _Candidate(scored_head, fit_result.initial_margins)


def _score_serving_model(
    model: ModelSpec, snapshot: FeedbackSnapshot, training_data: TrainingData, zero_shot: Predictions
) -> _Baseline:
    """Score the serving head on `training_data`, and find the photos on which it can be evaluated.

    Those are the reviewed photos that it was not trained on, and those for which held-out margins were saved
    with it. Without saved margins, timestamps determine what it was trained on.
    """
    head = load_trained_head(model.trained_directory) or Head(())
    margins = head.correct_predictions(zero_shot, training_data.photos, training_data.tags).margins
    held_out_margins = margins.clone()
    saved = serialization.load_held_out_margins(model.trained_directory) if model.trained_directory else None
    if saved:
        has_saved_margins = _restore_held_out_margins(held_out_margins, saved, training_data)
        was_trained_on = has_saved_margins
    else:
        was_trained_on = _find_photos_with_earlier_feedback(snapshot, training_data.photo_ids)
        has_saved_margins = torch.zeros_like(was_trained_on)

    is_unseen_review = find_unseen_reviews(training_data, was_trained_on)
    is_held_out = is_unseen_review | (has_saved_margins & training_data.feedback.is_reviewed)
    return _Baseline(ScoredHead(head, margins, held_out_margins, is_held_out), is_unseen_review)


def _restore_held_out_margins(margins: Tensor, saved: HeldOutMargins, training_data: TrainingData) -> Tensor:
    """Overwrite the (photos, tags) `margins` in place with `saved`. Return a mask of the rows it covers."""
    has_saved_margins = torch.isin(training_data.photo_ids, saved.photo_ids)
    saved_rows = torch.searchsorted(saved.photo_ids, training_data.photo_ids[has_saved_margins])
    columns_by_tag = training_data.tags.columns_by_id
    for tag_id, tag_margins in zip(saved.tag_ids.tolist(), saved.margins.T, strict=True):
        if tag_id in columns_by_tag:
            margins[has_saved_margins, columns_by_tag[tag_id]] = tag_margins[saved_rows].float()
    return has_saved_margins


def _find_photos_with_earlier_feedback(snapshot: FeedbackSnapshot, photo_ids: Tensor) -> Tensor:
    """Return a mask of the `photo_ids` that had feedback when the serving model was fitted."""
    trained_at = snapshot.trained_at or 0
    earlier_ids = [
        annotation.photo_id for annotation in snapshot.annotations if annotation.timestamp <= trained_at
    ]
    earlier_ids += [review.photo_id for review in snapshot.reviews if review.timestamp <= trained_at]
    return torch.isin(photo_ids, torch.tensor(earlier_ids, dtype=torch.long))


def _extract_held_out_margins(training_data: TrainingData, scored_head: ScoredHead) -> HeldOutMargins:
    """Return the held-out margins that a later retrain needs: photos with feedback, by trained tags."""
    has_feedback = training_data.feedback.has_feedback
    is_tag_trained = scored_head.head.get_trained_mask(training_data.tags)
    return HeldOutMargins(
        photo_ids=training_data.photo_ids[has_feedback],
        tag_ids=torch.tensor(training_data.tags.ids)[is_tag_trained],
        margins=scored_head.held_out_margins[has_feedback][:, is_tag_trained],
    )
