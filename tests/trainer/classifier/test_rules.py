"""Properties that every named decision rule shares."""

import pytest
import torch

pytest.importorskip("pillow_heif")

from trainer.classifier.rules import RULES


@pytest.mark.parametrize("rule", RULES)
def test_unknown_labels_do_not_affect_thresholds(rule):
    torch.manual_seed(0)
    scores = 3 * torch.randn(400, 5)
    targets = scores > 1
    is_known = torch.rand_like(scores) < 0.5
    features = scores.sort(1).values

    def fit_thresholds(targets):
        torch.manual_seed(1)
        model = RULES[rule](5, 5).fit(scores, targets, is_known, features)
        return model(scores, features)

    assert fit_thresholds(targets).allclose(fit_thresholds(targets | ~is_known))
