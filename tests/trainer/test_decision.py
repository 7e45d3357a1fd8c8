"""Each decision model, on synthetic data with a known optimal rule."""

import pytest
import torch

from trainer.decision import GlobalThreshold, LabelCountModel, PerClassThresholds, ThresholdModel, TopK


@pytest.fixture
def scores():
    """Random scores of 400 photos for 5 tags."""
    torch.manual_seed(0)
    return 3 * torch.randn(400, 5)


def build_top_k_mask(scores, k):
    """Return the mask of each row's `k` highest scores. `k` is an integer or a (photos, 1) tensor."""
    ranks = scores.argsort(1, descending=True).argsort(1)
    return ranks < k


def compute_accuracy(decisions, targets):
    return (decisions == targets).float().mean()


def test_top_k_recovers_k(scores):
    targets = build_top_k_mask(scores, 2)
    assert TopK().fit(scores, targets).decide(scores).equal(targets)
    assert TopK(9).decide(scores).all()


def test_global_threshold_maximizes_f1(scores):
    sklearn_metrics = pytest.importorskip("sklearn.metrics")
    scores = scores[:30].round()  # rounding creates ties
    targets = scores + 2 * torch.randn_like(scores) > 1

    def compute_f1(decisions):
        return sklearn_metrics.f1_score(targets.flatten(), decisions.flatten())

    best_f1 = max(compute_f1(scores >= threshold) for threshold in scores.unique())
    assert compute_f1(GlobalThreshold().fit(scores, targets).decide(scores)) == best_f1


def test_per_class_thresholds_fit_each_tag_and_fall_back_for_rare_tag(scores):
    targets = scores > torch.tensor([-2, 0, 1, 3, 99])
    targets[scores[:, 4].argmin(), 4] = True  # the last tag's only positive has its lowest score
    model = PerClassThresholds(5).fit(scores, targets)
    assert model.decide(scores)[:, :4].equal(targets[:, :4])
    assert model.theta[4] == GlobalThreshold().fit(scores, targets).theta


@pytest.mark.parametrize("learning_rate", [None, 0.02], ids=["lbfgs", "sgd"])
def test_label_count_model_predicts_count_from_features(scores, learning_rate):
    label_counts = torch.randint(1, 5, (len(scores), 1))
    one_hot_features = (label_counts == torch.arange(1, 5)).float()
    targets = build_top_k_mask(scores, label_counts)
    model = LabelCountModel(4, decay=0.01, steps=20, learning_rate=learning_rate)
    model.fit(scores, targets, features=one_hot_features)
    assert model.decide(scores, one_hot_features).equal(targets)


def test_each_capacity_fits_thresholds_that_the_next_smaller_cannot(scores):
    features = torch.randn(len(scores), 2)
    thresholds_by_capacity = {
        "offsets": torch.linspace(-3, 3, 5),
        "shared": 4 * features[:, :1],
        "linear": features[:, :1] * torch.linspace(-6, 6, 5),
        "mlp": 6 * features[:, :1].abs() - 5,
    }
    smaller_capacity = None
    for capacity, thresholds in thresholds_by_capacity.items():
        targets = scores > thresholds
        model = ThresholdModel(5, 2, capacity, decay=0.01).fit(scores, targets, features=features)
        assert compute_accuracy(model.decide(scores, features), targets) > 0.95
        if smaller_capacity:
            smaller_model = ThresholdModel(5, 2, smaller_capacity).fit(scores, targets, features=features)
            assert compute_accuracy(smaller_model.decide(scores, features), targets) < 0.9
        smaller_capacity = capacity
