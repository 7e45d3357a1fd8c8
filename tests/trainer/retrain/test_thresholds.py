"""Selection of the threshold model's capacity."""

import pytest
import torch

from trainer.retrain.thresholds import fit_thresholds


@pytest.mark.parametrize(
    ("feature_effect", "expected_capacities"), [(0, {"offsets"}), (3, {"shared", "mlp"})]
)
def test_capacity_grows_only_if_true_threshold_depends_on_features(feature_effect, expected_capacities):
    torch.manual_seed(0)
    scores, features = 3 * torch.randn(300, 4), torch.randn(300, 30)
    targets = torch.bernoulli((scores - feature_effect * features[:, :1]).sigmoid())
    fit = fit_thresholds(scores, targets, torch.ones(300, 4), features, fold_indices=torch.arange(300) % 3)
    assert fit.capacity in expected_capacities
