"""Grouping of near-duplicates and bursts for cross-validation."""

import pytest
import torch

from trainer.retrain.folds import group_near_duplicates


@pytest.mark.parametrize(
    ("taken_at", "expected_groups"),
    [([0, torch.nan, 5, 6], [0, 0, 0, 3]), ([0, torch.nan, 500, 501], [0, 0, 2, 3])],
)
def test_duplicates_are_always_grouped_and_similar_photos_only_within_a_burst(taken_at, expected_groups):
    original, unrelated = torch.eye(2)
    similar = 0.85 * original + (1 - 0.85**2) ** 0.5 * unrelated
    embeddings = torch.stack([original, original, similar, unrelated])
    assert group_near_duplicates(embeddings, torch.tensor(taken_at)).tolist() == expected_groups
