"""Runs fine-tuning, from a dataset to the directory of a tuned encoder."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import torch

from trainer.encoders.checkpoint import fingerprint_weights, load_vision_tower, save_tuned_weights
from trainer.encoders.vision import VisionTower
from trainer.errors import TrainerError
from trainer.finetune.dataset import FinetuneDataset
from trainer.finetune.manifest import Manifest, write_manifest
from trainer.finetune.objective import FinetuneTask
from trainer.finetune.views import UncachedViewSource, ViewSource, load_or_build_view_cache
from trainer.optim.distributed import DistributedContext
from trainer.optim.history import TrainingHistory
from trainer.optim.loop import CheckpointConfig, Recipe, TrainingCallbacks, TrainingLoop
from trainer.storage import compute_fingerprint


@dataclass(frozen=True)
class FinetunePlan:
    """How much of the encoder to train, and how."""

    trainable_block_count: int  # counted from the last block; the pooling head is always trained
    should_cache_views: bool  # two fixed versions of each photo, not a new augmentation in every epoch
    recipe: Recipe

    def to_fingerprint_text(self) -> str:
        """Return the text that checkpoint fingerprints hash. Changing it invalidates saved checkpoints."""
        return (
            f"Plan(blocks={self.trainable_block_count}, cached={self.should_cache_views}, "
            f"recipe={self.recipe.to_fingerprint_text()})"
        )


CPU_PLAN = FinetunePlan(
    trainable_block_count=2,
    should_cache_views=True,
    recipe=Recipe(max_epochs=4, batch_size=20, learning_rate=5e-5, early_stop_epochs=2),
)
GPU_PLAN = FinetunePlan(
    trainable_block_count=4,
    should_cache_views=False,
    recipe=Recipe(max_epochs=20, batch_size=32, learning_rate=5e-5, early_stop_epochs=4),
)


def select_plan(device: torch.device) -> FinetunePlan:
    """Return the default plan for training on `device`."""
    return CPU_PLAN if device.type == "cpu" else GPU_PLAN


def finetune_encoder(
    base_directory: Path,
    dataset: FinetuneDataset,
    output_directory: Path,
    checkpoint_directory: Path,
    plan: FinetunePlan,
    callbacks: TrainingCallbacks,
    on_cache_progress: Callable[[float], None] = lambda fraction: None,
) -> TrainingHistory:
    """Fine-tune the model in `base_directory`, and save the changed tensors in `output_directory`.

    Nothing is saved if no epoch improves on the base model. Starting from the base model every time keeps
    drift from accumulating over runs. An interrupted run resumes from `checkpoint_directory` if the inputs
    are unchanged. `on_cache_progress` receives the completed fraction while the output of the frozen blocks
    is cached, which happens only with `plan.should_cache_views`.

    Raises `TrainerError` if `dataset` does not match the model's dimensions.
    """
    distributed = DistributedContext()
    tower = load_vision_tower(base_directory, merge_schedule=dataset.merge_schedule)
    has_other_width = dataset.text_embeddings.shape[1] != tower.config.tower.width
    is_schedule_too_short = 0 < len(dataset.merge_schedule) < tower.config.tower.depth
    if has_other_width or is_schedule_too_short:
        raise TrainerError(f"The training set was not made for the model in {base_directory}.")
    base_fingerprint = fingerprint_weights(base_directory)
    input_fingerprint = compute_fingerprint(
        [base_fingerprint, dataset.compute_fingerprint(), plan.to_fingerprint_text()]
    )

    frozen_block_count = unfreeze_last_blocks(tower.to(distributed.device), plan.trainable_block_count)
    view_source: ViewSource = UncachedViewSource(copy_base_tower(tower), frozen_block_count, dataset.pixels)
    if plan.should_cache_views:
        cache_path = checkpoint_directory / f"views-{input_fingerprint}.safetensors"
        for stale_path in set(checkpoint_directory.glob("views-*.safetensors")) - {cache_path}:
            stale_path.unlink(missing_ok=True)
        is_training = ~dataset.is_validation
        view_source = load_or_build_view_cache(view_source, is_training, cache_path, on_cache_progress)

    task = FinetuneTask(tower, frozen_block_count, view_source, dataset).to(distributed.device)
    checkpoint_config = CheckpointConfig(checkpoint_directory / "training.safetensors", input_fingerprint)
    history = TrainingLoop(task, plan.recipe, callbacks).run(checkpoint_config)
    if history.selected_epoch > 0 and distributed.is_main:
        output_directory.mkdir(parents=True, exist_ok=True)
        save_tuned_weights(tower, base_directory, output_directory)
        write_manifest(Manifest(base_fingerprint, dataset.image_hashes), output_directory)
    return history


def unfreeze_last_blocks(tower: VisionTower, trainable_block_count: int) -> int:
    """Freeze all of `tower` but its last blocks and pooling head, and return the number of frozen blocks."""
    frozen_block_count = max(0, tower.config.tower.depth - trainable_block_count)
    tower.requires_grad_(False)
    for module in (tower.layers[frozen_block_count:], tower.post_layernorm, tower.head):
        module.requires_grad_(True)
    return frozen_block_count


def copy_base_tower(tower: VisionTower) -> VisionTower:
    """Return a frozen copy of `tower`, which training `tower` will not change.

    Parameters that are already frozen are shared, not copied.
    """
    frozen_parameters_by_id = {
        id(parameter): parameter for parameter in tower.parameters() if not parameter.requires_grad
    }
    return deepcopy(tower, memo=frozen_parameters_by_id).requires_grad_(False)
