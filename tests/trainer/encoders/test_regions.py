"""Soft assignment of tokens to regions."""

import torch
from torch.testing import assert_close

from trainer.encoders.regions import build_view_masks, compute_view_log_weights
from trainer.encoders.vision import list_patches_in_token_order
from trainer.model_config import STANDARD_MODEL

WHOLE_IMAGE_VIEW, TOP_LEFT_VIEW, CENTER_VIEW = 0, 1, 5


def test_region_converges_on_object_in_its_square_and_excludes_background():
    torch.manual_seed(0)
    config = STANDARD_MODEL
    token_order = list_patches_in_token_order(config)
    background_value, object_value = torch.randn(2, 64)
    object_mask = torch.zeros(config.grid_size, config.grid_size, dtype=torch.bool)
    object_mask[5:8, 5:10] = True  # extends one patch beyond the center square
    is_object = object_mask.flatten()[token_order]
    noise = 0.1 * torch.randn(config.patch_count, 64)
    token_values = torch.where(is_object[:, None], object_value, background_value) + noise
    coverage = build_view_masks(config)[token_order]

    (weights,) = compute_view_log_weights(token_values[None], coverage[None], config.register_count).exp()
    assert (weights[:, WHOLE_IMAGE_VIEW] == 1).all()

    weights, is_object = weights[config.register_count :], is_object[config.register_count :]
    assert_close(weights[:, 1:].sum(1), torch.ones(config.patch_count - config.register_count))
    assert weights[is_object, CENTER_VIEW].sum() > 0.99 * weights[:, CENTER_VIEW].sum()
    assert weights[is_object, TOP_LEFT_VIEW].sum() < 0.01
