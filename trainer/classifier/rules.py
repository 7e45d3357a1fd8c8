"""Stage 2: creates decision models by rule name, and fits them with a tuned weight decay."""

from collections.abc import Callable

import torch
from torch import Tensor

from trainer import decision
from trainer.classifier.ranker import LabeledFeatures
from trainer.decision import DecisionModel, LearnedModel
from trainer.metrics import compute_precision_recall_f1, compute_tag_counts

_CANDIDATE_DECAYS = (1.0, 10.0, 100.0)

# A value of `--rule` -> the factory of its unfitted decision model
RULES: dict[str, Callable[[int, int], DecisionModel]] = {
    "top-k": lambda tag_count, feature_width: decision.TopK(),
    "global-threshold": lambda tag_count, feature_width: decision.GlobalThreshold(),
    "class-thresholds": lambda tag_count, feature_width: decision.PerClassThresholds(tag_count),
    "count-mlp": lambda tag_count, feature_width: decision.LabelCountModel(feature_width),
    "threshold-mlp": lambda tag_count, feature_width: decision.ThresholdModel(tag_count, feature_width),
}


def fit_decision_model(
    rule: str, scores: Tensor, data: LabeledFeatures, sgd_learning_rate: float | None = None
) -> DecisionModel:
    """Fit the decision model named `rule` to a ranker's (photos, tags) `scores` for `data`.

    The weight decay of a learned model is selected for F1 on every fourth photo, and the model is then
    refitted to all photos. It trains with SGD if `sgd_learning_rate` is set, and otherwise with L-BFGS.
    """
    is_held_out = torch.arange(len(scores)) % 4 == 3

    def fit_on_rows(row_mask: Tensor, decay: float) -> DecisionModel:
        """Return a new model, fitted to the photos in `row_mask`."""
        features, targets, weights = data.select_rows(row_mask)
        model = RULES[rule](scores.shape[1], features.shape[1])
        if isinstance(model, LearnedModel):
            model.decay = decay
            model.learning_rate = sgd_learning_rate
        return model.fit(scores[row_mask], targets, weights, features)

    def compute_held_out_f1(decay: float) -> float:
        """Return the overall F1 on the held-out photos of a model fitted to the others."""
        features, targets, weights = data.select_rows(is_held_out)
        decisions = fit_on_rows(~is_held_out, decay).decide(scores[is_held_out], features)
        overall_counts = compute_tag_counts(decisions, targets, weights).sum(1)
        return float(compute_precision_recall_f1(overall_counts).f1)

    best_decay = max(_CANDIDATE_DECAYS, key=compute_held_out_f1)
    return fit_on_rows(torch.ones_like(is_held_out), best_decay)
