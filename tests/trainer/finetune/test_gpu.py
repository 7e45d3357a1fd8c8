"""Fine-tuning a full-size random encoder on a CUDA device with little free memory."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize

from tests.support.random_models import save_random_base_model
from trainer.finetune import runner
from trainer.finetune.dataset import FinetuneDataset
from trainer.model_config import STANDARD_MODEL
from trainer.optim.loop import TrainingCallbacks

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]

TRAINING_PHOTO_COUNT = 270
VALIDATION_PHOTO_COUNT = 30
TAG_COUNT = 3  # one for each RGB channel
FREE_MEMORY_BYTES = 3e9  # too little for a batch of all training photos


def create_dataset():
    """Return a dataset of noisy single-color images, in which a tag is positive if its channel is bright."""
    torch.manual_seed(0)
    photo_count = TRAINING_PHOTO_COUNT + VALIDATION_PHOTO_COUNT
    image_size, width = STANDARD_MODEL.image_size, STANDARD_MODEL.tower.width
    targets = (torch.rand(photo_count, TAG_COUNT) < 0.5).float()
    noise = torch.rand(photo_count, image_size, image_size, 3)
    tag_columns = prompt_rows = torch.arange(TAG_COUNT)  # each tag has one prompt
    is_own_prompt = torch.ones(TAG_COUNT, dtype=torch.long)  # not inherited from a descendant
    margin_offset, text_count, reference_count = 6.0, 12, 5  # arbitrary
    return FinetuneDataset(
        pixels=(200 * targets[:, None, None] + 50 * noise).byte(),
        is_validation=torch.arange(photo_count) >= TRAINING_PHOTO_COUNT,
        targets=targets,
        weights=torch.ones_like(targets),
        margin_offsets=torch.full_like(targets, margin_offset),
        prompt_assignments=torch.stack([tag_columns, prompt_rows, is_own_prompt]),
        text_embeddings=normalize(torch.randn(text_count, width)),
        reference_embeddings=normalize(torch.randn(reference_count, width)),
        image_hashes=[f"image {index}" for index in range(photo_count)],
        merge_schedule=[],
    )


@pytest.fixture
def limited_gpu_memory():
    """Limits this process to `FREE_MEMORY_BYTES` of CUDA memory beyond what it already holds."""
    torch.cuda.empty_cache()
    _free_bytes, total_bytes = torch.cuda.mem_get_info()
    allowed_bytes = torch.cuda.memory_reserved() + FREE_MEMORY_BYTES
    torch.cuda.set_per_process_memory_fraction(min(1.0, allowed_bytes / total_bytes))
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_out_of_memory_halves_batch_size_and_training_completes(limited_gpu_memory, tmp_path):
    base_directory = save_random_base_model(tmp_path, STANDARD_MODEL.tower)
    plan = replace(runner.GPU_PLAN, recipe=replace(runner.GPU_PLAN.recipe, max_epochs=2, batch_size=512))
    notices = []
    history = runner.finetune_encoder(
        base_directory,
        create_dataset(),
        tmp_path / "output",
        tmp_path / "checkpoints",
        plan,
        TrainingCallbacks(on_notice=notices.append),
    )
    assert "Memory ran out" in notices[0]
    assert len(history.epochs) == 2
