"""The vision tower's optimized steps, checked against torch's standard layers."""

import torch
from torch.testing import assert_close

from tests.support.random_models import TINY_MODEL, TINY_TOWER
from trainer.encoders.checkpoint import load_vision_tower
from trainer.encoders.regions import build_view_masks
from trainer.encoders.vision import REGION_LOGIT_SCALE, PoolingHead


def pool_with_standard_attention(head, patch_grid):
    """Pool a (rows, columns, width) grid of tokens through the head's `nn.MultiheadAttention`."""
    token_values = patch_grid.flatten(0, 1)
    attention_output, _ = head.attention(head.probe[0], token_values, token_values)
    return (attention_output + head.mlp(head.layernorm(attention_output)))[0]


def test_patch_embedding_equals_convolution(tiny_base_directory, images):
    tower = load_vision_tower(tiny_base_directory)
    convolved = tower.patch_embedding(images.permute(0, 3, 1, 2) / 127.5 - 1).flatten(2).mT
    expected_values = (convolved + tower.position_embedding.weight)[:, tower.token_order]
    assert_close(tower.embed_patches(images).values, expected_values)


def test_each_view_equals_attention_pooling_over_its_patches():
    head = PoolingHead(TINY_TOWER)
    torch.nn.init.normal_(head.attention.in_proj_bias)
    grid = torch.randn(TINY_MODEL.grid_size, TINY_MODEL.grid_size, TINY_TOWER.width)
    (pooled_views,) = head(grid.flatten(0, 1)[None], build_view_masks(TINY_MODEL)[None].log())
    assert_close(pooled_views[0], pool_with_standard_attention(head, grid))

    # Scaling the query is equivalent to scaling a region's attention logits.
    head.probe.data *= REGION_LOGIT_SCALE
    head.attention.in_proj_bias.data[: TINY_TOWER.width] *= REGION_LOGIT_SCALE
    patches_by_view = {1: grid[:5, :5], 6: grid[4:9, 9:], 8: grid[9:, 4:9]}
    for view_index, patch_grid in patches_by_view.items():
        assert_close(pooled_views[view_index], pool_with_standard_attention(head, patch_grid))


def test_merged_output_is_independent_of_batch_and_of_split_forward_pass(tiny_base_directory, images):
    tower = load_vision_tower(tiny_base_directory, merge_schedule=TINY_MODEL.merge_schedule)
    prefix_tokens = tower.run_blocks(tower.embed_patches(images), stop=2)
    embeddings = tower.pool_views(tower.run_blocks(prefix_tokens, start=2))
    assert prefix_tokens.values.shape[1] == TINY_MODEL.merge_schedule[1]
    assert_close(embeddings[3], tower(images[3:4])[0], atol=1e-4, rtol=0)

    embeddings.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in tower.parameters())
