"""Estimates the duration of fine-tuning by timing one transformer block on this machine."""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

import torch

from trainer.devices import get_autocast_dtype
from trainer.encoders.layers import TransformerBlock
from trainer.finetune.runner import select_plan
from trainer.finetune.splits import TEST_FRACTION
from trainer.model_config import STANDARD_MODEL, TowerConfig

_BACKWARD_TIME_RATIO = 2.5  # the backward pass and the optimizer step, relative to the forward pass
_INT8_TIME_RATIO = 0.55  # relative to float32
_POOLING_HEAD_TOKEN_COUNT = 20  # the pooling head takes about as long as one block on this many tokens
_DECODING_SECONDS = 0.05  # for a camera's JPEG, on one core
_FIXED_SECONDS = 45.0  # loading the model, converting the network and fitting the head


class DurationEstimate(NamedTuple):
    """Estimated wall-clock times."""

    training_seconds: float  # including the evaluation, and assuming no early stop
    seconds_per_photo: float  # to decode and encode a photo with the tuned encoder


def estimate_duration(
    device: torch.device,
    tower_config: TowerConfig,
    merge_schedule: Sequence[int],
    feedback_photo_count: int,
    other_photo_count: int,
) -> DurationEstimate:
    """Estimate how long fine-tuning takes on `device`, with that device's default plan.

    `merge_schedule` is the token count after each block; if it is not empty, inference runs in int8.
    `other_photo_count` is the number of photos without feedback that the evaluation also encodes.
    """
    plan = select_plan(device)
    epoch_count = plan.recipe.max_epochs
    seconds_per_token = _measure_seconds_per_token(device, tower_config)
    token_counts = merge_schedule or [STANDARD_MODEL.patch_count] * tower_config.depth
    trainable_token_counts = token_counts[-plan.trainable_block_count :]
    full_forward_seconds = seconds_per_token * (sum(token_counts) + _POOLING_HEAD_TOKEN_COUNT)
    trainable_forward_seconds = seconds_per_token * (sum(trainable_token_counts) + _POOLING_HEAD_TOKEN_COUNT)

    # The base encoder runs once for each version of a photo, and the trainable blocks once per epoch.
    version_count = 2 if plan.should_cache_views else epoch_count
    optimization_seconds = epoch_count * (1 + _BACKWARD_TIME_RATIO) * trainable_forward_seconds
    seconds_per_training_photo = version_count * full_forward_seconds + optimization_seconds
    training_seconds = (1 - TEST_FRACTION) * feedback_photo_count * seconds_per_training_photo

    encoding_seconds = full_forward_seconds * (_INT8_TIME_RATIO if merge_schedule else 1)
    seconds_per_photo = encoding_seconds + _DECODING_SECONDS / (os.cpu_count() or 1)
    evaluation_seconds = (feedback_photo_count + other_photo_count) * seconds_per_photo
    return DurationEstimate(_FIXED_SECONDS + (training_seconds + evaluation_seconds), seconds_per_photo)


@torch.no_grad()
def _measure_seconds_per_token(device: torch.device, tower_config: TowerConfig) -> float:
    """Return the forward time of one block per token, as the minimum of three runs on random input."""
    block = TransformerBlock(tower_config).to(device)
    autocast_dtype = get_autocast_dtype(device)
    batch_size = 4 if device.type == "cpu" else 32
    tokens = torch.randn(batch_size, STANDARD_MODEL.patch_count, tower_config.width, device=device)

    def time_forward_pass() -> float:
        start_time = time.perf_counter()
        with torch.autocast(device.type, autocast_dtype, enabled=autocast_dtype is not None):
            block(tokens).sum().item()  # `item` waits for the GPU to finish
        return time.perf_counter() - start_time

    return min(time_forward_pass() for _ in range(3)) / (batch_size * STANDARD_MODEL.patch_count)
