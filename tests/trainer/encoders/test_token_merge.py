"""Token merging."""

import pytest
import torch
from torch.testing import assert_close

from tests.support.random_models import TINY_MODEL, TINY_TOWER
from trainer.encoders.layers import TransformerBlock
from trainer.encoders.regions import build_view_masks
from trainer.encoders.token_merge import Tokens, plan_merge, run_block_with_merging
from trainer.encoders.vision import PoolingHead

PATCH_COUNT = TINY_MODEL.patch_count
REGISTER_COUNT = TINY_MODEL.register_count


def test_merging_identical_tokens_preserves_output():
    torch.manual_seed(0)
    block, head = TransformerBlock(TINY_TOWER), PoolingHead(TINY_TOWER)
    distinct_count = 40
    duplicated_indices = torch.randint(REGISTER_COUNT, distinct_count, (PATCH_COUNT - distinct_count,))
    source_indices = torch.cat([torch.arange(distinct_count), duplicated_indices])
    values = torch.randn(2, distinct_count, TINY_TOWER.width)[:, source_indices]
    coverage = build_view_masks(TINY_MODEL).expand(2, -1, -1)

    tokens = Tokens(values, coverage)
    for _ in range(2):
        tokens = run_block_with_merging(block, tokens, distinct_count, REGISTER_COUNT)
    assert tokens.values.shape[1] == distinct_count
    expected_output = head(block(block(values)), coverage.log())
    assert_close(head(tokens.values, tokens.coverage.log()), expected_output, atol=1e-4, rtol=0)


@pytest.mark.parametrize("register_count", [0, REGISTER_COUNT])
@pytest.mark.parametrize("create_keys", [torch.randn, torch.ones, torch.zeros])
def test_plan_assigns_each_token_once_and_never_merges_registers(create_keys, register_count):
    keys, importance = create_keys(2, PATCH_COUNT, 8), torch.ones(2, 1, PATCH_COUNT)
    plan = plan_merge(keys, importance, kept_count=20, register_count=register_count)
    all_indices = torch.cat([plan.kept_indices, plan.removed_indices], 1)
    assert (all_indices.sort().values == torch.arange(PATCH_COUNT)).all()
    assert (plan.is_merged_into.sum(1) == 1).all()
    assert (plan.kept_indices[:, :register_count] == torch.arange(register_count)).all()
    assert not plan.is_merged_into[:, :register_count].any()
