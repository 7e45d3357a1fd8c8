"""A synthetic dataset and a short plan for fine-tuning a tiny random encoder."""

from dataclasses import replace

import torch
from torch.nn.functional import normalize

from tests.support.random_models import TINY_TOWER
from trainer.encoders.checkpoint import load_vision_tower
from trainer.finetune.dataset import FinetuneDataset
from trainer.finetune.runner import CPU_PLAN

TINY_PLAN = replace(
    CPU_PLAN,
    trainable_block_count=1,
    recipe=replace(CPU_PLAN.recipe, max_epochs=3, batch_size=7, learning_rate=3e-3),
)


def build_color_dataset():
    """Return 15 training and 5 validation photos whose three tags say which RGB channels are bright.

    The first three of the 12 text embeddings are the tags' prompts.
    """
    torch.manual_seed(0)
    targets = (torch.rand(20, 3) < 0.5).float()
    pixels = (200 * targets[:, None, None] + 50 * torch.rand(20, 224, 224, 3)).byte()
    return FinetuneDataset(
        pixels=pixels,
        is_validation=torch.arange(20) >= 15,
        targets=targets,
        weights=torch.ones(20, 3),
        margin_offsets=torch.full((20, 3), 6.0),
        prompt_assignments=torch.tensor([[0, 1, 2], [0, 1, 2], [1, 1, 1]]),
        text_embeddings=normalize(torch.randn(12, TINY_TOWER.width)) / 4,
        reference_embeddings=normalize(torch.randn(5, TINY_TOWER.width)) / 4,
        image_hashes=[f"image {i}" for i in range(20)],
        merge_schedule=[98, 49, 25, 16],
    )


@torch.no_grad()
def embed_validation_photos(dataset, base_directory, tuned_directory=None):
    """Return the validation photos' embeddings from the base encoder, or from a tuned one if it is given."""
    tower = load_vision_tower(base_directory, tuned_directory, dataset.merge_schedule)
    return tower(dataset.pixels[dataset.is_validation])
