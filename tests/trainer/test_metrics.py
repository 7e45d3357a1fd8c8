"""The metrics, with scikit-learn as the reference."""

import pytest
import torch

from trainer.metrics import compute_average_precision, compute_metrics

sklearn_metrics = pytest.importorskip("sklearn.metrics")


@pytest.fixture
def scores():
    """Random scores of 400 photos for 5 tags."""
    torch.manual_seed(0)
    return 3 * torch.randn(400, 5)


def test_metrics_match_scikit_learn(scores):
    scores = scores.round()  # rounding creates ties
    targets = scores + 2 * torch.randn_like(scores) > 1
    decisions = scores > 0
    decisions[:, 0] = False  # a tag whose precision is 0/0
    expected_metrics = [
        *sklearn_metrics.precision_recall_fscore_support(
            targets, decisions, average="macro", zero_division=0
        )[:3],
        *sklearn_metrics.precision_recall_fscore_support(targets, decisions, average="micro")[:3],
        sklearn_metrics.accuracy_score(targets, decisions),
        sklearn_metrics.average_precision_score(targets, scores),
    ]
    assert list(compute_metrics(scores, decisions, targets)) == pytest.approx(expected_metrics, abs=1e-6)


def test_unknown_labels_and_tags_without_positives_are_ignored(scores):
    targets = scores + 2 * torch.randn_like(scores) > 1
    is_known = torch.rand_like(scores) < 0.7
    targets[:, 4] = False
    expected_precisions, expected_f1_scores = [], []
    for column in range(4):
        tag_targets, tag_scores = targets[is_known[:, column], column], scores[is_known[:, column], column]
        expected_precisions.append(sklearn_metrics.average_precision_score(tag_targets, tag_scores))
        expected_f1_scores.append(sklearn_metrics.f1_score(tag_targets, tag_scores > 0))

    average_precisions = compute_average_precision(scores, targets, is_known)
    assert average_precisions[:4].tolist() == pytest.approx(expected_precisions)
    metrics = compute_metrics(scores, scores > 0, targets, is_known)
    assert metrics.mean_ap == pytest.approx(sum(expected_precisions) / 4)
    assert metrics.class_f1 == pytest.approx(sum(expected_f1_scores) / 4)
    assert metrics.f1 == pytest.approx(sklearn_metrics.f1_score(targets[is_known], scores[is_known] > 0))
