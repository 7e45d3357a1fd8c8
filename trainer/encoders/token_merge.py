"""Token merging, after Bolya et al., 2023: similar tokens are averaged, so that later blocks do less work.

The first `register_count` tokens hold global information about the image and are never merged. A view is the
whole image (view 0) or one region, which starts as a square of patches.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from trainer.encoders.layers import TransformerBlock


class Tokens(NamedTuple):
    """The hidden states of a batch of images, and the patches that each token represents."""

    values: Tensor  # (images, tokens, width)
    coverage: Tensor  # (images, tokens, views): how many of a token's patches lie in each view's square

    @property
    def patch_counts(self) -> Tensor:
        """(images, 1, tokens): each token's total number of patches, since view 0 is the whole image."""
        return self.coverage[..., :1].transpose(1, 2)


class MergePlan(NamedTuple):
    """Which tokens are kept, and which kept token absorbs each of the removed ones."""

    kept_indices: Tensor  # (images, kept)
    removed_indices: Tensor  # (images, removed)
    is_merged_into: Tensor  # (images, kept, removed) bool, true once for each removed token


def run_block_with_merging(
    block: TransformerBlock, tokens: Tokens, kept_count: int, register_count: int
) -> Tokens:
    """Run `block`, merging down to `kept_count` tokens between its attention and its MLP.

    A token's importance is the attention that it receives times the norm of its own update.
    """
    update, keys, received_attention = block.self_attn.attend_merged_tokens(
        block.layer_norm1(tokens.values), tokens.patch_counts
    )
    tokens = tokens._replace(values=tokens.values + update)
    if kept_count < tokens.values.shape[1]:
        update = update.float()  # its square overflows half precision
        update_norms = (update * update).sum(-1).sqrt()  # twice as fast as `norm`
        importance = received_attention * update_norms[:, None]
        plan = plan_merge(keys.detach(), importance.detach(), kept_count, register_count)
        tokens = merge_tokens(tokens, plan)
    return tokens._replace(values=block.apply_mlp(tokens.values))


def plan_merge(keys: Tensor, importance: Tensor, kept_count: int, register_count: int) -> MergePlan:
    """Choose the tokens to merge, from `keys` (images, tokens, width) and `importance` (images, 1, tokens).

    Merging two tokens of importance a and b costs the cosine distance of their keys times ab / (a + b), as in
    Ward's method. The tokens whose cheapest merge into an earlier token costs most are kept. Each other token
    is merged into the kept token for which its cost is lowest.
    """
    unit_keys = F.normalize(keys[:, register_count:].float(), dim=-1)
    inverse_importance = importance[..., register_count:].float().clamp(min=1e-6).reciprocal()
    distances = 1 - unit_keys @ unit_keys.transpose(1, 2)
    costs = distances / (inverse_importance + inverse_importance.transpose(1, 2))

    # Indices into `costs` count from the first token after the registers.
    positions = torch.arange(keys.shape[1], device=keys.device)
    cost_positions = positions[: costs.shape[1]]
    earlier_only_mask = torch.where(cost_positions[:, None] <= cost_positions, torch.inf, 0)
    costliest_first = (costs + earlier_only_mask).amin(-1).argsort(descending=True)
    kept_indices = costliest_first[:, : kept_count - register_count]
    removed_indices = costliest_first[:, kept_count - register_count :]
    kept_by_removed_costs = _gather_rows(_gather_rows(costs, removed_indices).transpose(1, 2), kept_indices)
    destinations = kept_by_removed_costs.argmin(1, keepdim=True) + register_count

    register_indices = positions[:register_count].expand(len(keys), -1)
    return MergePlan(
        kept_indices=torch.cat([register_indices, kept_indices + register_count], 1),
        removed_indices=removed_indices + register_count,
        is_merged_into=destinations == positions[:kept_count, None],
    )


def merge_tokens(tokens: Tokens, plan: MergePlan) -> Tokens:
    """Apply `plan`. Each new token is the mean of the tokens that it absorbs, weighted by patch count."""
    kept_tokens = Tokens(*(_gather_rows(tensor, plan.kept_indices) for tensor in tokens))
    removed_tokens = Tokens(*(_gather_rows(tensor, plan.removed_indices) for tensor in tokens))
    merge_matrix = plan.is_merged_into.to(tokens.coverage.dtype)
    coverage = kept_tokens.coverage + merge_matrix @ removed_tokens.coverage
    kept_weights = kept_tokens.coverage[..., :1] / coverage[..., :1]
    removed_weights = merge_matrix * removed_tokens.patch_counts / coverage[..., :1]
    return Tokens(kept_weights * kept_tokens.values + removed_weights @ removed_tokens.values, coverage)


def _gather_rows(tensor: Tensor, row_indices: Tensor) -> Tensor:
    """Select (images, count) rows of (images, rows, width) `tensor`, giving (images, count, width)."""
    image_indices = torch.arange(len(tensor), device=tensor.device)[:, None]
    return tensor[image_indices, row_indices]
