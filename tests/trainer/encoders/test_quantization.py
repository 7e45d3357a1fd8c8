"""The steps of int8 quantization."""

import torch
from torch import nn
from torch.testing import assert_close

from trainer.encoders.quantization import Int8Linear, smooth_channels
from trainer.model_config import STANDARD_MODEL


def test_weights_use_full_range_without_overflowing_int16_on_cpu_without_vnni():
    weight = Int8Linear(nn.Linear(64, 64), mean_input=torch.zeros(64)).weight
    assert 2**14 < 2 * 255 * int(weight.abs().max()) < 2**15


@torch.no_grad()
def test_smoothing_shrinks_outlier_channels_and_preserves_output():
    norm, linear, inputs = nn.LayerNorm(16), nn.Linear(16, 16), torch.randn(2, 99, 16)
    norm.weight[0], norm.bias[1] = 100, 50
    expected_output = linear(norm(inputs))
    smooth_channels(norm, [linear], norm(inputs), STANDARD_MODEL.register_count)
    channel_ranges = norm(inputs).abs().amax((0, 1))
    assert channel_ranges.max() < 20 * channel_ranges.median()
    assert_close(linear(norm(inputs)), expected_output, atol=1e-3, rtol=0)
