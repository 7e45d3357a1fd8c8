"""Times the trainer's losses, decision models and metrics through Python, on random scores.

python -m benchmarks.speed.losses
"""

import json
from functools import partial

import torch

from benchmarks.speed.timing import time_function
from trainer import losses, metrics
from trainer.classifier.rules import RULES
from trainer.model_config import STANDARD_MODEL

PROBLEM_SIZES = ((200, 20), (10_000, 300))  # (photo count, tag count)
FEATURE_WIDTH = STANDARD_MODEL.tower.width
BATCH_SIZE = 256
REPEAT_COUNT = 3


def time_trainer(photo_count: int, tag_count: int) -> dict[str, float]:
    """Return the seconds for one epoch of each loss with gradients, each rule's fit, and the metrics."""
    torch.manual_seed(0)
    targets = (torch.rand(photo_count, tag_count) < 3 / tag_count).float()
    scores = torch.randn(photo_count, tag_count) + 3 * targets
    features = torch.randn(photo_count, FEATURE_WIDTH)
    weights = torch.ones_like(targets)

    def run_epoch(loss_name: str) -> None:
        for rows in torch.arange(photo_count).split(BATCH_SIZE):
            losses.LOSSES[loss_name](scores[rows].requires_grad_(), targets[rows]).backward()

    def fit_rule(rule_name: str) -> None:
        RULES[rule_name](tag_count, FEATURE_WIDTH).fit(scores, targets, weights, features)

    operations = {name: partial(run_epoch, name) for name in losses.LOSSES}
    operations |= {name: partial(fit_rule, name) for name in RULES}
    operations["metrics"] = partial(metrics.compute_metrics, scores, scores > 1.5, targets)
    return {name: time_function(operation, REPEAT_COUNT) for name, operation in operations.items()}


def main() -> None:
    results = {
        f"{photo_count} photos, {tag_count} tags": time_trainer(photo_count, tag_count)
        for photo_count, tag_count in PROBLEM_SIZES
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
