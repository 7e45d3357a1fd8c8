"""SigLIP 2's vision tower, extended to embed several views: the whole image, then a grid of regions."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trainer.encoders import regions
from trainer.encoders.layers import Mlp, TransformerBlock, create_layer_norm
from trainer.encoders.token_merge import Tokens, run_block_with_merging
from trainer.model_config import STANDARD_MODEL, ModelConfig, TowerConfig

# Softens the pooling attention within a region. That attention was trained to find an image's subject,
# which a region has already isolated.
REGION_LOGIT_SCALE = 0.7


def list_patches_in_token_order(config: ModelConfig) -> list[int]:
    """Return the row-major index of each token's patch: the register patches first, then all others.

    Register patches are fixed positions at which the model stores global information about the image.
    """
    other_patches = [patch for patch in range(config.patch_count) if patch not in config.register_patches]
    return [*config.register_patches, *other_patches]


class PoolingHead(nn.Module):
    """The model's attention pooling, applied once for each view.

    There is only one query, so the key projection can be applied to the query, and the value projection
    after pooling. All the views together then cost less than one pass through `nn.MultiheadAttention`.
    """

    def __init__(self, config: TowerConfig) -> None:
        super().__init__()
        self.probe = nn.Parameter(torch.randn(1, 1, config.width))
        self.attention = nn.MultiheadAttention(config.width, config.head_count)  # only holds the weights
        self.layernorm = create_layer_norm(config)
        self.mlp = Mlp(config)

    def forward(self, token_values: Tensor, view_log_weights: Tensor) -> Tensor:
        """Pool (images, tokens, width) `token_values` into (images, views, width).

        `view_log_weights` (images, tokens, views) are added to the attention logits of each view.
        """
        head_count, head_width = self.attention.num_heads, self.attention.head_dim
        qkv_weights = self.attention.in_proj_weight.view(3, head_count, head_width, -1)
        query_weight, key_weight, value_weight = qkv_weights.unbind()
        # The key bias adds the same amount to every token's logit, so the softmax cancels it.
        query_bias, _, value_bias = self.attention.in_proj_bias.view(3, head_count, head_width).unbind()

        query = (query_weight * self.probe).sum(-1) + query_bias  # (heads, head_width)
        projected_query = (query[..., None] * key_weight).sum(1) * head_width**-0.5  # (heads, width)
        region_count = view_log_weights.shape[-1] - 1
        # (views, 1): 1 for the whole image, then `REGION_LOGIT_SCALE` for each region.
        view_scales = F.pad(token_values.new_ones(1, 1), (0, 0, 0, region_count), value=REGION_LOGIT_SCALE)
        logits = (token_values @ projected_query.T).transpose(1, 2)[:, :, None] * view_scales
        logits = logits + view_log_weights.transpose(1, 2)[:, None]  # (images, heads, views, tokens)

        pooled_values = (logits.softmax(-1).flatten(1, 2) @ token_values).unflatten(1, (head_count, -1))
        head_outputs = (pooled_values @ value_weight.transpose(1, 2)).transpose(1, 2) + value_bias
        hidden_states = self.attention.out_proj(head_outputs.flatten(2))
        return hidden_states + self.mlp(self.layernorm(hidden_states))


class VisionTower(nn.Module):
    """A vision transformer with optional token merging.

    The three steps of `forward` are public, so that fine-tuning can cache the output of frozen blocks.
    """

    view_masks: Tensor  # (patches, views): 1 where a patch lies in a view's square

    def __init__(self, config: ModelConfig = STANDARD_MODEL, merge_schedule: Sequence[int] = ()) -> None:
        """`merge_schedule` is the number of tokens left after each block. If it is empty, none are merged."""
        super().__init__()
        self.config = config
        self.merge_schedule = merge_schedule
        self.token_order = list_patches_in_token_order(config)
        width = config.tower.width
        self.patch_embedding = nn.Conv2d(3, width, kernel_size=config.patch_size, stride=config.patch_size)
        self.position_embedding = nn.Embedding.from_pretrained(
            torch.zeros(config.patch_count, width), freeze=False
        )
        self.layers = nn.ModuleList(TransformerBlock(config.tower) for _ in range(config.tower.depth))
        self.post_layernorm = create_layer_norm(config.tower)
        self.head = PoolingHead(config.tower)
        self.register_buffer("view_masks", regions.build_view_masks(config), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return (images, views, width) unit embeddings of (images, image_size, image_size, 3) `pixels`."""
        return self.pool_views(self.run_blocks(self.embed_patches(pixels)))

    def embed_patches(self, pixels: Tensor) -> Tokens:
        """Return one token per patch. `pixels` holds RGB values from 0 to 255, of any dtype."""
        grid_size, patch_size = self.config.grid_size, self.config.patch_size
        patch_grid = pixels.reshape(-1, grid_size, patch_size, grid_size, patch_size * 3).transpose(2, 3)
        patches = patch_grid.flatten(3).flatten(1, 2)  # (images, patches, values per patch)
        # As a matrix product, the convolution needs no GPU autotuning for each batch size.
        kernel = self.patch_embedding.weight.permute(0, 2, 3, 1).flatten(1)
        values = F.linear(patches.to(kernel.dtype) / 127.5 - 1, kernel, self.patch_embedding.bias)
        values = values + self.position_embedding.weight
        return Tokens(
            values=values[:, self.token_order],
            coverage=self.view_masks[self.token_order].expand(len(values), -1, -1),
        )

    def run_blocks(self, tokens: Tokens, start: int = 0, stop: int | None = None) -> Tokens:
        """Pass `tokens` through `layers[start:stop]`."""
        for index, block in list(enumerate(self.layers))[start:stop]:
            assert isinstance(block, TransformerBlock)
            if self.merge_schedule:
                kept_count = self.merge_schedule[index]
                tokens = run_block_with_merging(block, tokens, kept_count, self.config.register_count)
            else:
                tokens = tokens._replace(values=block(tokens.values))
        return tokens

    def pool_views(self, tokens: Tokens) -> Tensor:
        """Pool the output of the last block into float32 (images, views, width) unit embeddings."""
        values = self.post_layernorm(tokens.values)
        view_log_weights = regions.compute_view_log_weights(
            values.detach(), tokens.coverage, self.config.register_count
        )
        return F.normalize(self.head(values, view_log_weights.to(values.dtype)).float(), dim=-1)
