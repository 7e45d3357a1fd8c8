"""Few-shot tags: a name such as "Rex" means nothing to the text tower, so a prototype replaces it.

A prototype is the mean whitened embedding of the tag's examples. A photo's similarity to it is the sum of the
dot products with the whole image and with the most similar region. An example is a photo with a positive
annotation, and a scene embedding is the whole-image embedding plus the mean region embedding.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from trainer.inference.head import compute_scene_embeddings
from trainer.retrain.dataset import TrainingData

PROTOTYPE_RIDGE = 0.08
MIN_LIBRARY_SIZE = 200  # the second moments of a smaller library are shrunk, because they are less reliable
CLEAR_RANK_RATIO = 3.0  # one mean rank is clearly better than another by this factor
MIN_THRESHOLD_STDS = 2.5  # standard deviations by which a threshold should exceed a typical photo
TYPICAL_PHOTO_GAP = 9.0  # logits from the threshold down to a typical photo
# The similarity between two photos of one subject, as a typical fraction of a photo's similarity to itself.
SAME_SUBJECT_SIMILARITY = 0.8


class Prototype(NamedTuple):
    """A few-shot tag's linear scorer, and its output on the training photos."""

    weights: Tensor  # (width,)
    bias: Tensor  # scalar
    leave_one_out_logits: Tensor  # (photos,): an example is scored by the other examples alone
    region_indices: Tensor  # (photos,)


def whiten_scene_embeddings(data: TrainingData, ridge: float) -> Tensor:
    """Return (photos, width) scene embeddings times the inverse of (library second moments / `ridge` + I).

    This shrinks the directions in which the library's variance exceeds `ridge`.
    """
    features = compute_scene_embeddings(data.photos)
    sample_weights = data.feedback.sample_weights
    fractions = sample_weights / sample_weights.sum().clamp(min=MIN_LIBRARY_SIZE)
    regularized_moments = features.T * fractions @ features / ridge + torch.eye(data.photos.width)
    return features @ torch.cholesky_inverse(torch.linalg.cholesky(regularized_moments))


def fit_prototypes(
    data: TrainingData, zero_shot_margins: Tensor, example_mask: Tensor, negative_mask: Tensor
) -> dict[int, Prototype]:
    """Return a prototype, by column, for each tag that its examples describe better than its name does.

    The margins and both masks are (photos, tags).
    """
    columns = example_mask.any(0).nonzero()[:, 0]
    if not len(columns):
        return {}
    embeddings = data.photos.embeddings
    whitened_scenes = whiten_scene_embeddings(data, PROTOTYPE_RIDGE)
    memberships = example_mask[:, columns].float()
    centroids = (memberships / memberships.sum(0)).T @ whitened_scenes
    view_similarities = embeddings @ centroids.T  # (photos, views, columns)
    best_region_similarities, region_indices = view_similarities[:, 1:].max(1)
    all_similarities = view_similarities[:, 0] + best_region_similarities

    prototypes_by_column = {}
    for index, column in enumerate(columns.tolist()):
        is_example, similarities = example_mask[:, column], all_similarities[:, index]
        similarities[is_example], self_similarity = _score_examples_held_out(
            embeddings[is_example], whitened_scenes[is_example], data.group_ids[is_example]
        )
        if not _should_use_prototype(
            similarities,
            zero_shot_margins[:, column],
            is_example,
            negative_mask[:, column],
            data.feedback.sample_weights,
        ):
            continue
        typical_similarity, threshold = _calibrate_threshold(similarities, is_example, self_similarity)
        slope = TYPICAL_PHOTO_GAP / (threshold - typical_similarity)
        prototypes_by_column[column] = Prototype(
            weights=slope * centroids[index],
            bias=-slope * threshold,
            leave_one_out_logits=slope * (similarities - threshold),
            region_indices=region_indices[:, index],
        )
    return prototypes_by_column


def _score_examples_held_out(
    embeddings: Tensor, whitened_scenes: Tensor, group_ids: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each example's similarity to the examples outside its group, and the mean self-similarity.

    A group is a burst or a set of near-duplicates. If all examples share one, each gets
    `SAME_SUBJECT_SIMILARITY` times its self-similarity. The arguments are (examples, views, width),
    (examples, width) and (examples,).
    """
    self_similarities = _compute_paired_similarities(embeddings, whitened_scenes)
    is_other_group = (group_ids[:, None] != group_ids).float()
    if not is_other_group.any():
        return SAME_SUBJECT_SIMILARITY * self_similarities, self_similarities.mean()
    held_out_centroids = is_other_group @ whitened_scenes / is_other_group.sum(1, keepdim=True)
    return _compute_paired_similarities(embeddings, held_out_centroids), self_similarities.mean()


def _compute_paired_similarities(embeddings: Tensor, centroids: Tensor) -> Tensor:
    """Return (photos,): the similarity of each photo's (views, width) embeddings to its own centroid."""
    view_similarities = (embeddings @ centroids[..., None])[..., 0]
    return view_similarities[:, 0] + view_similarities[:, 1:].amax(1)


def _should_use_prototype(
    similarities: Tensor,
    name_margins: Tensor,
    is_example: Tensor,
    is_negative: Tensor,
    sample_weights: Tensor,
) -> bool:
    """Return whether a tag's prototype should replace its name. All arguments are (photos,).

    If the name matches fewer photos than half the number of examples, the prototype is used unless it ranks
    the examples clearly worse. Otherwise it needs at least two examples and a clearly better rank, and the
    name must have failed: it ranks the examples far below its matches, or the user has rejected at least as
    many of its matches as there are examples.
    """
    name_rank = _compute_mean_example_rank(name_margins, is_example, sample_weights)
    prototype_rank = _compute_mean_example_rank(similarities, is_example, sample_weights)
    name_match_count = float(sample_weights[name_margins > 0].sum())
    example_count = int(is_example.sum())
    if name_match_count < example_count / 2:  # the name matches almost nothing, so little can be lost
        return prototype_rank < CLEAR_RANK_RATIO * name_rank

    # Photos of one outing resemble each other whatever they show, so a better rank alone is not enough.
    does_name_miss_examples = name_rank > CLEAR_RANK_RATIO * name_match_count
    rejected_match_count = int((name_margins[is_negative] > 0).sum())
    has_name_failed = does_name_miss_examples or rejected_match_count >= example_count
    return has_name_failed and example_count > 1 and CLEAR_RANK_RATIO * prototype_rank < name_rank


def _compute_mean_example_rank(scores: Tensor, is_example: Tensor, sample_weights: Tensor) -> float:
    """Return the geometric mean of the examples' ranks among the other photos, where 1 is the best rank."""
    is_outranked = scores[~is_example] > scores[is_example, None]  # (examples, other photos)
    outranking_counts = is_outranked.float() @ sample_weights[~is_example]
    return float(outranking_counts.log1p().mean().exp())


def _calibrate_threshold(
    similarities: Tensor, is_example: Tensor, self_similarity: Tensor
) -> tuple[Tensor, Tensor]:
    """Return a typical photo's similarity, and a threshold slightly below the examples' mean similarity."""
    # Estimated from the lower tail, because the tag's own photos may be most of the library.
    percentile_5, percentile_25 = similarities.quantile(torch.tensor([0.05, 0.25]))
    std = percentile_25 - percentile_5  # about one standard deviation of a normal distribution
    # The median is about 0.7 std above the 25th percentile. The cap keeps it well below an exact match.
    typical_similarity = (percentile_25 + 0.7 * std).minimum(0.55 * self_similarity)

    # Gaps are measured upward from the typical photo.
    example_gap = similarities[is_example].mean() - typical_similarity
    max_gap = self_similarity - typical_similarity
    # A few examples overstate how similar the tag's other photos are, the more so the closer they are.
    threshold_gap = torch.minimum(0.85 * example_gap, 0.4 * max_gap + 0.3 * example_gap)
    # Examples that hardly stand out from the library have nothing in common, and must match almost nothing.
    noise_gap = (MIN_THRESHOLD_STDS * std).clamp(0.05 * max_gap, 0.5 * max_gap)
    min_threshold_gap = noise_gap + (noise_gap - example_gap).relu()
    return typical_similarity, typical_similarity + threshold_gap.maximum(min_threshold_gap)
