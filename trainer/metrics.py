"""Multi-label classification and ranking metrics, as fractions from 0 to 1.

`scores`, `decisions` (whether a tag is applied), `targets` and `weights` are all (photos, tags). A label with
weight 0 is ignored, and `weights=None` gives every label weight 1.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Metrics(NamedTuple):
    """The metrics that Li, Song and Luo (2017) report, and mAP.

    The `class_` fields and `mean_ap` are means over the tags that have a positive label, because recall is
    undefined for the others. `precision`, `recall` and `f1` are micro-averages over all labels.
    """

    class_precision: float
    class_recall: float
    class_f1: float  # the mean of the tags' F1, not the F1 of the two means
    precision: float
    recall: float
    f1: float
    exact_match: float  # the fraction of photos whose labels are all decided correctly
    mean_ap: float


class PrecisionRecallF1(NamedTuple):
    """Three tensors of the same shape."""

    precision: Tensor
    recall: Tensor
    f1: Tensor


def compute_metrics(
    scores: Tensor, decisions: Tensor, targets: Tensor, weights: Tensor | None = None
) -> Metrics:
    """Return all metrics. `scores` must be comparable across photos, so pass margins (score - threshold)."""
    tag_counts = compute_tag_counts(decisions, targets, weights)
    _, _, positive_counts = tag_counts
    has_positives = positive_counts > 0
    per_tag = compute_precision_recall_f1(tag_counts)
    overall = compute_precision_recall_f1(tag_counts.sum(1))
    is_ignored = _resolve_weights(weights, targets) == 0
    is_correct = (decisions.bool() == targets.bool()) | is_ignored
    return Metrics(
        class_precision=float(per_tag.precision[has_positives].mean()),
        class_recall=float(per_tag.recall[has_positives].mean()),
        class_f1=float(per_tag.f1[has_positives].mean()),
        precision=float(overall.precision),
        recall=float(overall.recall),
        f1=float(overall.f1),
        exact_match=float(is_correct.all(1).float().mean()),
        mean_ap=compute_mean_average_precision(scores, targets, weights),
    )


def compute_tag_counts(decisions: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return each tag's weighted counts of true positives, applied labels and positive labels: (3, tags)."""
    is_applied, is_positive = decisions.bool(), targets.bool()
    masks = torch.stack([is_applied & is_positive, is_applied, is_positive])
    return (masks * _resolve_weights(weights, targets)).sum(1)


def compute_precision_recall_f1(counts: Tensor) -> PrecisionRecallF1:
    """Return precision, recall and F1 from (3, ...) `counts`, ordered as by `compute_tag_counts`.

    Sum the counts over tags first to get micro-averages. 0/0 gives 0.
    """
    true_positive_counts, applied_counts, positive_counts = counts
    return PrecisionRecallF1(
        precision=(true_positive_counts / applied_counts).nan_to_num(),
        recall=(true_positive_counts / positive_counts).nan_to_num(),
        f1=(2 * true_positive_counts / (applied_counts + positive_counts)).nan_to_num(),
    )


def compute_average_precision(scores: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return each tag's average precision, not interpolated: (tags,), NaN for a tag without positives."""
    # All of these are (tags, photos), with each tag's photos in order of descending score.
    sorted_negated_scores, order = (-scores.detach().T).contiguous().sort(1)
    sorted_weights = _resolve_weights(weights, targets).T.gather(1, order)
    positive_weights = sorted_weights * targets.T.gather(1, order)
    precision_at_rank = (positive_weights.cumsum(1) / sorted_weights.cumsum(1)).nan_to_num()
    # Photos with equal scores all get the precision at the last of them.
    last_tied_ranks = torch.searchsorted(sorted_negated_scores, sorted_negated_scores, right=True) - 1
    precisions = precision_at_rank.gather(1, last_tied_ranks)
    return (precisions * positive_weights).sum(1) / positive_weights.sum(1)


def compute_mean_average_precision(scores: Tensor, targets: Tensor, weights: Tensor | None = None) -> float:
    """Return mAP: the mean average precision over the tags that have a positive label."""
    return float(compute_average_precision(scores, targets, weights).nanmean())


def compute_tag_order_precision(scores: Tensor, targets: Tensor, weights: Tensor) -> float:
    """Return the average precision of the ranking of tags within each photo, averaged over photos."""
    return compute_mean_average_precision(scores.T, targets.T, weights.T)


def compute_ranking_quality(scores: Tensor, targets: Tensor, weights: Tensor) -> float:
    """Return the mean of mAP and tag-order precision.

    Cross-entropy optimizes the former and pairwise losses the latter, so validating on the mean favors
    neither.
    """
    mean_average_precision = compute_mean_average_precision(scores, targets, weights)
    tag_order_precision = compute_tag_order_precision(scores, targets, weights)
    return (mean_average_precision + tag_order_precision) / 2


def _resolve_weights(weights: Tensor | None, targets: Tensor) -> Tensor:
    """Return `weights` as float32, or ones in the shape of `targets` if it is None."""
    return torch.ones_like(targets, dtype=torch.float32) if weights is None else weights.float()
