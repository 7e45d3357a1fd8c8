"""Builds the linear scorer that training starts from, out of each tag's prompts or its examples.

A zero-shot margin is a tag's score minus its threshold from its text prompts alone. A custom tag is one that
the user created, and its examples are the photos with a positive annotation. A leave-one-out logit excludes
what a photo contributes to its own score.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from trainer.inference.embeddings import LOGIT_SCALE
from trainer.inference.head import LinearScorer, compute_scene_embeddings
from trainer.retrain import prototypes
from trainer.retrain.dataset import TrainingData
from trainer.retrain.labels import Labels

# The zero-shot margin is calibrated for decisions. It ranks photos better when blended with two more scores.
MARGIN_WEIGHT = 0.6
PROMPT_WEIGHT = 0.25  # of the first prompt's own logit, without the hierarchy's rules
CENTROID_GAIN = 2.5  # in logits, for a photo at the centroid of the tag's zero-shot suggestions
CENTROID_RIDGE = 0.02
CENTROID_PRIOR_COUNT = 3  # shrinks the centroid term of a tag with few suggestions
MIN_CANDIDATE_MARGIN = -3.0  # photos above this margin form the centroid, and keep their mean score
POSITIVE_TAG_BIAS = 0.6  # zero-shot thresholds are conservative, which a tag with positives need not be


class Initialization(NamedTuple):
    """The initial scorer, and its output on the training photos."""

    linear: LinearScorer
    # (photos, tags): the output of `linear` minus each photo's self-similarity term
    leave_one_out_logits: Tensor
    region_indices: Tensor  # (photos, tags)


def initialize_scorer(
    data: TrainingData, columns: Tensor, zero_shot_margins: Tensor, region_indices: Tensor, labels: Labels
) -> Initialization:
    """Return the initial scorer of the tags at `columns`.

    A custom tag whose examples describe it better than its name becomes a few-shot tag, scored by a
    prototype, which is the mean whitened embedding of its examples. `zero_shot_margins` and their
    `region_indices` are (photos, columns).
    """
    linear, logits = _blend_zero_shot_scores(data, columns, zero_shot_margins, region_indices, labels)
    region_indices = region_indices.clone()
    is_example = labels.is_positive & data.is_custom_tag[columns]
    prototypes_by_column = prototypes.fit_prototypes(data, zero_shot_margins, is_example, labels.is_negative)
    for column, prototype in prototypes_by_column.items():
        linear.gains[column] = 0
        linear.normalizer_weights[column] = 0
        linear.weights[column] = prototype.weights
        linear.biases[column] = prototype.bias
        logits[:, column] = prototype.leave_one_out_logits
        region_indices[:, column] = prototype.region_indices
    return Initialization(linear, logits, region_indices)


def _blend_zero_shot_scores(
    data: TrainingData, columns: Tensor, margins: Tensor, region_indices: Tensor, labels: Labels
) -> tuple[LinearScorer, Tensor]:
    """Return a scorer that blends three scores, and its (photos, columns) leave-one-out logits.

    The three are the zero-shot margin, the logit of the tag's first prompt, and the similarity to the
    centroid of its candidates: the photos above `MIN_CANDIDATE_MARGIN`. The bias makes the candidates' mean
    logit equal their mean margin, plus `POSITIVE_TAG_BIAS` for a tag with a positive annotation.
    """
    tags = data.tags
    is_candidate = margins > MIN_CANDIDATE_MARGIN
    # Neither added score can tell a breed from its siblings, and a heading has no prompt.
    is_blended = ~(tags.is_exclusive_child | tags.is_heading)[columns] & is_candidate.any(0)
    prompt_weights = PROMPT_WEIGHT * is_blended
    centroid_weights, self_similarities = _fit_centroids(data, margins.sigmoid() * is_candidate * is_blended)
    linear = LinearScorer(
        gains=torch.where(is_blended, MARGIN_WEIGHT, 1),
        biases=torch.zeros(len(columns)),
        weights=LOGIT_SCALE * prompt_weights[:, None] * tags.prompt_embeddings[columns] + centroid_weights,
        normalizer_weights=prompt_weights,
    )
    scores, _ = linear(margins, region_indices, data.photos)
    logits = scores - self_similarities

    mean_shortfalls = ((margins - logits) * is_candidate).sum(0) / is_candidate.sum(0).clamp(min=1)
    linear.biases.add_(mean_shortfalls + POSITIVE_TAG_BIAS * labels.is_positive.any(0))
    return linear, logits + linear.biases


def _fit_centroids(data: TrainingData, probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Fit a linear discriminant between the library and each tag's likely photos.

    `probabilities` (photos, tags) are soft memberships. Returns the (tags, width) weights, and the
    (photos, tags) amount that each photo thereby contributes to its own score.
    """
    features = compute_scene_embeddings(data.photos)
    whitened_features = prototypes.whiten_scene_embeddings(data, CENTROID_RIDGE)
    sample_weights = data.feedback.sample_weights[:, None]
    memberships = probabilities * sample_weights
    # Coefficients that give the tag's weighted mean minus the library's.
    contrasts = memberships / memberships.sum(0).clamp(min=1e-6) - sample_weights / sample_weights.sum()
    directions = contrasts.T @ whitened_features
    squared_distances = (contrasts.T @ features * directions).sum(1).clamp(min=0.1)  # Mahalanobis
    expected_counts = probabilities.sum(0)
    scales = CENTROID_GAIN * expected_counts / (expected_counts + CENTROID_PRIOR_COUNT) / squared_distances
    self_similarities = scales * contrasts * (features * whitened_features).sum(1, keepdim=True)
    return scales[:, None] * directions, self_similarities
