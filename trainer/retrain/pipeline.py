"""Fits a head in two stages (Li et al., 2017): a ranker with the LSEP loss, then a threshold model.

The head corrects the zero-shot predictions, which come from the tags' text prompts alone. A margin is a score
minus its threshold. A few-shot tag is scored by a prototype, the mean embedding of its positive photos, in
place of its prompts. LSEP is the log-sum-exp pairwise ranking loss.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from trainer.inference.head import Head, HeadPart, LinearScorer, compute_scene_embeddings
from trainer.inference.predictions import Predictions
from trainer.retrain.dataset import FeedbackMatrix, TrainingData
from trainer.retrain.evaluation import MIN_TEST_PHOTOS
from trainer.retrain.folds import assign_folds
from trainer.retrain.initialization import Initialization, initialize_scorer
from trainer.retrain.label_weights import compute_label_weights
from trainer.retrain.labels import Labels
from trainer.retrain.ranker import Correction, CorrectionFitter, estimate_label_influence
from trainer.retrain.thresholds import compute_f1_threshold_reduction, fit_thresholds

FOLD_COUNT = 3
MAX_REVIEWS_FOR_DOUBLE_FOLDS = 600
MAX_TAGS_PER_PART = 256  # bounds the memory of one fit
# Keywords name only prominent subjects, so thresholds that are learned from positives alone are too high.
KEYWORD_THRESHOLD_REDUCTION = 0.7
KEYWORD_PRIOR_COUNT = 10  # the number of positives at which half of that reduction applies


@dataclass(frozen=True)
class FitResult:
    """A fitted head, and (photos, tags) margins on its training photos before the hierarchy is enforced."""

    head: Head
    initial_margins: Tensor  # zero-shot; for a few-shot tag, those of its prototype
    held_out_margins: Tensor  # out-of-fold: each photo is scored by a model that was fitted without it


def find_trainable_tags(data: TrainingData) -> Tensor:
    """Return (tags,) bool: the explicitly annotated tags. Accepted suggestions only repeat the model."""
    return (data.feedback.is_positive | data.feedback.is_negative).any(0)


def compute_initial_labels(
    data: TrainingData, columns: Tensor, zero_shot_margins: Tensor
) -> tuple[Tensor, Tensor]:
    """Return targets and LSEP weights for the tags at `columns`. All matrices are (photos, columns)."""
    labels = Labels.from_feedback(data.feedback, data.tags, columns, zero_shot_margins)
    weighted_labels = compute_label_weights(labels, zero_shot_margins)
    return weighted_labels.targets, weighted_labels.lsep_weights


def fit_head(
    data: TrainingData,
    zero_shot: Predictions,
    is_usable: Tensor | None = None,
    report_progress: Callable[[float], None] = lambda _fraction: None,
) -> FitResult:
    """Fit a head for all trainable tags.

    Training always starts from the `zero_shot` predictions, so that no model learns from its own output.
    Photos outside the (photos,) mask `is_usable` serve only as examples of few-shot tags.
    """
    zero_shot_margins = zero_shot.margins
    initial_margins = zero_shot_margins.clone()
    held_out_margins = zero_shot_margins.clone()
    trainable_columns = find_trainable_tags(data).nonzero()[:, 0]
    column_batches = trainable_columns.tensor_split(1 + len(trainable_columns) // MAX_TAGS_PER_PART)
    parts = []
    for index, columns in enumerate(column_batches):
        report_progress(index / len(column_batches))
        margins = zero_shot_margins[:, columns]
        labels = Labels.from_feedback(data.feedback, data.tags, columns, margins)
        if is_usable is not None:
            labels = replace(labels, sample_weights=labels.sample_weights * is_usable[:, None])
        initial = initialize_scorer(data, columns, margins, zero_shot.region_indices[:, columns], labels)
        part, held_out_margins[:, columns] = _fit_part(data, columns, labels, initial)
        parts.append(part)
        initial_margins[:, columns] = initial.leave_one_out_logits.where(initial.linear.is_few_shot, margins)
    return FitResult(Head(tuple(parts)), initial_margins, held_out_margins)


def _fit_part(
    data: TrainingData, columns: Tensor, labels: Labels, initial: Initialization
) -> tuple[HeadPart, Tensor]:
    """Fit both stages for the tags at `columns`. Also returns their (photos, columns) out-of-fold margins."""
    fold_indices = assign_folds(data.group_ids, _choose_fold_count(data.feedback))
    scene_embeddings = compute_scene_embeddings(data.photos)
    scene_mean = scene_embeddings.mean(0)
    features = normalize(scene_embeddings - scene_mean)

    # Stage 1, cross-validated.
    initial_logits = initial.leave_one_out_logits
    targets, lsep_weights, _ = compute_label_weights(labels, initial_logits)
    influence = estimate_label_influence(targets, lsep_weights, initial_logits)
    fitter = CorrectionFitter(
        initial_logits, initial.region_indices, data.photos, features, influence, data.tags.prompt_embeddings
    )
    held_out_scores = fitter.cross_validate(targets, lsep_weights, influence, fold_indices)

    # Stage 1 on all photos. The labels are weighted again, because held-out scores reveal missed tags and
    # mistaken clicks better than the initial logits do.
    targets, lsep_weights, threshold_weights = compute_label_weights(labels, held_out_scores)
    influence = estimate_label_influence(targets, lsep_weights, held_out_scores.maximum(initial_logits))
    correction = fitter.to_serving_basis(fitter.fit(targets, lsep_weights, influence))
    linear = _apply_correction(initial.linear, correction)

    # Stage 2.
    capacity, threshold_model, held_out_thresholds = fit_thresholds(
        held_out_scores, targets, threshold_weights, features, fold_indices % FOLD_COUNT
    )
    held_out_margins = held_out_scores - held_out_thresholds
    reductions = _compute_threshold_reductions(data.feedback, labels, linear, held_out_margins)
    threshold_model.offsets.data -= reductions

    part = HeadPart(
        tag_ids=torch.tensor(data.tags.ids)[columns],
        linear=linear,
        scene_mean=scene_mean,
        kernel_centers=fitter.kernel_centers,
        kernel_weights=correction.kernel_weights,
        capacity=capacity,
        threshold_model=threshold_model,
    )
    return part, held_out_margins + reductions


def _choose_fold_count(feedback: FeedbackMatrix) -> int:
    """Return the number of folds, doubled if there are enough reviews to evaluate and few enough to be fast.

    Evaluation compares a fold's model with an old model that was fitted to all its photos, so smaller folds
    make it fairer.
    """
    if MIN_TEST_PHOTOS <= feedback.is_reviewed.sum() <= MAX_REVIEWS_FOR_DOUBLE_FOLDS:
        return 2 * FOLD_COUNT
    return FOLD_COUNT


def _apply_correction(initial: LinearScorer, correction: Correction) -> LinearScorer:
    """Return one scorer that computes the `initial` score followed by the linear terms of `correction`."""
    return LinearScorer(
        gains=correction.gains * initial.gains,
        biases=correction.gains * initial.biases + correction.biases,
        weights=correction.gains[:, None] * initial.weights + correction.weights,
        normalizer_weights=correction.gains * initial.normalizer_weights,
    )


def _compute_threshold_reductions(
    feedback: FeedbackMatrix, labels: Labels, linear: LinearScorer, held_out_margins: Tensor
) -> Tensor:
    """Return (tags,): how far to lower each fitted threshold, in logits.

    One term moves it toward the maximum expected F1. A second is added if the user has given only positive
    annotations, such as imported keywords, and grows with the tag's number of positives.
    """
    reductions = compute_f1_threshold_reduction(held_out_margins, feedback.sample_weights)
    if not (feedback.is_negative.any() or feedback.is_reviewed.any()):
        positive_counts = labels.is_positive.sum(0)
        reductions += KEYWORD_THRESHOLD_REDUCTION * positive_counts / (positive_counts + KEYWORD_PRIOR_COUNT)
    # A tag with only negatives must not gain photos, and a prototype's threshold is already set for F1.
    return reductions * (labels.is_positive.any(0) & ~linear.is_few_shot)
